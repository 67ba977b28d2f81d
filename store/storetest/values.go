package storetest

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
)

// values tests claims and the values that they keep.
type values struct{ *env }

func mark(request string) turnlock.Mark {
	return turnlock.Mark{Data: []byte(request), Tag: len(request), Retain: time.Hour}
}

// claimed is the result of Client.Claim.
type claimed struct {
	claim *turnlock.Claim
	value *turnlock.Value
}

func (e *env) claim(c *turnlock.Client, name string, opts ...turnlock.Option) *turnlock.Claim {
	e.t.Helper()
	claim, _, err := c.Claim(e.ctx, name, mark("request"), append(opts, turnlock.NoWait())...)
	require.NoError(e.t, err)
	require.NotNil(e.t, claim)
	return claim
}

func (e *env) queueClaim(c *turnlock.Client, name string) *call[claimed] {
	e.t.Helper()
	return startWaiting(e, func(onWait turnlock.Option) (r claimed, err error) {
		r.claim, r.value, err = c.Claim(e.ctx, name, mark("request"), onWait)
		return r, err
	})
}

func (e *env) value(c *turnlock.Client, name string) *turnlock.Value {
	e.t.Helper()
	v, err := c.Value(e.ctx, name)
	require.NoError(e.t, err)
	return v
}

func (e values) FinishedValueAnswersEveryClaim(t *testing.T) {
	a, b := e.client(), e.client()
	claim := e.claim(a, "name")
	duplicates := []*call[claimed]{e.queueClaim(a, "name"), e.queueClaim(b, "name"), e.queueClaim(b, "name")}
	require.NoError(t, claim.Finish(e.ctx, []byte("result"), time.Hour))
	_, late, err := b.Claim(e.ctx, "name", mark("request"))
	require.NoError(t, err)
	answers := []*turnlock.Value{late, e.value(a, "name")}
	for _, duplicate := range duplicates {
		require.Nil(t, duplicate.granted().claim)
		answers = append(answers, duplicate.granted().value)
	}
	for _, v := range answers {
		require.True(t, v.Done)
		require.Equal(t, "result", string(v.Data))
	}
}

func (e values) AnotherRequestSeesTheMarkWithoutWaiting(t *testing.T) {
	a, b := e.client(), e.client()
	e.claim(a, "name")
	claim, v, err := b.Claim(e.ctx, "name", mark("another"))
	require.NoError(t, err)
	require.Nil(t, claim)
	require.True(t, v.Held && !v.Done)
	require.Equal(t, "request", string(v.Data))
	_, _, err = b.Claim(e.ctx, "name", mark("request"), turnlock.NoWait())
	require.ErrorIs(t, err, turnlock.ErrBusy)
}

func (e values) NextClaimFindsWhatWasAbandonedAndNotWhatWasDiscarded(t *testing.T) {
	a, b := e.client(), e.client()
	first, next := e.claim(a, "name"), e.queueClaim(b, "name")
	require.NoError(t, first.Discard(e.ctx))
	second := next.granted().claim
	require.Nil(t, second.Abandoned)
	require.True(t, e.value(a, "name").Held)

	require.NoError(t, second.Put(e.ctx, []byte("request, half done"), time.Hour))
	e.unlock(second.Lease)
	require.Equal(t, "request, half done", string(e.claim(a, "name").Abandoned.Data))
}

func (e values) ValueEndsWithItsRetention(t *testing.T) {
	c := e.client()
	require.NoError(t, e.claim(c, "name").Finish(e.ctx, []byte("result"), 100*time.Millisecond))
	e.until("the value has expired", func() bool {
		_, err := c.Value(e.ctx, "name")
		return errors.Is(err, turnlock.ErrNotFound)
	})
	require.Nil(t, e.claim(c, "name").Abandoned)
}

func (e values) ForgetRemovesOnlyTheValueThatWasSeen(t *testing.T) {
	c := e.client()
	require.NoError(t, e.claim(c, "name").Finish(e.ctx, []byte("first"), time.Hour))
	first := e.value(c, "name")
	require.NoError(t, c.Forget(e.ctx, "name", first))
	require.NoError(t, e.claim(c, "name").Finish(e.ctx, []byte("second"), time.Hour))
	require.NoError(t, c.Forget(e.ctx, "name", first))
	require.Equal(t, "second", string(e.value(c, "name").Data))
}

func (e values) ValuesKeepEveryByteAndAreApartFromLocks(t *testing.T) {
	a, b := e.client(), e.client()
	stored := map[string][]byte{"empty": nil, "largest": bytes.Repeat([]byte{0, 0xff, '$', '"'}, turnlock.MaxValue/4)}
	for _, name := range awkwardNames() {
		stored[name] = []byte(name)
	}
	e.must(b.Lock(e.ctx, "empty"))
	for name, data := range stored {
		require.NoError(t, e.claim(a, name).Finish(e.ctx, data, time.Hour))
	}
	for name, data := range stored {
		require.True(t, bytes.Equal(data, e.value(b, name).Data), "%q", name)
	}
	require.Equal(t, []string{"empty"}, e.names(a, ""))
}
