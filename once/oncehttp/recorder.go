package oncehttp

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/turnlock/turnlock/once"
)

// recorder is the handler's http.ResponseWriter. It holds the response back until that is
// stored, so a client that has seen it gets a replay and not 409. A response that is
// flushed, or too large to store, goes out as it is written.
type recorder struct {
	w        http.ResponseWriter
	header   http.Header // the handler's, which starts as a copy of w's
	response response
	sent     bool
}

func newRecorder(w http.ResponseWriter) *recorder {
	return &recorder{w: w, header: w.Header().Clone()}
}

func (r *recorder) Header() http.Header { return r.header }

// WriteHeader drops informational responses. It notes only the headers that the handler
// changed: those of earlier middleware, such as a request's id, are set anew for a replay.
func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // as net/http does
	}
	if r.response.status != 0 || status < http.StatusOK {
		return
	}
	before, changed := r.w.Header(), r.header.Clone()
	for name, values := range before {
		if now, ok := changed[name]; !ok {
			changed[name] = nil
		} else if slices.Equal(now, values) {
			delete(changed, name)
		}
	}
	r.response.status, r.response.header = status, changed
}

// Write never fails, so a handler finishes its response although the client has gone.
// Only past the size that can be stored is there no point in that.
func (r *recorder) Write(b []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if len(r.response.body)+len(b) > once.MaxResult {
		r.send()
		r.response.body, r.response.tooLarge = nil, true
	}
	if r.response.tooLarge {
		return r.w.Write(b)
	}
	r.response.body = append(r.response.body, b...)
	if r.sent {
		_, _ = r.w.Write(b)
	}
	return len(b), nil
}

// Flush implements [http.Flusher].
func (r *recorder) Flush() {
	r.WriteHeader(http.StatusOK)
	r.send()
	_ = http.NewResponseController(r.w).Flush()
}

// Hijack refuses, since what is written to the connection could not be replayed.
func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, fmt.Errorf("oncehttp: a request with an idempotency key can't be hijacked: %w", http.ErrNotSupported)
}

// Unwrap lets [http.ResponseController] set deadlines.
func (r *recorder) Unwrap() http.ResponseWriter { return r.w }

func (r *recorder) send() {
	if !r.sent {
		r.sent = true
		r.response.write(r.w)
	}
}

// end returns the response, with its trailers, once the handler has returned.
func (r *recorder) end() *response {
	r.WriteHeader(http.StatusOK)
	for _, line := range r.response.header["Trailer"] {
		for name := range strings.SplitSeq(line, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			if _, early := r.response.header[name]; !early {
				r.header[http.TrailerPrefix+name] = r.header[name]
			}
		}
	}
	for name, values := range r.header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			r.response.header[name] = values
			if r.sent {
				r.w.Header()[name] = values
			}
		}
	}
	return &r.response
}
