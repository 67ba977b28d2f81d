package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/turnlock/turnlock"
)

// heldVariable lists the leases of the runs around this one, each as a digest
// of its name and its token. It doesn't name stores: a URL may hold a password,
// and has many spellings. Finding the token in the store identifies it better.
const heldVariable = "TURNLOCK_HELD"

func heldPrefix(name string) string {
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x:", digest[:8])
}

func heldMark(name string, token int64) string { return fmt.Sprint(heldPrefix(name), token) }

// childEnv is what a command learns about its lease.
func childEnv(name string, token int64) []string {
	return []string{
		"TURNLOCK_NAME=" + name,
		fmt.Sprint("TURNLOCK_TOKEN=", token),
		heldVariable + "=" + strings.TrimSpace(os.Getenv(heldVariable)+" "+heldMark(name, token)),
	}
}

// refuseNested fails if a run around this one holds name in this store. That
// goes for shared locks and semaphores too, which would hang only now and then:
// when a writer has queued in between, or the permits have run out.
func refuseNested(ctx context.Context, client *turnlock.Client, name string) error {
	if !strings.Contains(os.Getenv(heldVariable), heldPrefix(name)) {
		return nil
	}
	state, err := client.Inspect(ctx, name)
	if err != nil {
		return err
	}
	return refuseEnclosing(name, state.Holders)
}

// refuseEnclosing fails if one of the holders of name is a run around this one.
func refuseEnclosing(name string, holders []turnlock.Entry) error {
	for _, holder := range holders {
		if !holder.Released && slices.Contains(strings.Fields(os.Getenv(heldVariable)), heldMark(name, holder.Token)) {
			return &exitError{exitUsage, fmt.Errorf("%q is already held by the turnlock run that started this one; waiting for it would never end", name)}
		}
	}
	return nil
}
