package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/store"
)

// Lua hashes each byte of each string that it touches, and the server does nothing else
// meanwhile. So large finished values are kept apart from their records, out of the scripts'
// way. A plain HSET writes one just ahead of the step, under a new random name, and the step
// stores that name in place of the data. The sweep removes what no record names.
const (
	apartFrom = 16 << 10
	// A name is apartMark and apartRandom more bytes.
	apartMark   = "\x00apart:"
	apartRandom = 20
)

var errValueGone = errors.New("the value was removed while it was being read")

func isName(data []byte) bool {
	return len(data) == len(apartMark)+apartRandom && string(data[:len(apartMark)]) == apartMark
}

// goesApart reports whether p's data is from the given size, or would pass for a name.
func goesApart(p *store.Put, from int) bool {
	return p != nil && p.Done && (len(p.Data) >= from || isName(p.Data))
}

func anyGoesApart(changes []store.Change) bool {
	for i := range changes {
		if goesApart(changes[i].Put, apartFrom) {
			return true
		}
	}
	return false
}

// setApart adds a put's data to the request's HSET. It returns the put that names it.
func (r *request) setApart(field string, p store.Put) *store.Put {
	name := apartMark + rand.Text()[:apartRandom]
	r.apart, r.owners = append(r.apart, dataField+name, p.Data, ownerField+name, field), append(r.owners, ownerField+name)
	p.Data = []byte(name)
	return &p
}

// notWritten reports whether a script found that the HSET ahead of it had failed.
func notWritten(err error) bool { return redis.HasErrorPrefix(err, "NOVALUE") }

func keptApart(r *store.Snapshot) bool { return r.Finished() && isName(r.Value.Data) }

// fetchApart replaces the names in results by their data, in one more round trip if there are
// any. The data under a name never changes, so the snapshots stay true.
func (s *Store) fetchApart(ctx context.Context, results []store.Result, key func(i int) string) {
	var calls []*redisroute.Call
	var named []*store.Result
	for i := range results {
		if r := &results[i]; keptApart(&r.Snapshot) {
			hash := s.hashes[s.bucket(key(i))]
			calls = append(calls, &redisroute.Call{Keys: hash, Args: []any{"hget", hash[0], dataField + string(r.Value.Data)}})
			named = append(named, r)
		}
	}
	if len(calls) == 0 {
		return
	}
	s.conn.Do(ctx, calls...)
	for i, r := range named {
		data, err := redis.NewStringResult(calls[i].Reply.Text()).Bytes() // without a copy
		if errors.Is(err, redis.Nil) {
			if r.Value.Expires <= r.Time { // a sweep came between the two trips
				r.Value = nil
				continue
			}
			err = errValueGone
		}
		if r.Value.Data = data; err != nil {
			// Never a refusal, since a step may have been applied.
			*r = store.Result{Err: fmt.Errorf("read a large value: %s", err.Error())}
		}
	}
}
