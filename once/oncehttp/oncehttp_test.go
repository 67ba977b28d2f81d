package oncehttp_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/once/oncehttp"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
	"github.com/turnlock/turnlock/store/redisstore"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// A site is a guarded handler. By default that answers with the number of its run.
type site struct {
	http.Handler
	t      *testing.T
	store  store.Store
	client *turnlock.Client
	guard  func(http.Handler) http.Handler
	runs   atomic.Int64
	log    bytes.Buffer
}

func newSite(t *testing.T, opts oncehttp.Options, handler http.HandlerFunc) *site {
	return siteOn(t, memstore.New(), opts, handler)
}

func siteOn(t *testing.T, st store.Store, opts oncehttp.Options, handler http.HandlerFunc) *site {
	s := &site{t: t, store: st}
	var err error
	s.client, err = turnlock.New(st, turnlock.Config{TTL: 5 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.client.Close() })
	opts.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	s.guard, err = oncehttp.New(s.client, func(r *http.Request) string { return r.Header.Get("User") }, opts)
	require.NoError(t, err)
	s.Handler = s.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := s.runs.Add(1); handler == nil {
			fmt.Fprint(w, n)
		} else {
			handler(w, r)
		}
	}))
	return s
}

// request builds one from "METHOD TARGET", a body, and pairs of headers that replace the usual ones.
func request(line, body string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header = http.Header{"User": {"ann"}, "Idempotency-Key": {"k"}}
	for i := 0; i < len(headers); i += 2 {
		r.Header[headers[i]] = strings.Split(headers[i+1], "\n")
		if headers[i+1] == "none" {
			r.Header.Del(headers[i])
		}
	}
	return r
}

// serve sums up the response: its status, its body or its problem's code, and "replayed".
func (s *site) serve(r *http.Request) string {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	text := w.Body.String()
	if w.Header().Get("Content-Type") == "application/problem+json" {
		var p struct {
			Title, Code, Detail string
			Status              int
		}
		assert.NoError(s.t, json.Unmarshal(w.Body.Bytes(), &p))
		assert.True(s.t, p.Status == w.Code && p.Title != "" && p.Detail != "", text)
		assert.Equal(s.t, w.Code == http.StatusConflict || w.Code == http.StatusServiceUnavailable, w.Header().Get("Retry-After") != "")
		text = p.Code
	}
	if w.Header().Get(oncehttp.ReplayedHeader) == "true" {
		text += " replayed"
	}
	return fmt.Sprint(w.Code, " ", text)
}

func (s *site) expect(want, line, body string, headers ...string) {
	s.t.Helper()
	require.Equal(s.t, want, s.serve(request(line, body, headers...)), "%s %q", line, headers)
}

func TestKeys(t *testing.T) {
	s := newSite(t, oncehttp.Options{}, nil)
	s.expect("200 1", "POST /", "", "Idempotency-Key", `a\b c`)
	for _, same := range []string{`"a\\b c"`, ` a\b c	`, `"a\\b c";v=1`, "a\\b c\n\"a\\\\b c\""} {
		s.expect("200 1 replayed", "POST /", "", "Idempotency-Key", same)
	}
	for _, bad := range []string{``, `""`, `" "`, `"a`, `a"`, `"a\b"`, `"a" b`, `a, b`, `"a", "b"`, "a\nb", "é", `"é"`, strings.Repeat("k", 256)} {
		s.expect("400 key_malformed", "POST /", "", "Idempotency-Key", bad)
	}
	s.expect("200 2", "POST /", "", "Idempotency-Key", strings.Repeat("k", 255))
	s.expect("200 3", "POST /", "", "Idempotency-Key", `"a,b"`)
}

func TestWhichRequestsNeedAKey(t *testing.T) {
	s := newSite(t, oncehttp.Options{}, nil)
	s.expect("400 key_missing", "POST /", "", "Idempotency-Key", "none")
	s.expect("400 key_missing", "PATCH /", "", "Idempotency-Key", "none")
	s.expect("200 1", "DELETE /", "", "Idempotency-Key", "none")
	s.expect("200 2", "GET /", "")
	s.expect("200 3", "GET /", "")
	s.expect("200 4", "DELETE /", "")
	s.expect("200 4 replayed", "DELETE /", "")

	s = newSite(t, oncehttp.Options{Optional: true}, nil)
	s.expect("200 1", "POST /", "", "Idempotency-Key", "none", "User", "none")
	s.expect("200 2", "POST /", "", "Idempotency-Key", "none")
}

func TestUsersAndOperationsAreSeparate(t *testing.T) {
	s := newSite(t, oncehttp.Options{}, nil)
	mux := http.NewServeMux()
	mux.Handle("/shop/", http.StripPrefix("/shop", s.Handler))
	mux.Handle("/bank/", http.StripPrefix("/bank", s.Handler))
	s.Handler = mux
	s.expect("200 1", "POST /shop/pay", "")
	s.expect("200 2", "POST /shop/pay", "", "User", "secret-token")
	s.expect("200 3", "POST /bank/pay", "")
	s.expect("200 4", "PATCH /shop/pay", "")
	s.expect("200 1 replayed", "POST http://shop.test/shop/pay", "")
	s.expect("401 caller_unknown", "POST /shop/pay", "", "User", "none")

	page, err := s.store.List(t.Context(), "", "")
	require.NoError(t, err)
	require.Len(t, page.Items, 4)
	for _, item := range page.Items {
		require.NotContains(t, item.Key+string(item.Value.Data), "secret")
	}
}

func TestAnotherPayload(t *testing.T) {
	for _, body := range []string{"a", strings.Repeat("a", 5000)} {
		s := newSite(t, oncehttp.Options{}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		s.expect("200 "+body, "POST /?q=1", body)
		s.expect("422 key_reused", "POST /?q=1", body+"b")
		s.expect("422 key_reused", "POST /?q=2", body)
		s.expect("422 key_reused", "POST /?q=", "1"+body)
		s.expect("200 "+body+" replayed", "POST /?q=1", body)
	}
}

func TestForms(t *testing.T) {
	upload := func(s *site, want, field, file string) {
		var body strings.Builder
		form := multipart.NewWriter(&body) // with a random boundary
		require.NoError(t, form.WriteField("amount", field))
		part, _ := form.CreateFormFile("scan", "scan.txt")
		fmt.Fprint(part, file)
		require.NoError(t, form.Close())
		s.expect(want, "POST /upload", body.String(), "Content-Type", form.FormDataContentType())
	}
	for _, parsedEarlier := range []bool{false, true} {
		s := newSite(t, oncehttp.Options{}, nil)
		if guarded := s.Handler; parsedEarlier {
			s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { r.FormValue("csrf"); guarded.ServeHTTP(w, r) })
		}
		upload(s, "200 1", "5", "a")
		upload(s, "200 1 replayed", "5", "a")
		upload(s, "422 key_reused", "6", "a")
		upload(s, "422 key_reused", "5", "b")
		s.expect("200 2", "POST /", "amount=5", "Content-Type", "application/x-www-form-urlencoded")
		s.expect("422 key_reused", "POST /", "amount=6", "Content-Type", "application/x-www-form-urlencoded")
	}
}

func TestUploadsAreRemoved(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	s := newSite(t, oncehttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseMultipartForm(0))
		files, _ := os.ReadDir(dir)
		fmt.Fprint(w, len(files))
	})
	const form = "--b\r\nContent-Disposition: form-data; name=a; filename=a\r\n\r\ndata\r\n--b--\r\n"
	s.expect("200 1", "POST /a", form, "Content-Type", "multipart/form-data; boundary=b")
	s.expect("200 1", "POST /b", form, "Content-Type", "multipart/form-data; boundary=b")
}

func TestBadBodiesLeaveTheKeyFree(t *testing.T) {
	s := newSite(t, oncehttp.Options{MaxBody: 4}, nil)
	s.expect("413 body_too_large", "POST /", "12345")
	chunked := request("POST /", "12345")
	chunked.ContentLength = -1
	require.Equal(t, "413 body_too_large", s.serve(chunked))
	chunked.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	require.Equal(t, "400 body_unreadable", s.serve(chunked))
	s.expect("200 1", "POST /", "1234")
}

func TestKeyFromTheBody(t *testing.T) {
	s := newSite(t, oncehttp.Options{Key: func(_ *http.Request, body []byte) (string, error) {
		if string(body) == "bad" {
			return "", errors.New("no id")
		}
		return string(body), nil
	}}, nil)
	s.expect("200 1", "POST /", "é")
	s.expect("200 1 replayed", "POST /", "é", "Idempotency-Key", "ignored")
	s.expect("400 key_missing", "POST /", "")
	s.expect("400 key_malformed", "POST /", "bad")
	s.expect("400 key_malformed", "POST /", "\xff")
}

func TestWhichResponsesAreStored(t *testing.T) {
	for status, stored := range map[int]bool{204: true, 303: true, 404: true, 500: true, 503: true, 401: false, 403: false, 408: false, 429: false, 502: false} {
		s := newSite(t, oncehttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
			if status == http.StatusBadGateway {
				oncehttp.NothingHappened(r.Context())
			}
			w.WriteHeader(status)
		})
		s.expect(fmt.Sprint(status, " "), "POST /", "")
		s.expect(fmt.Sprint(status, " ", map[bool]string{true: " replayed"}[stored]), "POST /", "")
		require.Equal(t, stored, s.runs.Load() == 1, status)
	}
}

func TestDuplicateInProgress(t *testing.T) {
	for wait, want := range map[time.Duration]string{0: "409 in_progress", time.Second: "409 in_progress", time.Hour: "200 done replayed"} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, oncehttp.Options{Wait: wait}, func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(time.Minute)
				fmt.Fprint(w, "done")
			})
			first, began := make(chan string), time.Now()
			go func() { first <- s.serve(request("POST /", "")) }()
			synctest.Wait()
			s.expect("422 key_reused", "POST /", "other")
			s.expect(want, "POST /", "")
			require.InDelta(t, min(wait, time.Minute), time.Since(began), float64(time.Second))
			require.Equal(t, "200 done", <-first)
		})
	}
}

func TestPanicIsNotRunAgain(t *testing.T) {
	handler := func(w http.ResponseWriter, r *http.Request) {
		if a, _ := oncehttp.Attempt(r.Context()); a.Number == 1 {
			panic("crash")
		}
		fmt.Fprint(w, "again")
	}
	s := newSite(t, oncehttp.Options{}, handler)
	require.PanicsWithValue(t, "crash", func() { s.serve(request("POST /pay?q", "")) })
	s.expect("500 outcome_unknown", "POST /pay?q", "")
	scope := oncehttp.Scope("ann", "POST", "/pay")
	require.Contains(t, s.log.String(), scope)
	status, err := once.Inspect(t.Context(), s.client, scope, "k")
	require.NoError(t, err)
	require.Equal(t, once.Abandoned, status.State)

	siteOn(t, s.store, oncehttp.Options{Rerun: true}, handler).expect("200 again", "POST /pay?q", "")
	s.expect("200 again replayed", "POST /pay?q", "")
}

func TestStoreOutage(t *testing.T) {
	server := testserver.Start(t, testserver.Redis())
	proxy := faultproxy.Start(t, server.Addr)
	st, err := redisstore.Open(t.Context(), server.URLVia(proxy.Addr))
	require.NoError(t, err)
	s := siteOn(t, st, oncehttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		proxy.Cut()
		fmt.Fprint(w, "charged")
	})
	s.expect("200 charged", "POST /", "")
	require.Contains(t, s.log.String(), "may not be stored")
	s.expect("503 store_unavailable", "POST /", "", "Idempotency-Key", "another")
	require.EqualValues(t, 1, s.runs.Load())
}

func TestMountedTwice(t *testing.T) {
	s := newSite(t, oncehttp.Options{}, nil)
	s.Handler = s.guard(s.Handler)
	s.expect("200 1", "POST /", "body")
	s.expect("200 1 replayed", "POST /", "body")
}

// fetch posts over a real connection, and leaves the body to be read.
func fetch(t *testing.T, server *httptest.Server) *http.Response {
	r := request("POST "+server.URL, "").WithContext(t.Context())
	r.RequestURI = ""
	resp, err := server.Client().Do(r)
	require.NoError(t, err)
	return resp
}

func TestReplayIsTheSameButForCookies(t *testing.T) {
	for _, flush := range []bool{false, true} {
		s := newSite(t, oncehttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
			h := w.Header()
			h.Add("Link", "<a>, <b>")
			h.Add("Link", "<c>")
			h.Add("Vary", "Accept")
			h.Del("Cache-Control")
			h.Set("Trailer", "checksum")
			http.SetCookie(w, &http.Cookie{Name: "session", Value: "secret"})
			h["set-cookie"] = []string{"other=secret"}
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
			h.Set("Too-Late", "1")
			fmt.Fprint(w, "<html>\x00\xff")
			if flush {
				w.(http.Flusher).Flush()
			}
			fmt.Fprint(w, "end")
			h.Set("Checksum", "7")
			h.Set(http.TrailerPrefix+"Cost", "8")
		})
		var ids atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Request-Id", fmt.Sprint(ids.Add(1)))
			w.Header().Set("Vary", "Origin")
			w.Header().Set("Cache-Control", "no-store")
			s.ServeHTTP(w, r)
		}))
		for _, differing := range []http.Header{
			{"Request-Id": {"1"}, "Set-Cookie": {"session=secret", "other=secret"}},
			{"Request-Id": {"2"}, "Idempotent-Replayed": {"true"}},
		} {
			resp := fetch(t, server)
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, cmp.Or(err, resp.Body.Close()))
			resp.Header.Del("Date")
			differing["Link"], differing["Vary"] = []string{"<a>, <b>", "<c>"}, []string{"Origin", "Accept"}
			differing.Set("Content-Type", "text/html; charset=utf-8")
			require.Equal(t, http.StatusCreated, resp.StatusCode)
			require.Equal(t, differing, resp.Header)
			require.Equal(t, "<html>\x00\xffend", string(body))
			require.Equal(t, http.Header{"Checksum": {"7"}, "Cost": {"8"}}, resp.Trailer)
		}
		server.Close()
		page, err := s.store.List(t.Context(), "", "")
		require.NoError(t, err)
		require.NotContains(t, string(page.Items[0].Value.Data), "secret")
	}
}

func TestFlushReachesTheClientAtOnce(t *testing.T) {
	ctx, seen := context.WithCancel(t.Context())
	server := httptest.NewServer(newSite(t, oncehttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		_, _, err := control.Hijack()
		assert.ErrorIs(t, err, http.ErrNotSupported)
		assert.NoError(t, control.SetWriteDeadline(time.Time{}))
		assert.NoError(t, control.Flush())
		<-ctx.Done()
	}))
	defer server.Close()
	defer seen()
	require.NoError(t, fetch(t, server).Body.Close())
}

func TestBadOptions(t *testing.T) {
	client := newSite(t, oncehttp.Options{}, nil).client
	for _, opts := range []oncehttp.Options{{Retain: 24}, {Retain: -time.Hour}, {Wait: 5}, {MaxBody: -1}} {
		_, err := oncehttp.New(client, signedInUser, opts)
		require.ErrorIs(t, err, turnlock.ErrInvalid)
	}
	_, err := oncehttp.New(client, nil, oncehttp.Options{})
	require.ErrorContains(t, err, "identifies the caller")
}
