package testserver

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"
)

// OpenSearch describes a one-node OpenSearch cluster. Its URL is a store's, with
// the scheme opensearch+http.
func OpenSearch() Spec {
	return openSearchNode("first", 1, "cluster.initial_cluster_manager_nodes=first", "discovery.seed_hosts=[]")
}

var transportAddr = regexp.MustCompile(`TransportService.*publish_address \{(.+?)\}`)

// OpenSearchSecond describes a node that joins the cluster of first, which runs
// [OpenSearch]. It only holds data, so the cluster outlives it.
func OpenSearchSecond(first *Server) Spec {
	return openSearchNode("second", 2, "node.roles=data", "discovery.seed_hosts="+transportAddr.FindStringSubmatch(first.Log())[1])
}

// OpenSearchVariable is the environment variable that can name, as HOST:PORT, a
// throwaway OpenSearch that is already running, since a new one is slow to start.
const OpenSearchVariable = "TURNLOCK_TEST_OPENSEARCH"

// OpenSearchAddr returns the address in [OpenSearchVariable], or else that of the
// package's [Shared] OpenSearch.
func OpenSearchAddr(tb testing.TB) string {
	tb.Helper()
	if addr := os.Getenv(OpenSearchVariable); addr != "" {
		return addr
	}
	return Shared(tb, OpenSearch()).Addr
}

func openSearchNode(name string, nodes int, settings ...string) Spec {
	return Spec{
		Name:    "opensearch " + name,
		Program: "opensearch",
		Package: "opensearch",
		Args: func(s *Server) (args []string) {
			for _, setting := range append([]string{
				"node.name=" + name, "network.host=127.0.0.1", "http.port=" + strconv.Itoa(s.Port), "transport.port=0",
				"cluster.routing.allocation.disk.threshold_enabled=false",
			}, settings...) {
				args = append(args, "-E"+setting)
			}
			return args
		},
		Prepare:   prepareOpenSearch,
		URL:       func(addr string) string { return "opensearch+http://" + addr },
		Listening: "] started",
		Setup:     func(ctx context.Context, s *Server) error { return awaitCluster(ctx, s, nodes) },
	}
}

// prepareOpenSearch makes s.Dir a home of the server's own, since it writes to its home.
func prepareOpenSearch(s *Server, cmd *exec.Cmd) error {
	launcher, err := filepath.EvalSymlinks(cmd.Path)
	if err != nil {
		return err
	}
	installed := filepath.Dir(filepath.Dir(launcher))
	if _, err := os.Stat(filepath.Join(s.Dir, "config")); err != nil {
		if err := makeOpenSearchHome(s.Dir, installed); err != nil {
			return err
		}
	}
	cmd.Env = append(cmd.Environ(), "OPENSEARCH_HOME="+s.Dir, "OPENSEARCH_PATH_CONF="+filepath.Join(s.Dir, "config"),
		"OPENSEARCH_TMPDIR="+filepath.Join(s.Dir, "tmp"), "TMPDIR="+filepath.Join(s.Dir, "tmp"))
	for _, jdk := range []string{"jdk", "../../lib/jvm"} { // the makers' layout, and conda-forge's
		if _, err := os.Stat(filepath.Join(installed, jdk)); err == nil {
			cmd.Env = append(cmd.Env, "OPENSEARCH_JAVA_HOME="+filepath.Join(installed, jdk))
		}
	}
	if testing.Testing() {
		// A short life never repays the optimising compiler.
		cmd.Env = append(cmd.Env, "OPENSEARCH_JAVA_OPTS=-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=128m")
	}
	return shedRoot(cmd, s.root)
}

func makeOpenSearchHome(home, installed string) error {
	for _, name := range []string{"agent", "bin", "lib", "modules"} {
		if err := os.Symlink(filepath.Join(installed, name), filepath.Join(home, name)); err != nil {
			return err
		}
	}
	for _, name := range []string{"logs", "plugins", "tmp"} {
		if err := os.Mkdir(filepath.Join(home, name), 0o700); err != nil {
			return err
		}
	}
	return os.CopyFS(filepath.Join(home, "config"), os.DirFS(filepath.Join(installed, "config")))
}

func awaitCluster(ctx context.Context, s *Server, nodes int) error {
	url := fmt.Sprintf("http://%s/_cluster/health?wait_for_status=yellow&wait_for_nodes=%d", s.Addr, nodes)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Close = true
	for {
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			return fmt.Errorf("await the cluster: %w", err)
		}
		_ = res.Body.Close()
		if res.StatusCode == http.StatusOK {
			return nil
		}
		time.Sleep(pollInterval)
	}
}
