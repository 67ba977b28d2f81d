package esrest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/turnlock/turnlock/store"
)

// OwnIndex describes an index that holds only Turnlock's records.
//
// Writes must go to Alias, with require_alias. A write to an index that has been deleted
// would create it anew, under whatever template matches.
type OwnIndex struct {
	Alias string
	// Properties is the mapping of the fields that are searched, as JSON.
	Properties string
}

// A hidden index is passed over by templates for "*", and by wildcards in searches and
// deletes. The rest overrides what a narrower template may say.
const ownIndex = `{
	"aliases": {%q: {"is_hidden": true}},
	"settings": {
		"hidden": true, "number_of_shards": 1, "auto_expand_replicas": "0-1", "refresh_interval": "10s",
		"translog.durability": "request", "default_pipeline": "_none", "final_pipeline": "_none"
	},
	"mappings": {
		"_meta": {"owner": "turnlock"}, "dynamic": false, "_routing": {"required": false},
		"_source": {"enabled": true, "includes": [], "excludes": []}, "properties": %s
	}
}`

type indexState struct {
	Settings map[string]any
	Mappings struct {
		Meta   struct{ Owner any } `json:"_meta"`
		Source struct {
			Enabled            *bool
			Includes, Excludes []string
		} `json:"_source"`
	}
}

// Ensure creates the index if it is missing, and checks that it keeps what is written to it.
func (c Client) Ensure(ctx context.Context, own OwnIndex) error {
	var found map[string]indexState
	look := func() error { return c.Call(ctx, http.MethodGet, "/"+own.Alias+"?flat_settings=true", nil, &found) }
	err := look()
	if Failure(err).Has(IndexMissing) {
		body := json.RawMessage(fmt.Sprintf(ownIndex, own.Alias, own.Properties))
		if err = c.Call(ctx, http.MethodPut, "/"+own.Alias+"-records", body, nil); err == nil || Failure(err).Has(IndexExists) {
			err = look()
		}
	}
	if err != nil {
		return err
	}
	if len(found) != 1 {
		return fmt.Errorf("%w: %q names %d indices; it must name one, and never roll over", store.ErrUnsafe, own.Alias, len(found))
	}
	for name, state := range found {
		if name == own.Alias || state.Mappings.Meta.Owner != "turnlock" {
			return fmt.Errorf("%w: the index %q was not made by Turnlock; choose a name that is free", store.ErrUnsafe, name)
		}
		if fault := state.fault(); fault != "" {
			return fmt.Errorf("%w: the index %q %s", store.ErrUnsafe, name, fault)
		}
	}
	return nil
}

func (s indexState) fault() string {
	for _, rule := range [][3]string{
		{"index.translog.durability", "request", "a crash loses acknowledged writes"},
		{"index.default_pipeline", "_none", "a pipeline may alter records"},
		{"index.final_pipeline", "_none", "a pipeline may alter records"},
		{"index.lifecycle.name", "", "a policy may delete the index"},
	} {
		if have, ok := s.Settings[rule[0]].(string); ok && !strings.EqualFold(have, rule[1]) {
			return fmt.Sprintf("has %s=%q, so %s; set it to %q", rule[0], have, rule[2], rule[1])
		}
	}
	if source := s.Mappings.Source; source.Enabled != nil && !*source.Enabled || len(source.Includes)+len(source.Excludes) > 0 {
		return "doesn't keep the whole _source; delete it, and keep templates from matching its name"
	}
	return ""
}
