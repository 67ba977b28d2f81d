package oncehttp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/dunglas/httpsfv"
)

// Scope returns the scope of a caller's keys for a method and a path, as the client sent
// it, without the query. Pass it to once.Inspect or once.Forget. It is a digest, so an
// identity that is a secret doesn't reach the store.
func Scope(caller, method, path string) string {
	text := make([]byte, 0, 256)
	for _, part := range []string{caller, method, path} {
		text = appendText(text, part)
	}
	sum := sha256.Sum256(text)
	return "http:" + base64.RawURLEncoding.EncodeToString(sum[:24])
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// request is what the middleware has read from a request.
type request struct {
	scope, key string // empty if the request has no key
	payload    []byte
	body       []byte // nil if it hasn't been read
}

// handOn returns r as the handler gets it.
func (req *request) handOn(ctx context.Context, r *http.Request) *http.Request {
	r = r.WithContext(ctx)
	if req.body != nil {
		r.Body = io.NopCloser(bytes.NewReader(req.body))
	}
	return r
}

// serve runs the handler on a copy of r. net/http removes only the original's uploads.
func (req *request) serve(ctx context.Context, h http.Handler, w http.ResponseWriter, r *http.Request) {
	inner := req.handOn(ctx, r)
	defer func() {
		if form := inner.MultipartForm; form != nil && form != r.MultipartForm {
			_ = form.RemoveAll()
		}
	}()
	h.ServeHTTP(w, inner)
}

func (g *guard) read(w http.ResponseWriter, r *http.Request) (req request, refusal *problem) {
	var err error
	if g.Key == nil {
		req.key, err = parseKey(r.Header[KeyHeader])
	} else {
		if req.body, refusal = g.readBody(w, r); refusal != nil {
			return req, refusal
		}
		req.key, err = g.Key(r, req.body)
	}
	if err == nil {
		err = checkKey(req.key)
	}
	switch {
	case err != nil:
		return req, badKey(err)
	case req.key != "":
	case g.Optional, r.Method == http.MethodPut, r.Method == http.MethodDelete:
		return req, nil
	case g.Key != nil:
		return req, missingKey("The request must carry an id.")
	default:
		return req, missingKey("Send an " + KeyHeader + " header with a unique value, such as a UUID, and the same one in each retry.")
	}

	if req.body == nil {
		if req.body, refusal = g.readBody(w, r); refusal != nil {
			return req, refusal
		}
	}
	caller := g.caller(req.handOn(r.Context(), r)) // it may read the body, to check a signature
	if caller == "" {
		return req, anonymous
	}
	req.scope = Scope(caller, r.Method, sentPath(r))
	if g.Payload != nil {
		req.payload = g.Payload(r, req.body)
	} else {
		req.payload = payloadOf(r, req.body)
	}
	return req, nil
}

// parseKey reads the header's lines. A key is a string of RFC 9651 or, as most clients
// send it, the same text without the quotes.
func parseKey(lines []string) (key string, err error) {
	for i, line := range lines {
		line = strings.Trim(line, " \t")
		if strings.HasPrefix(line, `"`) {
			item, err := httpsfv.UnmarshalItem([]string{line})
			if err != nil {
				return "", errors.New("it starts with a quote, but is not one quoted ASCII string")
			}
			line, _ = item.Value.(string)
		} else if strings.ContainsFunc(line, func(c rune) bool { return c < ' ' || c > '~' || c == '"' || c == ',' }) {
			// A proxy joins repeated headers with commas.
			return "", errors.New("it must be printable ASCII, and quoted if it has a comma or a quote")
		}
		if line == "" {
			return "", errors.New("it is empty")
		}
		if i > 0 && line != key {
			return "", errors.New("the request has several")
		}
		key = line
	}
	return key, nil
}

func checkKey(key string) error {
	switch {
	case len(key) > MaxKey:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(key), MaxKey)
	case key != "" && strings.TrimSpace(key) == "":
		return errors.New("it is blank")
	case !utf8.ValidString(key):
		return errors.New("it is not valid UTF-8")
	}
	return nil
}

// readBody returns a body that is not nil.
func (g *guard) readBody(w http.ResponseWriter, r *http.Request) ([]byte, *problem) {
	if r.ContentLength > g.MaxBody {
		return nil, tooLarge(g.MaxBody)
	}
	if r.Body == nil {
		return []byte{}, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, g.MaxBody))
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(limit.Limit)
	} else if err != nil {
		return nil, cutShort
	}
	return body, nil
}

// sentPath returns the path before any router stripped a prefix from it, which would give
// two operations one scope.
func sentPath(r *http.Request) string {
	if path, _, _ := strings.Cut(r.RequestURI, "?"); strings.HasPrefix(path, "/") {
		return path
	}
	if u, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return u.EscapedPath()
	}
	return r.URL.EscapedPath()
}

// payloadOf returns what must be equal in duplicates.
func payloadOf(r *http.Request, body []byte) []byte {
	if contentType := r.Header.Get("Content-Type"); strings.Contains(strings.ToLower(contentType), "multipart/") {
		// A client picks a new boundary each time it encodes the form.
		if _, params, _ := mime.ParseMediaType(contentType); params["boundary"] != "" {
			body = bytes.ReplaceAll(body, []byte("--"+params["boundary"]), []byte("--"))
		}
	}
	// Earlier middleware that parsed a form has taken it out of the body.
	payload := appendText(appendText(nil, r.URL.RawQuery), r.PostForm.Encode())
	payload = appendText(payload, uploadsOf(r))
	if len(body) > 1024 {
		sum := sha256.Sum256(body) // spares a copy
		return append(append(payload, 1), sum[:]...)
	}
	return append(append(payload, 0), body...)
}

// uploadsOf describes the files of a form that has been parsed already.
func uploadsOf(r *http.Request) string {
	if r.MultipartForm == nil {
		return ""
	}
	digests := url.Values{}
	for field, uploads := range r.MultipartForm.File {
		for _, upload := range uploads {
			h := sha256.New()
			if f, err := upload.Open(); err == nil { // or else the handler can't read it either
				_, _ = io.Copy(h, f)
				_ = f.Close()
			}
			digests.Add(field, string(h.Sum(nil))+upload.Filename)
		}
	}
	return digests.Encode()
}
