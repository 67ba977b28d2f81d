package doctor_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/doctor"
	"github.com/turnlock/turnlock/internal/doctor/doctortest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/stores"
)

// The tests on replica sets, shards and OpenSearch are with those stores, whose servers they share.

func TestMain(m *testing.M) { testserver.Main(m) }

var expect = doctortest.Expect

func TestABadURLIsAFindingThatShowsNoPartOfIt(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"hunter2", "hunter2:x", "redis://:hunter2%@127.0.0.1:1", "redis://:hunter2/@127.0.0.1:1", "redis://app:hunter2",
		"redis://:hunter2@127.0.0.1:1?colour=red", "redlock://:hunter2@127.0.0.1:1", "mongodb://app:hunter2@",
		"opensearch://app:hunter2@127.0.0.1:1", "sqlite:", "redis:", "redis+sentinel://127.0.0.1:1?sentinel_password=hunter2",
	} {
		assert.NotContains(t, expect(t, url, doctor.Failed, "failed url: "), "hunter2")
	}
}

func TestAStoreThatIsDownIsNamedWithoutItsSecrets(t *testing.T) {
	t.Parallel()
	var down []any
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.Close()
			}
		}()
		down = append(down, listener.Addr())
	}
	for _, url := range []string{
		"redis://app:hunter2@%[1]s", "redis+cluster://:hunter2@%[1]s", "redis+sentinel://:hunter2@%[1]s/main?sentinel_password=hunter2",
		"redlock://:hunter2@%s,%s,%s", "mongodb://app:hunter2@%[1]s/?serverSelectionTimeoutMS=200", "opensearch+http://%[1]s?api_key=hunter2",
	} {
		assert.NotContains(t, expect(t, fmt.Sprintf(url, down...), doctor.Failed, `\S+://127\.0\.0\.1:`, "failed connection: .*check the host"), "hunter2")
	}
}

func TestSQLite(t *testing.T) {
	dir := t.TempDir()
	url := "sqlite:" + filepath.Join(dir, "locks.db") + "?namespace=shop"
	expect(t, url, doctor.Warning, "warning path: .*temporary", "ok lock: ")
	client, err := stores.Open(t.Context(), url)
	require.NoError(t, err)
	defer client.Close()
	left, err := client.List(t.Context(), "")
	require.NoError(t, err)
	require.Empty(t, left)

	t.Chdir(dir)
	expect(t, "sqlite:locks.db", doctor.Warning, "warning path: .*relative.*write sqlite:.+locks.db")
	require.NoError(t, os.WriteFile("notes.txt", []byte(strings.Repeat("text", 100)), 0o600))
	expect(t, "sqlite:notes.txt", doctor.Failed, "failed connection: .*not a database")

	if runtime.GOOS == "linux" {
		memory, err := os.MkdirTemp("/dev/shm", "turnlock")
		require.NoError(t, err)
		defer os.RemoveAll(memory)
		expect(t, "sqlite:"+memory+"/locks.db", doctor.Warning, "warning file system: .*tmpfs")
	}
}

func TestStandaloneMongoDB(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t, testserver.Mongo())
	expect(t, server.URL+"&w=0", doctor.OK, "ok version: MongoDB", "ok write concern: .*w:1 and j:true", "ok persistence: ", "ok lock: ")

	db, _, err := mongostore.Connect(server.URL)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Client().Disconnect(t.Context())) }()
	require.NoError(t, db.CreateCollection(t.Context(), "folded", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 1})))
	expect(t, server.URL+"&collection=folded", doctor.Unsafe, `unsafe set-up: .*collation.*\] use a collection without one`, "ok version: ")
	require.NoError(t, db.CreateCollection(t.Context(), "strict", options.CreateCollection().SetValidator(bson.M{"price": 1})))
	expect(t, server.URL+"&collection=strict", doctor.Failed, "ok connection: ", "failed lock: .*validation")
	text := expect(t, strings.Replace(server.URL, "//", "//app:hunter2@", 1), doctor.Failed, "failed connection: .*check the user")
	require.NotContains(t, text, "hunter2")
}
