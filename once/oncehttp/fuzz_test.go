package oncehttp

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzQuotedAndBareKeysAgree(f *testing.F) {
	for _, seed := range []string{`a`, ` "a b" `, `"a\"\\"`, `"a";v=1`, `"a", "b"`, `a,b`, `""`, `"`, `"a";b=%"`, `"a";b=@`, "é", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		key, err := parseKey([]string{line})
		if err != nil {
			return
		}
		require.Regexp(t, `^[ -~]+$`, key)
		again, err := parseKey([]string{strconv.Quote(key), line}) // Go quotes printable ASCII as RFC 9651 does
		require.NoError(t, err)
		require.Equal(t, key, again)
	})
}

func FuzzStoredResponses(f *testing.F) {
	f.Add((&response{status: 201, header: http.Header{"A": {"1", ""}, "B": nil}, body: []byte("body")}).encode())
	f.Add([]byte("\x01\xc8\x01\xff\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := decodeResponse(data)
		if err != nil {
			return
		}
		second, err := decodeResponse(first.encode())
		require.NoError(t, err)
		require.Equal(t, first.status, second.status)
		for name, values := range second.header {
			require.False(t, isCookie(name))
			require.Equal(t, first.header[name], values)
		}
	})
}

func TestNewerResponseIsRefused(t *testing.T) {
	_, err := decodeResponse([]byte("\x02\xc8\x00\x01"))
	require.ErrorContains(t, err, "upgrade Turnlock")
}
