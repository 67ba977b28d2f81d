package esrest

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
)

// Ref names a document.
type Ref struct {
	ID      string `json:"_id"`
	Routing string `json:"routing,omitempty"`
	// Index, if set, replaces the request's.
	Index string `json:"_index,omitempty"`
	// Only, if set, is the one field that a read returns.
	Only string `json:"_source,omitempty"`
}

// Hashed returns the document for a key that may be too long for an id.
func Hashed(key string) Ref {
	sum := sha256.Sum256([]byte(key))
	return Ref{ID: base64.RawURLEncoding.EncodeToString(sum[:])}
}

// Position tells one state of a document from all others in its index.
type Position struct {
	// Index is the index's own name, never an alias.
	Index string `json:"_index"`
	SeqNo int64  `json:"_seq_no"`
	Term  int64  `json:"_primary_term"`
	// Version counts the document's writes.
	Version int64 `json:"_version"`
}

// Doc is a document as read. The read may have come from a replica that lags, or show a
// write that is not yet committed.
type Doc struct {
	Position
	Found  bool            `json:"found"`
	Source json.RawMessage `json:"_source"`
	Err    *Error          `json:"error"`
}

// Get reads documents in real time, and returns them in the order of refs. An index that
// doesn't exist has no documents.
func (c Client) Get(ctx context.Context, index string, refs ...Ref) ([]Doc, error) {
	return c.GetWith(ctx, index, "", refs...)
}

// GetWith is [Client.Get] with a query, which is empty or starts with a question mark.
func (c Client) GetWith(ctx context.Context, index, query string, refs ...Ref) ([]Doc, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	var reply struct{ Docs []Doc }
	if err := c.Call(ctx, http.MethodPost, "/"+index+"/_mget"+query, map[string][]Ref{"docs": refs}, &reply); err != nil {
		return nil, err
	}
	for i := range reply.Docs {
		if reply.Docs[i].Err.Has(IndexMissing) {
			reply.Docs[i].Err = nil
		}
	}
	return reply.Docs, checkCount(len(reply.Docs), len(refs))
}

// Action is one write of a bulk request.
type Action struct {
	// Op is "index", "create", "update" or "delete".
	Op string `json:"-"`
	// Body is JSON on one line. A delete has none.
	Body []byte `json:"-"`
	Ref
	IfSeqNo         *int64 `json:"if_seq_no,omitempty"`
	IfTerm          int64  `json:"if_primary_term,omitempty"`
	Version         *int64 `json:"version,omitempty"`
	VersionType     string `json:"version_type,omitempty"`
	RetryOnConflict int    `json:"retry_on_conflict,omitempty"`
}

// At makes the action depend on the document being at p.
func (a Action) At(p Position) Action {
	a.IfSeqNo, a.IfTerm = &p.SeqNo, p.Term
	return a
}

// Outcome is what became of an [Action].
type Outcome struct {
	Position
	Status int    `json:"status"`
	Result string `json:"result"`
	Err    *Error `json:"error"`
	// Get has the document after an update, if the request asked for it.
	Get struct {
		Source json.RawMessage `json:"_source"`
	} `json:"get"`
}

// Bulk runs actions, each on its own, and returns their outcomes in order. The query
// is empty or starts with a question mark.
func (c Client) Bulk(ctx context.Context, index, query string, actions ...Action) ([]Outcome, error) {
	if len(actions) == 0 {
		return nil, nil
	}
	size := 0
	for i := range actions {
		size += len(actions[i].Body) + len(actions[i].ID) + 100
	}
	body := make([]byte, 0, size)
	for i := range actions {
		a := &actions[i]
		head, err := json.Marshal(a)
		if err != nil {
			return nil, err
		}
		body = fmt.Appendf(body, "{%q:%s}\n", a.Op, head)
		if a.Body != nil {
			body = append(append(body, a.Body...), '\n')
		}
	}
	var reply struct{ Items []map[string]*Outcome }
	if err := c.send(ctx, http.MethodPost, "/"+index+"/_bulk"+query, "application/x-ndjson", body, &reply); err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, 0, len(actions))
	for _, item := range reply.Items {
		for _, o := range item { // its one key is the action's Op, give or take
			if o == nil {
				continue
			}
			if o.Err != nil {
				o.Err.Status = o.Status
			}
			outcomes = append(outcomes, *o)
		}
	}
	return outcomes, checkCount(len(outcomes), len(actions))
}

func checkCount(got, want int) error {
	if got != want {
		return fmt.Errorf("the server answered for %d of %d documents", got, want)
	}
	return nil
}
