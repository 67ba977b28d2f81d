package oncehttp

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/once"
)

// A stored response is: format (1 byte), status (2), too large (1), number of headers (4),
// each header's name, number of values (4) and values, and the body. A name or a value
// follows its length (4). Numbers are little-endian.
const format = 1

type response struct {
	status int
	// header has what the handler changed. A name that it deleted has no values, and a
	// trailer's name starts with http.TrailerPrefix.
	header   http.Header
	body     []byte
	tooLarge bool // only the status is left
}

func (r *response) write(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.WriteHeader(r.status)
	if len(r.body) > 0 {
		_, _ = w.Write(r.body) // a client that has gone can retry
	}
}

func isCookie(name string) bool {
	name = strings.TrimPrefix(name, http.TrailerPrefix)
	return strings.EqualFold(name, "Set-Cookie") || strings.EqualFold(name, "Set-Cookie2")
}

// encode leaves out cookies: a session must not rest in the store, or be handed out again.
func (r *response) encode() []byte {
	w := make(wire.Writer, 0, 128+len(r.body))
	w.Uint8(format)
	w.Uint16(r.status)
	w.Bool(r.tooLarge)
	if r.tooLarge {
		return w
	}
	var kept int64
	for name := range r.header {
		if !isCookie(name) {
			kept++
		}
	}
	w.Uint32(kept)
	for name, values := range r.header {
		if isCookie(name) {
			continue
		}
		w.Data([]byte(name))
		w.Uint32(int64(len(values)))
		for _, value := range values {
			w.Data([]byte(value))
		}
	}
	if len(w)+len(r.body) > once.MaxResult {
		return (&response{status: r.status, tooLarge: true}).encode()
	}
	return append(w, r.body...)
}

// decodeResponse returns a response whose body shares memory with data.
func decodeResponse(data []byte) (response, error) {
	in := wire.Reader{Rest: string(data)}
	if version := in.Uint(1); version > format {
		return response{}, fmt.Errorf("it has format version %d and this release reads up to %d; upgrade Turnlock", version, format)
	}
	r := response{status: int(in.Uint(2)), tooLarge: in.Uint(1) != 0, header: http.Header{}}
	if !r.tooLarge {
		for names := in.Uint(4); names > 0 && !in.Short; names-- {
			name := in.Text(4)
			r.header[name] = nil
			for values := in.Uint(4); values > 0 && !in.Short; values-- {
				r.header[name] = append(r.header[name], in.Text(4))
			}
		}
	}
	if in.Short || r.status < http.StatusOK || r.status > 999 {
		return response{}, errors.New("it is damaged")
	}
	r.body = data[len(data)-len(in.Rest):]
	return r, nil
}
