//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestCommandsTakeTurnsWithRisingTokens(t *testing.T) {
	for name, spec := range map[string]testserver.Spec{"sqlite": {}, "redis": testserver.Redis(), "mongo": testserver.Mongo()} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			if spec.Program != "" {
				h.use(testserver.Start(t, spec).URL)
			}
			var all []*process
			for range 6 {
				all = append(all, h.start(`turnlock run job -- sh -c 'mkdir inside && echo $TURNLOCK_TOKEN >>tokens && sleep 0.02 && rmdir inside'`))
			}
			for _, p := range all {
				p.exits(0)
			}
			var tokens []int
			for text := range strings.FieldsSeq(h.start("cat tokens").exits(0).stdout.String()) {
				token, err := strconv.Atoi(text)
				require.NoError(t, err)
				tokens = append(tokens, token)
			}
			require.Len(t, tokens, len(all))
			require.IsIncreasing(t, tokens)
		})
	}
}

func TestTheCommandGetsOurFilesAndWeGetItsStatus(t *testing.T) {
	h := newHost(t)
	p := h.start(`turnlock run 'a b' -- sh -c 'cat; echo $TURNLOCK_NAME >&3; echo oops >&2; exit 42' 3>&1`)
	fmt.Fprintln(p.stdin, "input")
	p.stdin.Close()
	p.exits(42)
	assert.Equal(t, "input\na b\n", p.stdout.String())
	assert.Equal(t, "oops\n", p.stderr.String())

	h.start(`turnlock run -- -odd -- sh -c 'test "$TURNLOCK_NAME" = -odd && kill -INT $$'`).exits(130)
	assert.Empty(t, h.list())
}

func TestAMissingCommandIsReportedWithoutWaiting(t *testing.T) {
	h := newHost(t)
	h.start("turnlock run job -- 'cd /srv && make'").exits(127).stderr.expect("sh -c")
	h.hold("job")
	h.start("turnlock run job -- no-such-program").exits(127).stderr.expect(`"no-such-program".*not found`)
	h.start("turnlock run job -- ./locks.db").exits(126).stderr.expect("permission denied")
}

func TestSignalsReachTheCommand(t *testing.T) {
	h := newHost(t)
	p := h.start(`turnlock run job -- sh -c 'for s in HUP INT QUIT USR1 USR2; do trap "echo got $s" $s; done
		trap "exit 3" TERM; echo ready; while :; do read line; done'`)
	p.stdout.expect("ready")
	for name, sig := range map[string]syscall.Signal{"QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2} {
		p.signal(sig)
		p.stdout.expect("got " + name)
	}
	p.signal(syscall.SIGTERM)
	p.exits(3)
	assert.Empty(t, h.list())
}

func TestNohupIsInherited(t *testing.T) {
	newHost(t).start(`nohup turnlock run job -- sh -c 'kill -HUP $$'`).exits(0)
}

func TestASignalledWaiterLeavesTheQueue(t *testing.T) {
	h := newHost(t)
	h.hold("job")
	waiter := h.start("turnlock run job -- echo ran")
	h.awaitWaiters(1)
	waiter.signal(syscall.SIGTERM)
	assert.Empty(t, waiter.exits(128+15).stdout.String())
	assert.Empty(t, h.list()[0].Waiters)
}

func TestABusyLockFailsAsInFlock(t *testing.T) {
	h := newHost(t)
	holder := h.hold("job")
	h.start("turnlock run -n job -- true").exits(75).stderr.expect(`"job" is held by \S+`)
	h.start("turnlock run job -w 0 -E 9 -- true").exits(9)
	h.start("turnlock run -w 2 job -- true").exits(75).stderr.expect("gave up after 2s")
	p := h.start("turnlock run -qn -E 0 job -- echo ran").exits(0)
	assert.Empty(t, p.stdout.String()+p.stderr.String())
	assert.Empty(t, h.list()[0].Waiters)
	holder.release()
	h.start("turnlock run -n job -- true").exits(0)
}

func TestSharedAndLimitedLocksAdmitSeveral(t *testing.T) {
	h := newHost(t)
	h.hold("-s files")
	h.hold("-sn files")
	h.start("turnlock run -n files -- true").exits(75)

	first := h.hold("--limit 2 pool")
	h.hold("--limit 2 -n pool")
	h.start("turnlock run --limit 2 -n pool -- true").exits(75)
	first.release()
	h.hold("--limit 2 -n pool")
}

func TestAShortCronJobRunsOnceWithAMinimumHold(t *testing.T) {
	h := newHost(t)
	h.use(testserver.Start(t, testserver.Redis()).URL)
	runs := ""
	for range 3 { // each starts after the one before has ended
		runs += h.start("turnlock run -n -E 0 --min-hold 5m report -- echo ran").exits(0).stdout.String()
	}
	assert.Equal(t, "ran\n", runs)
	assert.Equal(t, "min-hold", h.list()[0].Holders[0].State)
	h.start("turnlock revoke report").exits(0).stdout.expect("ended the minimum hold")
	assert.Empty(t, h.list())
}

func TestANestedRunFailsOnlyOnTheSameNameAndStore(t *testing.T) {
	h := newHost(t)
	h.start("turnlock run a -- turnlock run a -- true").exits(64).stderr.expect("already held")
	h.start("turnlock run -s a -- turnlock run b -- turnlock run --store sqlite:./locks.db -s a -- true").exits(64)
	h.hold("--store sqlite:other.db a")
	h.start("turnlock run a -- turnlock run --store sqlite:other.db -n a -- true").exits(75)
	h.start("turnlock run a -- turnlock run --store sqlite:third.db a -- true").exits(0)
	h.start(`turnlock run a -- turnlock run --store "$TURNLOCK_STORE?namespace=x" a -- true`).exits(0)
}

func TestAnOutageIsNeverBusy(t *testing.T) {
	h := newHost(t)
	server := testserver.Start(t, testserver.Redis())
	proxy := faultproxy.Start(t, server.Addr)
	h.use(server.URLVia(proxy.Addr))
	proxy.Swallow()
	h.start("turnlock run -w 0.2 -E 0 job -- true").exits(69)
	proxy.Cut()
	for _, p := range []*process{h.start("turnlock run -n -E 0 job -- true"), h.start("turnlock run job -- true"), h.start("turnlock ls")} {
		assert.Regexp(t, `^turnlock: .*refused\n$`, p.exits(69).stderr.String(), "one line, and none from the driver")
	}
}

func TestPasswordsStayOutOfMessagesAndTheEnvironment(t *testing.T) {
	h := newHost(t)
	server := testserver.Start(t, testserver.Redis("--requirepass", "hunter2"))
	for line, status := range map[string]int{
		`turnlock run --store "redis://:hunter2@$1" job -- env`:      0,
		`turnlock run --store "redis://:hunter22@$1" job -- env`:     69,
		`turnlock run --store "redis://:hunter2%@$1" job -- env`:     64,
		`turnlock run -store="redis://:hunter2@$1" job -- env`:       64,
		`turnlock run "redis://:hunter2@$1" job -- env`:              64,
		`turnlock "redis://:hunter2@$1" run job -- env`:              64,
		`turnlock "redis+sentinel://$1/a?sentinel_password=hunter2"`: 64,
		`turnlock run --store "reddis://:hunter2@$1" job -- true`:    64,
	} {
		p := h.start(line, server.Addr).exits(status)
		assert.NotContains(t, p.stdout.String()+p.stderr.String(), "hunter2", line)
	}
}

func TestBadUsageNamesItsCause(t *testing.T) {
	h := newHost(t)
	for line, cause := range map[string]string{
		"":                                 "subcommand is missing",
		"unlock job":                       "revoke",
		"doctor redis://db":                "--store",
		"rnu":                              `unknown command "rnu"`,
		"revoke":                           "name is missing",
		"hold":                             "name is missing",
		"hold job -- true":                 "expected one name",
		"hold job </dev/null":              "give it a pipe",
		"hold job <turnlock":               "give it a pipe",
		"hold -n -w 5 job":                 "contradict",
		"ls --interval 2":                  "needs --watch",
		"ls --watch --interval 0":          "at least",
		"run":                              "name is missing",
		"run -- true":                      "name is missing",
		"run ' ' -- true":                  "name is empty",
		"run job":                          "command is missing",
		"run job true":                     "put --",
		"run job ls -l":                    "put --",
		"run job df -h":                    "put --",
		"run job git log -- file":          "one name before --",
		"run -n -w 5 job -- true":          "contradict",
		"run -s --limit 2 job -- true":     "contradict",
		"run --limit 0 job -- true":        "at least 1",
		"run -E 256 job -- true":           "0 to 255",
		"run --ttl 1ms job -- true":        "--ttl must be at least",
		"run --ttl soon job -- true":       "like 30",
		"run --max-hold 0 job -- true":     "more than 0",
		"run --store '' job -- true":       "--store is empty",
		"run --store memory: job -- true":  "lock nobody out",
		"hold --store 'memory :' job":      "lock nobody out",
		"compare redis://127.0.0.1:1":      "with --store",
		"completion bsh":                   "name a shell",
		"doctor --store 'Memory :'":        "lock nobody out",
		`run "$(printf %2000s x)" -- true`: "name",

		"run --min-hold 2 --max-hold 1 job -- true": "longer than",
	} {
		assert.Contains(t, h.start("turnlock "+line).exits(64).stderr.String(), cause, line)
	}
	h.start("turnlock run -h").exits(0).stdout.expect("--nonblock")
}

func TestTheDefaultStoreIsPrivateAndTheSameUnderCron(t *testing.T) {
	h := newHost(t)
	h.dir = filepath.Join(h.dir, "odd #%41 home")
	require.NoError(t, os.Mkdir(h.dir, 0o755))
	h.use("")
	holder := h.hold("job")
	p := h.start("env XDG_STATE_HOME=state XDG_RUNTIME_DIR=run TMPDIR=. turnlock run -qn job -- true").exits(75)
	assert.Empty(t, p.stderr.String())
	holder.release()
	assert.Regexp(t, `^turnlock: .*this host only.*\n$`, holder.stderr.String())
	assert.FileExists(t, filepath.Join(h.dir, ".turnlock", "locks.db"))
	info, err := os.Stat(filepath.Join(h.dir, ".turnlock"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestLsShowsHoldersAndWaitersAsPlainText(t *testing.T) {
	h := newHost(t)
	assert.Equal(t, "[]\n", h.start("turnlock ls --json").exits(0).stdout.String())
	const name = "jobs/\x1b[2J\u009b\u202e\n\tx"
	h.hold(`"$1"`, name)
	h.start(`turnlock run -s "$1" -- true`, name)
	h.awaitWaiters(1)

	lock := h.list()[0]
	assert.Equal(t, name, lock.Name)
	assert.Less(t, lock.Holders[0].Token, lock.Waiters[0].Token)
	table := h.start("turnlock ls jobs/").exits(0).stdout
	table.expect(fmt.Sprintf(`\n"jobs/\S+ +held +%s +\S+ +%d +\S+s +\S+s\n`, lock.Holders[0].Mode, lock.Holders[0].Token))
	table.expect(` waiting +` + lock.Waiters[0].Mode)
	assert.NotContains(t, h.start("turnlock ls other").exits(0).stdout.String(), "jobs")

	for _, output := range []*stream{
		table, h.start("turnlock ls --json").exits(0).stdout,
		h.start(`turnlock run -n "$1" -- true`, name).exits(75).stderr,
		h.start(`turnlock revoke "$1"`, name).exits(0).stdout,
	} {
		assert.Regexp(t, `^[ -~\n]+$`, output.String())
	}
}
