package esstore

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store"
)

//go:embed step.painless
var stepSource string

// scriptStart opens the body of an update, up to its params. The script goes with every
// item, since storing it would take a privilege over the whole cluster. So it is cut short.
// That waits for the first use, since every program that links the store would pay at its start.
var scriptStart = sync.OnceValue(func() []byte {
	short := regexp.MustCompile(`(?m)^\s*//.*$`).ReplaceAllString(stepSource, "")
	short = regexp.MustCompile(`\s*([^\w\s])\s*`).ReplaceAllString(short, "$1")
	return fmt.Appendf(nil, `{"script":{"source":%q,"params":`, short)
})

// sortKey is a key as stored for listing: ASCII, and with the same prefixes.
func sortKey(key string) string { return url.PathEscape(key) }

type entry struct {
	ID       string `json:"id"`
	Ticket   int64  `json:"t"`
	Seats    uint32 `json:"s"`
	Weight   int64  `json:"w"`
	Capacity int64  `json:"c"`
	Expires  int64  `json:"x"`
	Frozen   bool   `json:"f,omitempty"`
	Owner    string `json:"o"`
	Since    int64  `json:"at"`
}

type value struct {
	Data    []byte `json:"d"`
	Done    bool   `json:"done"`
	Writer  string `json:"by"`
	Expires int64  `json:"x"`
}

// keepIdle is how long an empty record keeps its revision.
const keepIdle = time.Hour

type document struct {
	Format int    `json:"format"`
	Key    string `json:"key"`
	// Idle says that the record is empty. Due is when a sweep may empty it or, if it is
	// idle, delete it, in Unix milliseconds.
	Idle bool  `json:"idle"`
	Due  int64 `json:"due"`
	Lock struct {
		Revision int64   `json:"r"`
		Time     int64   `json:"at"`
		Entries  []entry `json:"e"`
		Value    *value  `json:"v"`
	} `json:"lock"`
}

// source returns the document that the script would have written.
func source(key string, s store.Snapshot) []byte {
	doc := document{Format: store.Format, Key: sortKey(key), Idle: s.Empty(), Due: s.Expires()/1000 + 1}
	if doc.Idle {
		doc.Due = s.Revision/1000 + keepIdle.Milliseconds()
	}
	doc.Lock.Revision, doc.Lock.Time, doc.Lock.Value = s.Revision, s.Time, (*value)(s.Value)
	doc.Lock.Entries = make([]entry, len(s.Entries))
	for i, e := range s.Entries {
		doc.Lock.Entries[i] = entry(e)
	}
	encoded, _ := json.Marshal(&doc) // has only strings and numbers
	return encoded
}

// decode reads a document, with the time of its last step.
func decode(source []byte) store.Result {
	var doc document
	err := json.Unmarshal(source, &doc)
	if doc.Format > store.Format {
		return store.Result{Err: store.NewerFormat(doc.Format)}
	}
	if err != nil || doc.Lock.Revision == 0 {
		return store.Result{Err: fmt.Errorf("%w: a record is damaged", store.ErrRefused)}
	}
	r := store.Record{Revision: doc.Lock.Revision, Value: (*store.Value)(doc.Lock.Value)}
	r.Entries = slices.Grow(r.Entries, len(doc.Lock.Entries))
	for _, e := range doc.Lock.Entries {
		r.Entries = append(r.Entries, store.Entry(e))
	}
	return store.Result{Snapshot: store.Snapshot{Record: r, Time: doc.Lock.Time}}
}

// params are the script's.
type params struct {
	Key     string            `json:"key"`
	Forget  []string          `json:"forget,omitempty"`
	Put     *put              `json:"put,omitempty"`
	Leave   []string          `json:"leave,omitempty"`
	Updates map[string]update `json:"updates,omitempty"`
	Joins   []join            `json:"joins,omitempty"`
}

type put struct {
	ID     string `json:"id"`
	Ticket int64  `json:"t"`
	Data   []byte `json:"d"`
	Done   bool   `json:"done"`
	TTL    int64  `json:"ttl"`
}

type update struct {
	Ticket int64  `json:"t"`
	TTL    int64  `json:"ttl"`
	Weight int64  `json:"w"`
	Seats  uint32 `json:"s"`
	Freeze bool   `json:"f"`
}

type join struct {
	ID           string `json:"id"`
	Count        int    `json:"n"`
	Seats        uint32 `json:"s"`
	Weight       int64  `json:"w"`
	Capacity     int64  `json:"c"`
	TTL          int64  `json:"ttl"`
	Owner        string `json:"o"`
	IfFits       bool   `json:"ifFits,omitempty"`
	IfUnfinished bool   `json:"ifUnfinished,omitempty"`
	Mark         []byte `json:"mark,omitempty"`
	MarkTTL      int64  `json:"markTTL,omitempty"`
}

// conflictRetries is how often the server runs a step again when another came between its
// read and its write. Each such conflict is another client's progress.
const conflictRetries = 100

// scripted returns the update that applies c, and creates its document if need be.
func scripted(c *store.Change) esrest.Action {
	p := params{Key: sortKey(c.Key), Forget: c.Forget, Leave: c.Leave, Updates: map[string]update{}}
	if v := c.Put; v != nil {
		p.Put = &put{v.ID, v.Ticket, v.Data, v.Done, v.TTL.Microseconds()}
	}
	for _, u := range c.Updates {
		p.Updates[u.ID] = update{u.Ticket, u.TTL.Microseconds(), u.Weight, u.Seats, u.Freeze}
	}
	for _, j := range c.Joins {
		p.Joins = append(p.Joins, join{
			j.ID, j.Count, j.Seats(), j.Weight, j.Capacity, j.TTL.Microseconds(), j.Owner,
			j.IfFits, j.IfUnfinished, j.Mark, max(j.MarkTTL.Microseconds(), 0),
		})
	}
	encoded, _ := json.Marshal(&p) // has only strings and numbers
	return esrest.Action{
		Op: "update", Ref: esrest.Hashed(c.Key), RetryOnConflict: conflictRetries,
		Body: slices.Concat(scriptStart(), encoded, []byte(`},"scripted_upsert":true,"upsert":{},"_source":true}`)),
	}
}
