package esstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

// No document has a clock: the field only lets a search tell the time.
const properties = `{
	"format": {"type": "keyword", "doc_values": false},
	"key": {"type": "keyword", "index": false},
	"idle": {"type": "boolean", "doc_values": false},
	"due": {"type": "long", "doc_values": false},
	"clock": {"type": "date"},
	"lock": {"type": "object", "enabled": false}
}`

// Options sets up a [Store]. The zero value is ready to use.
type Options struct {
	// Index is the name of an alias, behind which the store keeps the hidden index
	// NAME-records. Empty means "turnlock".
	Index string
}

// New returns a store that sends its requests through perform: the Perform method of
// Elastic's client, the Stream method of OpenSearch's, or any function that completes a
// request whose URL is only a path.
//
// It creates the index, and refuses one that could lose a write with [store.ErrUnsafe].
func New(ctx context.Context, perform func(*http.Request) (*http.Response, error), opts Options) (*Store, error) {
	if perform == nil {
		return nil, fmt.Errorf("esstore: %w: the client is nil", store.ErrInvalid)
	}
	s := &Store{client: perform, alias: cmp.Or(opts.Index, "turnlock")}
	if err := esrest.CheckIndex(s.alias); err != nil {
		return nil, fmt.Errorf("esstore: %w", err)
	}
	if err := s.setUp(ctx); err != nil {
		if !errors.Is(err, store.ErrUnsafe) {
			err = storeurl.Unreachable(err)
		}
		return nil, fmt.Errorf("esstore: %w", err)
	}
	return s, nil
}

func (s *Store) setUp(ctx context.Context) error {
	return s.client.Ensure(ctx, esrest.OwnIndex{Alias: s.alias, Properties: properties})
}

// Open connects to a URL of the form
//
//	elasticsearch+https://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...][/PREFIX]
//
// The scheme may also have opensearch, or +http. The parameters are api_key, ca_file (the
// PEM certificates to trust in place of the system's) and index (see [Options]). Closing
// the store closes the connections.
func Open(ctx context.Context, url string) (*Store, error) {
	u, err := storeurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("esstore: %w", err)
	}
	opts := Options{Index: u.Take("index")}
	conn, err := esrest.Dial(u)
	if err != nil {
		return nil, fmt.Errorf("esstore: %w", err)
	}
	s, err := New(ctx, conn.Perform, opts)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	s.conn = conn
	return s, nil
}

// Close closes the connections if [Open] made them.
func (s *Store) Close() error {
	if s.conn == nil {
		return nil
	}
	return s.conn.Close()
}
