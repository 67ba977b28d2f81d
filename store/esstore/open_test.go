package esstore_test

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/esstore"
)

// gateway puts TLS, a path prefix and a check of credentials before the cluster, which has
// no security plugin. It returns its address and the file with its certificate.
func gateway(t *testing.T, cluster *estest.Cluster, authorization string) (addr, caFile string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: cluster.Addr})
	transport := &http.Transport{}
	proxy.Transport = transport
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != authorization {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		http.StripPrefix("/search", proxy).ServeHTTP(w, r)
	}))
	t.Cleanup(func() { server.Close(); transport.CloseIdleConnections() })
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return server.Listener.Addr().String(), caFile
}

func deadAddr(t *testing.T) string {
	port, err := testserver.FreePort()
	require.NoError(t, err)
	return "127.0.0.1:" + strconv.Itoa(port)
}

func TestURLCarriesCredentialsAndCertificate(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	index := cluster.Name(t)
	for _, c := range []struct{ user, param, header string }{
		{user: "me:p%40ss%2F@", header: "Basic bWU6cEBzcy8="},
		{param: "&api_key=aWQ6a2V5+/8=", header: "ApiKey aWQ6a2V5+/8="},
		{param: "&API_KEY=id:key", header: "ApiKey aWQ6a2V5"},
	} {
		addr, caFile := gateway(t, cluster, c.header)
		rest := addr + "/search/?index=" + index + "&ca_file=" + caFile
		s, err := esstore.Open(t.Context(), " Elasticsearch+HTTPS://"+c.user+rest+c.param)
		require.NoError(t, err)
		requireLocks(t, clientOn(t, s))

		_, err = esstore.Open(t.Context(), "opensearch+https://me:secret@"+rest)
		require.ErrorIs(t, err, turnlock.ErrRefused)
		require.ErrorContains(t, err, "401 Unauthorized")
		require.NotContains(t, err.Error(), "secret")
		_, err = esstore.Open(t.Context(), "opensearch+https://"+c.user+addr+"/search?index="+index+c.param)
		require.ErrorContains(t, err, "certificate")
	}
}

func TestDeadNodeIsPassedOver(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	s, err := esstore.Open(t.Context(), "opensearch+http://"+deadAddr(t)+", "+cluster.Addr+"?index="+cluster.Name(t))
	require.NoError(t, err)
	requireLocks(t, clientOn(t, s))

	_, err = esstore.Open(t.Context(), "opensearch+http://me:secret@"+deadAddr(t))
	require.ErrorIs(t, err, turnlock.ErrUnavailable)
	require.NotContains(t, err.Error(), "secret")
}

func TestBadURLNamesItsFault(t *testing.T) {
	t.Parallel()
	host, empty := deadAddr(t), filepath.Join(t.TempDir(), "empty.pem")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for url, fault := range map[string]string{
		"opensearch://me:secret@" + host:                           "opensearch+https://",
		"opensearch+http://me:secret@":                             "no host",
		"opensearch+http://me:secret@127.0.0.1:port":               "invalid port",
		"opensearch+http://me:secret%zz@" + host:                   "%25",
		"opensearch+http://me:secret@" + host + "?api_key=secret":  "both",
		"opensearch+http://" + host + "?api_key=secret%0A":         "control character",
		"opensearch+http://" + host + "?apikey=secret":             `unknown URL parameter "apikey"`,
		"opensearch+http://" + host + "?ca_file=" + empty:          "+https",
		"opensearch+https://" + host + "?ca_file=" + empty:         "no PEM certificate",
		"opensearch+https://" + host + "?ca_file=" + empty + ".no": "empty.pem.no",
		"opensearch+http://" + host + "?index=Locks":               "no capitals",
		"opensearch+http://" + host + "?index=a/_doc":              "index name",
		"opensearch+http://" + host + "?index=_all":                "index name",
		"opensearch+http://" + host + "?index=..":                  "index name",
	} {
		_, err := esstore.Open(t.Context(), url)
		require.ErrorIs(t, err, turnlock.ErrInvalid, url)
		require.ErrorContains(t, err, fault)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestCommandWorksOnTheStore(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	command := filepath.Join(t.TempDir(), "turnlock")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", command, "../../cmd/turnlock").CombinedOutput()
	require.NoError(t, err, "%s", out)

	cmd := exec.CommandContext(t.Context(), command, "run", "nightly/report", "--", "sh", "-c",
		`unset $(env | grep -o '^TURNLOCK_[A-Z_]*' | grep -v STORE); "$0" ls; "$0" run -n nightly/report -- true; echo "status $?"`, command)
	cmd.Env = append(cmd.Environ(), "TURNLOCK_STORE="+cluster.URL+"?index="+cluster.Name(t))
	out, err = cmd.Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "nightly/report")
	require.Contains(t, string(out), "status 75")
}
