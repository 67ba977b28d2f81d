package oncetest

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/once/oncehttp"
)

// serve starts a server with a client of its own. arrive gets each request's context.
func (r *rig) serve(opts oncehttp.Options, arrive func(context.Context), handler http.HandlerFunc) *httptest.Server {
	guard, err := oncehttp.New(r.client(), func(req *http.Request) string { arrive(req.Context()); return "ann" }, opts)
	require.NoError(r, err)
	server := httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.runs.Add(1)
		handler(w, req)
	})))
	r.Cleanup(server.Close)
	return server
}

type reply struct {
	status   int
	replayed bool
	body     string
}

// post returns the zero reply if the request fails.
func post(ctx context.Context, server *httptest.Server) reply {
	req := httptest.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader("order"))
	req.RequestURI = ""
	req.Header.Set(oncehttp.KeyHeader, "key")
	resp, err := server.Client().Do(req)
	if err != nil {
		return reply{}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header.Get(oncehttp.ReplayedHeader) == "true", string(body)}
}

func hangUpThenRetry(r *rig) {
	ctx, hangUp := context.WithCancel(r.ctx)
	defer hangUp()
	noticed, proceed := make(chan struct{}), make(chan struct{})
	finish := sync.OnceFunc(func() { close(proceed) })
	defer finish()
	handler := func(w http.ResponseWriter, req *http.Request) {
		hangUp()
		<-proceed
		if req.Context().Err() == nil {
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "receipt")
		}
	}
	notice := sync.OnceFunc(func() { close(noticed) })
	first := r.serve(oncehttp.Options{}, func(ctx context.Context) { context.AfterFunc(ctx, notice) }, handler)
	second := r.serve(oncehttp.Options{Wait: time.Minute}, func(context.Context) {}, handler)

	require.Zero(r, post(ctx, first))
	<-noticed
	require.Equal(r, http.StatusConflict, post(r.ctx, first).status)
	finish()
	require.Equal(r, reply{http.StatusCreated, true, "receipt"}, post(r.ctx, second))
	require.EqualValues(r, 1, r.runs.Load())
}

func largeResponseStillCounts(r *rig) {
	body := strings.Repeat("0123456789", once.MaxResult/5)
	server := r.serve(oncehttp.Options{Wait: time.Minute}, func(context.Context) {}, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = io.CopyBuffer(w, struct{ io.Reader }{strings.NewReader(body)}, make([]byte, 70_000))
	})
	require.True(r, reply{http.StatusCreated, false, body} == post(r.ctx, server))
	again := post(r.ctx, server)
	require.Equal(r, http.StatusGone, again.status)
	require.True(r, again.replayed)
	require.Contains(r, again.body, "status 201")
	require.EqualValues(r, 1, r.runs.Load())
}
