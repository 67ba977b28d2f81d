// Verification shows a request taking effect once. Four processes each get 50 copies of a
// request to verify a user, at the same moment. The handler checks that the user isn't
// verified yet, asks a slow provider, and inserts a row. Alone it inserts many rows; inside
// once.Do, exactly one. The program fails unless it sees both.
//
//	go run ./examples/verification -store redis://localhost:6379
//
// The rows go to a temporary SQLite file. Without -store, so do the idempotency keys.
package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/stores"
)

const processes, copiesEach = 4, 50

var (
	storeURL = flag.String("store", "", "the `URL` of the store for idempotency keys")
	// The first process passes these to the others.
	table   = flag.String("table", "", "internal: the `file` with the rows")
	user    = flag.String("user", "", "internal: the `id` to verify")
	guarded = flag.Bool("guarded", false, "internal: use once.Do")
)

func main() {
	flag.Parse()
	role := direct
	if *user != "" {
		role = serve
	}
	if err := role(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// verify is the handler. It returns the id of the user's row.
func verify(ctx context.Context, db *sql.DB) (id int64, err error) {
	err = db.QueryRowContext(ctx, `SELECT rowid FROM verifications WHERE user = ?`, *user).Scan(&id)
	if !errors.Is(err, sql.ErrNoRows) {
		return id, err
	}
	time.Sleep(500 * time.Millisecond) // the provider; meanwhile other copies pass the check
	err = db.QueryRowContext(ctx, `INSERT INTO verifications VALUES (?) RETURNING rowid`, *user).Scan(&id)
	return id, err
}

// serve handles its copies once its standard input ends, and prints their answers.
func serve(ctx context.Context) error {
	db, err := openTable()
	if err != nil {
		return err
	}
	defer db.Close()
	client, err := stores.Open(ctx, *storeURL)
	if err != nil {
		return err
	}
	defer client.Close()

	handle := func() (int64, error) { return verify(ctx, db) }
	if *guarded {
		handle = func() (int64, error) {
			result, err := once.Do(ctx, client, "verify", *user, func(ctx context.Context, _ once.Attempt) (int64, error) {
				return verify(ctx, db)
			}, once.Retain(10*time.Minute))
			return result.Value, err
		}
	}

	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	var copies errgroup.Group
	for range copiesEach {
		copies.Go(func() error {
			id, err := handle()
			fmt.Println(id)
			return err
		})
	}
	return copies.Wait()
}

func openTable() (*sql.DB, error) {
	db, err := sql.Open("sqlite", *table+"?_pragma=busy_timeout(60000)&_pragma=synchronous(OFF)")
	if err == nil {
		db.SetMaxOpenConns(1)
	}
	return db, err
}

func direct(ctx context.Context) error {
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(*storeURL)), "memory:") {
		return errors.New("a memory: store is private to one process; leave out -store")
	}
	dir, err := os.MkdirTemp("", "verification")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	*table, *storeURL = filepath.Join(dir, "rows.db"), cmp.Or(*storeURL, "sqlite:"+filepath.Join(dir, "keys.db"))
	db, err := openTable()
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `CREATE TABLE verifications (user TEXT)`); err != nil {
		return err
	}

	for _, label := range []string{"without Turnlock", "with Turnlock"} {
		*user, *guarded = rand.Text(), label == "with Turnlock"
		answers, err := race(ctx)
		if err != nil {
			return err
		}
		var rows int
		if err := db.QueryRowContext(ctx, `SELECT count(*) FROM verifications WHERE user = ?`, *user).Scan(&rows); err != nil {
			return err
		}
		fmt.Printf("%s: copies %d, rows %d, different answers %d\n", label, processes*copiesEach, rows, len(answers))
		if single := rows == 1 && len(answers) == 1; single != *guarded {
			return errors.New("that is not what should happen")
		}
	}
	return nil
}

// race starts the processes, lets them go together, and returns their different answers.
func race(ctx context.Context) (map[string]bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	gate, start, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	defer start.Close()
	outputs := map[*exec.Cmd]*bufio.Scanner{}
	for range processes {
		cmd := exec.CommandContext(ctx, os.Args[0], "-store", *storeURL, "-table", *table, "-user", *user, fmt.Sprint("-guarded=", *guarded))
		cmd.Stdin, cmd.Stderr = gate, os.Stderr
		out, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return nil, err
		}
		if outputs[cmd] = bufio.NewScanner(out); !outputs[cmd].Scan() {
			return nil, fmt.Errorf("a process didn't get ready: %w", cmd.Wait())
		}
	}
	_ = start.Close()
	answers := map[string]bool{}
	for cmd, lines := range outputs {
		for lines.Scan() {
			answers[lines.Text()] = true
		}
		err = errors.Join(err, cmd.Wait())
	}
	return answers, err
}
