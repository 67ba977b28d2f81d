package oncehttp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/turnlock/turnlock/once"
)

// A stored response is: format (1 byte), status, and then, unless it was too large, its
// headers, a zero and its body. A header is one more than the number of its values, its name
// and the values. Numbers are unsigned varints, and each text follows its length.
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
	short := binary.AppendUvarint(append(make([]byte, 0, 128+len(r.body)), format), uint64(r.status))
	b := short
	for name, values := range r.header {
		if !isCookie(name) {
			b = appendText(binary.AppendUvarint(b, uint64(len(values)+1)), name)
			for _, value := range values {
				b = appendText(b, value)
			}
		}
	}
	if r.tooLarge || len(b)+1+len(r.body) > once.MaxResult {
		return short
	}
	return append(append(b, 0), r.body...)
}

// decodeResponse returns a response whose body shares memory with data.
func decodeResponse(data []byte) (response, error) {
	if len(data) > 0 && data[0] > format {
		return response{}, fmt.Errorf("it has format version %d and this release reads up to %d; upgrade Turnlock", data[0], format)
	}
	in := reader{rest: data}
	version := in.number(format)
	r := response{status: in.number(999), tooLarge: len(in.rest) == 0, header: http.Header{}}
	for !r.tooLarge {
		values := in.number(len(in.rest)) - 1
		if values < 0 {
			break
		}
		name := in.text()
		r.header[name] = nil
		for range values {
			r.header[name] = append(r.header[name], in.text())
		}
	}
	if r.body = in.rest; in.damaged || version != format || r.status < http.StatusOK {
		return response{}, errors.New("it is damaged")
	}
	return r, nil
}

// reader takes fields off the front of data. Once it has met damage it returns zeros.
type reader struct {
	rest    []byte
	damaged bool
}

func (r *reader) number(limit int) int {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > uint64(limit) {
		*r = reader{damaged: true}
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *reader) text() string {
	n := r.number(len(r.rest))
	if n > len(r.rest) {
		*r = reader{damaged: true}
		return ""
	}
	text := string(r.rest[:n])
	r.rest = r.rest[n:]
	return text
}
