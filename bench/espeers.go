package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/esrest"
)

func esPeer(take func(ctx context.Context, c esrest.Client, index, id string) error) func(esrest.Client, string) (esTakeFunc, error) {
	return func(c esrest.Client, index string) (esTakeFunc, error) {
		return func(ctx context.Context, id string) error { return take(ctx, c, index, id) }, nil
	}
}

// untilNoConflict repeats try after each 409, and pauses for pause(attempt) in between.
func untilNoConflict(ctx context.Context, pause func(attempt int) time.Duration, try func() error) error {
	for attempt := 0; ; attempt++ {
		if err := try(); esrest.Failure(err).Status != http.StatusConflict {
			return err
		}
		select {
		case <-time.After(pause(attempt)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// seqNoLoop reads, writes at the sequence number, and backs off with jitter.
func seqNoLoop(ctx context.Context, c esrest.Client, index, id string) error {
	path := "/" + index + "/_doc/" + id
	return untilNoConflict(ctx, func(attempt int) time.Duration { return rand.N(4 * time.Millisecond << min(attempt, 5)) }, func() error {
		var doc struct {
			esrest.Position
			Source esProduct `json:"_source"`
		}
		if err := c.Call(ctx, http.MethodGet, path, nil, &doc); err != nil {
			return err
		}
		doc.Source.Stock--
		return c.Call(ctx, http.MethodPut, fmt.Sprintf("%s?if_seq_no=%d&if_primary_term=%d", path, doc.SeqNo, doc.Term), doc.Source, nil)
	})
}

func externalVersions(ctx context.Context, c esrest.Client, index string, events []esdoc.Event[esProduct]) error {
	actions := make([]esrest.Action, len(events))
	for i, e := range events {
		body, err := json.Marshal(e.Doc)
		if err != nil {
			return err
		}
		actions[i] = esrest.Action{Op: "index", Ref: esrest.Ref{ID: e.ID}, Body: body, Version: &e.Version, VersionType: "external"}
	}
	outcomes, err := c.Bulk(ctx, index, "", actions...)
	for _, o := range outcomes {
		if o.Err != nil {
			return o.Err
		}
	}
	return err
}

// lockDocuments is the least that a lock on a search cluster can do: create a document, tried
// every 5 to 15 ms, and delete it. It never expires. Its index is tuned as Turnlock's is.
func (s esServer) lockDocuments() library {
	index := s.newIndex()
	return library{"lock document", func(ctx context.Context, sc *scope, _ lockWorkload) (lockFunc, error) {
		c, err := s.connect(sc)
		if err != nil {
			return nil, err
		}
		err = c.Call(ctx, http.MethodPut, "/"+index, json.RawMessage(`{"settings":{"refresh_interval":"10s"},"mappings":{"dynamic":false}}`), nil)
		if err != nil && !esrest.Failure(err).Has(esrest.IndexExists) {
			return nil, err
		}
		return func(ctx context.Context, name string, _ bool) (unlockFunc, error) {
			var at esrest.Position
			err := untilNoConflict(ctx, func(int) time.Duration { return 5*time.Millisecond + rand.N(10*time.Millisecond) }, func() error {
				return c.Call(ctx, http.MethodPut, "/"+index+"/_create/"+name, struct{}{}, &at)
			})
			return func(ctx context.Context) error {
				return c.Call(ctx, http.MethodDelete, fmt.Sprintf("/%s/_doc/%s?if_seq_no=%d&if_primary_term=%d", index, name, at.SeqNo, at.Term), nil, nil)
			}, err
		}, nil
	}}
}
