//go:build unix

package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"math/rand/v2"
	"net/rpc"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/serial"
)

// clientVariable holds the orders of a process that is to be a client.
const clientVariable = "TURNLOCK_TORTURE_CLIENT"

const (
	leaseTTL = 2 * time.Second
	// opTimeout outlasts most faults and not all, so that callers also give up.
	opTimeout = 5 * time.Second
	// callers is the number of goroutines on each workload. Two make a client batch, combine
	// and hand locks over inside itself.
	callers = 2
)

// orders tell a client process what to do.
type orders struct {
	Client    int
	Seed      uint64
	Judge     string // its address
	Workloads []string
	// Pace is the mean rest of a caller between operations.
	Pace time.Duration
	// Via has the client's proxy for each server's address.
	Via    map[string]string
	Target target
}

// A client is one process's connections.
type client struct {
	orders
	judge *rpc.Client
	locks *turnlock.Client
	docs  documents
	redis redis.UniversalClient
	queue *serial.Queue[int64, []int64]
	// queued is the queue's collection.
	queued *mongoDocuments
}

// runAsClient never returns if this process was started as a client. That ends when it is
// killed, or when its parent is.
func runAsClient() {
	text, ok := os.LookupEnv(clientVariable)
	if !ok {
		return
	}
	log.SetFlags(log.Lmicroseconds)
	c, ctx := &client{}, context.Background()
	err := json.Unmarshal([]byte(text), &c.orders)
	if err == nil {
		c.judge, err = rpc.Dial("tcp", c.Judge)
	}
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	// A client can start while a server is down.
	_, err = backoff.Retry(ctx, func() (*client, error) { return c, c.connect(ctx) },
		backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)),
		backoff.WithNotify(func(err error, _ time.Duration) { log.Print("connect: ", err) }))
	if err != nil {
		log.Fatal(err)
	}
	for i, name := range c.Workloads {
		for n := range callers {
			go c.repeat(ctx, name, rand.New(rand.NewPCG(c.Seed, uint64(i*callers+n))))
		}
	}
	if c.queue != nil {
		log.Fatal("the queue's worker ended: ", serial.Work(ctx, c.queue, applyTask, serial.WorkOptions{TTL: leaseTTL}))
	}
	select {}
}

// A call is an operation in progress.
type call struct {
	Op
	*client
	random *rand.Rand
}

func (c *client) repeat(ctx context.Context, workload string, random *rand.Rand) {
	for {
		time.Sleep(time.Duration(random.Int64N(int64(2 * c.Pace))))
		call := &call{Op{Client: c.Client, Workload: workload, Outcome: noEffect, Call: now()}, c, random}
		ctx, cancel := context.WithTimeout(ctx, opTimeout)
		if err := workloads[workload](call, ctx); err != nil {
			call.Error = err.Error()
		}
		cancel()
		call.Return = now()
		call.report()
	}
}

// report returns once the judge has the operation as it stands.
func (c *call) report() {
	if err := c.judge.Call("Judge.Note", c.Op, &c.ID); err != nil {
		log.Fatal("report to the judge: ", err)
	}
}
