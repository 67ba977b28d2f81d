package serial

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/mongodoc"
)

const (
	// window is how many of a partition's tasks a worker keeps in memory, and so how far other
	// documents can get ahead of one that is stuck.
	window = 4 * maxBatch
	// lookEvery is how often a partition is read in case a hint was lost.
	lookEvery = 750 * time.Millisecond
)

// term is the work on one partition under one lease.
//
// Tasks leave the stream only when they are finished, and a term reads it from the start. So
// for any document it has the oldest unfinished tasks, with no gap, which is what makes a
// single position in the document enough.
type term struct {
	*worker
	partition int
	lease     *turnlock.Lease

	claimed bool
	read    position // the last task in lanes
	more    bool     // the stream may have later ones
	held    int
	lanes   map[mongodoc.Key]*lane
	done    []finished // not yet reported to Redis
}

// lane is one document's tasks, in order. It is busy from the start of a batch until Redis has
// removed it: the next write forgets the outcomes of that batch.
type lane struct {
	tasks []*task
	busy  bool
}

// finished has the outcomes of the first tasks of a lane.
type finished struct {
	key      mongodoc.Key
	outcomes []outcome
}

func newTerm(w *worker, partition int, lease *turnlock.Lease) *term {
	return &term{worker: w, partition: partition, lease: lease, more: true, lanes: map[mongodoc.Key]*lane{}}
}

func (t *term) run(ctx context.Context) error {
	var applying sync.WaitGroup
	defer applying.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan finished, window) // never full: a lane has at least one task
	look := time.NewTicker(lookEvery)
	defer look.Stop()

	for wait := pauses(); ctx.Err() == nil; {
		for len(results) > 0 {
			t.done = append(t.done, <-results)
		}
		if len(t.done) == 0 && (!t.more || t.held == window) {
			select {
			case f := <-results:
				t.done = append(t.done, f)
			case <-t.wakes[t.partition]:
				t.more = true
			case <-look.C:
				t.more = true
			case <-ctx.Done():
			}
			continue
		}
		touched, err := t.exchange(ctx)
		if errors.Is(err, errDisplaced) {
			return err
		} else if err != nil {
			t.trouble(ctx, err)
			sleep(ctx, wait.NextBackOff())
			continue
		}
		wait.Reset()
		for _, key := range touched {
			if l := t.lanes[key]; l != nil && !l.busy {
				l.busy = true
				batch := l.tasks[:min(len(l.tasks), maxBatch)]
				applying.Go(func() { results <- finished{key, t.apply(ctx, batch)} })
			}
		}
	}
	return nil
}

var errDisplaced = errors.New("another worker has claimed the partition, or Redis has lost its data")

// exchange reports the finished tasks to Redis and fetches the next ones. It returns the
// documents whose lanes it changed.
func (t *term) exchange(ctx context.Context) (touched []mongodoc.Key, err error) {
	select {
	case <-t.wakes[t.partition]: // this call will see what it was about
	default:
	}
	keys, report, ended := t.report()
	from, room := "-", min(window-t.held+ended, maxBatch)
	if t.held > ended {
		from = "(" + string(t.read)
	}
	args := []any{format, "term:" + strconv.Itoa(t.partition), t.lease.ID(), !t.claimed, from, room}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	entries, err := t.conn.Run(ctx, workScript, keys, append(args, report...)...).StringSlice()
	if errors.Is(err, redis.Nil) {
		return nil, fmt.Errorf("serial: partition %d: %w", t.partition, errDisplaced)
	} else if err != nil {
		return nil, classify(err)
	}

	for _, f := range t.done {
		t.reportLag(ctx, f.outcomes)
		l := t.lanes[f.key]
		if l.tasks, l.busy = l.tasks[len(f.outcomes):], false; len(l.tasks) == 0 {
			delete(t.lanes, f.key)
		}
		touched = append(touched, f.key)
	}
	for i := 0; i+1 < len(entries); i += 2 {
		next := decodeTask(entries[i], entries[i+1])
		if t.lanes[next.key] == nil {
			t.lanes[next.key], touched = new(lane), append(touched, next.key)
		}
		t.lanes[next.key].tasks, t.read = append(t.lanes[next.key].tasks, next), next.at
	}
	t.claimed, t.done, t.more, t.held = true, nil, len(entries)/2 == room, t.held-ended+len(entries)/2
	return touched, nil
}

// report returns the script's keys, its arguments for the finished tasks, and their number.
func (t *term) report() (keys []string, args []any, ended int) {
	replies := map[string]*wire.Writer{}
	var ids []any
	for _, f := range t.done {
		for i, o := range f.outcomes {
			ids = append(ids, string(o.at), o.deadLetter())
			if sender := t.lanes[f.key].tasks[i].sender; o.call != 0 {
				if replies[sender] == nil {
					replies[sender] = new(wire.Writer)
				}
				o.appendTo(replies[sender])
			}
		}
	}
	keys = []string{t.keys.meta(), t.keys.partition(t.partition), t.keys.dead()}
	for sender, reply := range replies {
		keys, args = append(keys, t.keys.replies(sender)), append(args, []byte(*reply))
	}
	return keys, append(args, ids...), len(ids) / 2
}
