package testserver_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// A counter adds one to a number kept on the server and returns the sum.
type counter func(t *testing.T, s *testserver.Server) int64

func countOnRedis(t *testing.T, s *testserver.Server) int64 {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	defer client.Close()
	n, err := client.Incr(t.Context(), "n").Result()
	require.NoError(t, err)
	return n
}

func countOnMongo(t *testing.T, s *testserver.Server) int64 {
	client, err := mongo.Connect(options.Client().ApplyURI(s.URL))
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Disconnect(t.Context())) }()
	coll := client.Database(testserver.MongoDatabase).Collection("n")
	_, err = coll.InsertOne(t.Context(), bson.M{})
	require.NoError(t, err)
	n, err := coll.CountDocuments(t.Context(), bson.M{})
	require.NoError(t, err)
	return n
}

func TestRestartKeepsOrLosesData(t *testing.T) {
	for _, tc := range []struct {
		spec  testserver.Spec
		count counter
	}{
		{testserver.Redis(), countOnRedis},
		{testserver.Valkey(), countOnRedis},
		{testserver.Mongo(), countOnMongo},
		{testserver.MongoReplicaSet(), countOnMongo},
	} {
		t.Run(tc.spec.Name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Start(t, tc.spec)
			require.EqualValues(t, 1, tc.count(t, s))
			require.NoError(t, s.Restart(t.Context(), testserver.KeepData))
			require.EqualValues(t, 2, tc.count(t, s))
			require.NoError(t, s.Restart(t.Context(), testserver.LoseData))
			require.EqualValues(t, 1, tc.count(t, s))
		})
	}
}

func TestSharedKeepsOneServerForEachSpec(t *testing.T) {
	s := testserver.Shared(t, testserver.Redis())
	require.Same(t, s, testserver.Shared(t, testserver.Redis()))
	require.NotSame(t, s, testserver.Shared(t, testserver.Redis("--maxmemory", "10mb")))
}

func TestTakenPortIsRetried(t *testing.T) {
	spec := testserver.Redis()
	args, taken := spec.Args, ""
	spec.Args = func(s *testserver.Server) []string {
		if taken == "" {
			l, err := net.Listen("tcp", s.Addr)
			require.NoError(t, err)
			t.Cleanup(func() { _ = l.Close() })
			taken = s.Addr
		}
		return args(s)
	}
	s := testserver.Start(t, spec)
	require.NotEqual(t, taken, s.Addr)
	require.EqualValues(t, 1, countOnRedis(t, s))
}

func TestMissingProgramIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := testserver.Launch(t.Context(), testserver.Mongo())
	require.ErrorIs(t, err, testserver.ErrNotInstalled)
	require.ErrorContains(t, err, "mongod is not on PATH")
}

func TestServerDiesWithItsTestBinary(t *testing.T) {
	const asChild = "TESTSERVER_CHILD"
	if os.Getenv(asChild) != "" {
		s := testserver.Start(t, testserver.Redis())
		fmt.Println(s.Addr, strconv.Quote(s.Dir))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	testserver.Shared(t, testserver.Redis()) // skips if the child would

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(child.Environ(), asChild+"=1")
	_, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	var addr, dir string
	_, err = fmt.Fscanf(bufio.NewReader(stdout), "%s %q", &addr, &dir)
	require.NoError(t, err)
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer conn.Close()

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}, time.Minute, 20*time.Millisecond)
}
