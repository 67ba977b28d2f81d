//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store"
)

// marker is in every name, so that a proxy can tell the workloads' requests from a driver's own.
const marker = "torture"

const (
	permits      = 3
	initialStock = 10
)

var workloads = map[string]func(*call, context.Context) error{
	"counter":   (*call).increment,
	"readers":   (*call).readOrWrite,
	"semaphore": (*call).takePermits,
	"stock":     (*call).buy,
	"once":      (*call).doOnce,
	"queue":     (*call).enqueue,
}

// chooseKey picks the key that all clients are on for this period or, one time in four, one
// of so many earlier ones. Keys that move on keep each check small, and going back to them
// shows what a fault has done to them since.
func (c *call) chooseKey(period time.Duration, earlier int) {
	n := int(c.Call / period)
	if c.random.IntN(4) == 0 {
		n -= c.random.IntN(earlier + 1)
	}
	c.Key = fmt.Sprint(marker, "-", c.Workload, "-", n)
}

// work stands for the time that a holder needs.
func (c *call) work() { time.Sleep(time.Duration(c.random.Int64N(int64(c.Pace / 4)))) }

// settle records the outcome of the step that takes effect.
func (c *call) settle(err error) error {
	switch {
	case err == nil:
		c.Outcome = done
	case !errors.Is(err, turnlock.ErrUnknownOutcome):
		c.Outcome = noEffect
	}
	return err
}

// hold runs fn under a lease, and records for how long the library vouched for that lease.
func (c *call) hold(ctx context.Context, lease *turnlock.Lease, weight, capacity int64, fn func() error) error {
	trust := func() instant { return now() + time.Until(lease.TrustedUntil()) } // a pause in between errs early
	c.Token, c.Weight, c.Capacity, c.Granted, c.Trusted = lease.Token(), weight, capacity, now(), trust()
	err := fn()
	c.Trusted = min(trust(), now())
	c.Return = now()
	c.report()
	return errors.Join(err, lease.Unlock(ctx))
}

// exclusively runs fn under the write lock on the call's key.
func (c *call) exclusively(ctx context.Context, fn func(*turnlock.Lease) error) error {
	lease, err := c.locks.Lock(ctx, c.Key)
	if err != nil {
		return err
	}
	return c.hold(ctx, lease, store.MaxCapacity, store.MaxCapacity, func() error { return fn(lease) })
}

// increment reads a number and writes it back, one higher. It never asks whether its lease
// still holds: the fence has to do that.
func (c *call) increment(ctx context.Context) error {
	c.Key = marker + "-counter"
	return c.exclusively(ctx, func(lease *turnlock.Lease) (err error) {
		if c.Value, err = c.docs.read(ctx, c.Key, lease); err != nil {
			return err
		}
		c.Outcome = unknown
		c.report()
		c.work()
		// A context that ended in a pause must not be what saves the counter.
		return c.settle(c.docs.write(context.WithoutCancel(ctx), c.Key, lease, c.Value+1))
	})
}

func (c *call) readOrWrite(ctx context.Context) error {
	c.chooseKey(10*time.Second, 0)
	lock, weight := c.locks.RLock, int64(1)
	if c.random.IntN(3) == 0 {
		lock, weight = c.locks.Lock, store.MaxCapacity
	}
	lease, err := lock(ctx, c.Key)
	if err != nil {
		return err
	}
	return c.hold(ctx, lease, weight, store.MaxCapacity, c.stay)
}

func (c *call) takePermits(ctx context.Context) error {
	c.chooseKey(10*time.Second, 0)
	weight := 1 + c.random.IntN(permits)
	lease, err := c.locks.Semaphore(c.Key, permits).Acquire(ctx, weight)
	if err != nil {
		return err
	}
	return c.hold(ctx, lease, int64(weight), permits, c.stay)
}

// stay keeps a lease for a moment, and now and then long enough to need renewals.
func (c *call) stay() error {
	c.Outcome = done
	c.report()
	c.work()
	if c.random.IntN(50) == 0 {
		time.Sleep(leaseTTL)
	}
	return nil
}

func (c *call) buy(ctx context.Context) error {
	c.chooseKey(5*c.Pace, 5)
	err := c.docs.take(ctx, c)
	if errors.Is(err, esdoc.ErrInsufficient) { // the same error as mongodoc's
		c.Value, c.Outcome, err = soldOut, done, nil
	}
	return err
}

var errDeclined = errors.New("the function failed before its effect")

func (c *call) doOnce(ctx context.Context) error {
	c.chooseKey(c.Pace, 30)
	result, err := once.Do(ctx, c.locks, marker, c.Key, func(context.Context, once.Attempt) ([]byte, error) {
		if c.random.IntN(5) == 0 {
			return nil, errDeclined
		}
		c.Ran, c.Outcome = true, unknown
		c.report() // this is the effect
		c.work()
		return resultOf(c.ID), nil
	})
	if _, c.Abandoned = errors.AsType[*once.AbandonedError](err); err == nil || c.Abandoned {
		c.Value, c.Outcome = idIn(result.Value), done
	}
	return err
}

// resultOf makes every fourth result large enough for Redis to keep it apart from its record.
func resultOf(id int64) []byte {
	copies := 1
	if id%4 == 0 {
		copies = 2500
	}
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(id)), copies)
}

// idIn returns the call that made a result, zero for no result, and -1 for a damaged one.
func idIn(result []byte) int64 {
	var id int64
	if _, err := binary.Decode(result, binary.BigEndian, &id); len(result) > 0 && (err != nil || !bytes.Equal(result, resultOf(id))) {
		return -1
	}
	return id
}

// A queuedDocument lists the tasks that were applied to it.
type queuedDocument struct {
	Tasks []int64 `bson:"tasks"`
}

func applyTask(_ context.Context, doc *queuedDocument, id int64) ([]int64, error) {
	doc.Tasks = append(doc.Tasks, id)
	return doc.Tasks, nil
}

func (c *call) enqueue(ctx context.Context) (err error) {
	c.chooseKey(10*c.Pace, 3)
	if err := c.queued.create(ctx, c.Key, 0); err != nil {
		return err
	}
	c.Outcome = unknown
	c.report()
	if c.random.IntN(3) == 0 {
		return c.settle(c.queue.Submit(ctx, c.Key, c.ID))
	}
	c.Tasks, err = c.queue.Do(ctx, c.Key, c.ID)
	return c.settle(err)
}
