package once

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/turnlock/turnlock"
)

// Scope joins the parts of a scope, such as an operation and a user's id. Different
// lists give different scopes, whatever the parts contain.
func Scope(first string, more ...string) string {
	scope := url.QueryEscape(first)
	for _, part := range more {
		scope += ":" + url.QueryEscape(part)
	}
	return scope
}

var escapeScope = strings.NewReplacer("%", "%25", "/", "%2F")

// storeName returns the name of a key's value. Its first slash ends the scope.
func storeName(scope, key string) (string, error) {
	switch {
	case strings.TrimSpace(scope) == "":
		return "", invalid("the scope is empty")
	case strings.TrimSpace(key) == "":
		return "", invalid("the key is empty")
	}
	name := escapeScope.Replace(scope) + "/" + key
	if len(name) > turnlock.MaxName {
		return "", invalid("the scope and the key take %d bytes; the limit is %d", len(name), turnlock.MaxName)
	}
	return name, nil
}

// fingerprint identifies a payload. It is zero for the empty one.
type fingerprint [16]byte

// fingerprintOf mixes in the name, so that the store doesn't show which requests are equal.
func fingerprintOf(name string, payload []byte) (f fingerprint) {
	if len(payload) == 0 {
		return f
	}
	h := sha256.New()
	h.Write(append(binary.AppendUvarint(make([]byte, 0, 128), uint64(len(name))), name...))
	h.Write(payload)
	copy(f[:], h.Sum(make([]byte, 0, sha256.Size)))
	return f
}

// Attempt is one run of a key's function.
type Attempt struct {
	// Number counts from 1. It is higher only if earlier attempts were abandoned.
	Number int

	lease *turnlock.Lease
}

// Key derives an idempotency key, in the form of a UUID, for a call to another service.
// It depends only on the client's namespace, the scope, the key and purpose, so every
// attempt gets the same one. Give each downstream call a purpose of its own.
func (a Attempt) Key(purpose string) string {
	const version = 4 // the only one that some services accept
	key := a.lease.Key()
	return uuid.NewHash(sha256.New(), uuid.Nil, fmt.Appendf(nil, "%d:%s%s", len(key), key, purpose), version).String()
}

// Token returns the fencing token, which is higher for each later run under this key.
func (a Attempt) Token() int64 { return a.lease.Token() }

// TrustedUntil returns the time before which no other attempt can start.
func (a Attempt) TrustedUntil() time.Time { return a.lease.TrustedUntil() }
