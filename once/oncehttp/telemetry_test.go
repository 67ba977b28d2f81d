package oncehttp_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observetest"
	"github.com/turnlock/turnlock/once/oncehttp"
	"github.com/turnlock/turnlock/store/memstore"
)

func TestTelemetryCountsEachGuardedRequestOnce(t *testing.T) {
	rec := observetest.New(t)
	client, err := turnlock.New(memstore.New(), turnlock.Config{Telemetry: rec.Telemetry})
	require.NoError(t, err)
	guard, err := oncehttp.New(client, func(*http.Request) string { return "ann" }, oncehttp.Options{})
	require.NoError(t, err)
	handler := guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	send := func(method, key, body string) {
		r := httptest.NewRequest(method, "/orders", strings.NewReader(body))
		if key != "" {
			r.Header.Set(oncehttp.KeyHeader, key)
		}
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}

	send("POST", "k1", "a")
	send("POST", "k1", "a")
	send("POST", "k1", "b")
	send("POST", "", "a")
	send("PUT", "", "a")
	send("GET", "k1", "")
	require.NoError(t, client.Close())
	send("POST", "k2", "a")

	for _, outcome := range []string{"ok", "replayed", "key_reused", "key_missing", "unkeyed", "store_unavailable"} {
		assert.Equal(t, 1.0, rec.Sum("once.http.requests", "outcome="+outcome), outcome)
	}
	assert.Equal(t, 6.0, rec.Sum("once.http.requests"))
	assert.Contains(t, rec.Log(), "oncehttp: the request was not run")
}
