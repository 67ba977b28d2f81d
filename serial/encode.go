package serial

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/mongodoc"
)

// maxReason is how much of an error's text is kept, in bytes.
const maxReason = 1024

// boxed lets a value of any type be a BSON document.
type boxed[V any] struct {
	V V `bson:"v"`
}

func box[V any](what string, v V, limit int) ([]byte, error) {
	data, err := bson.Marshal(boxed[V]{v})
	switch {
	case err != nil:
		return nil, invalid("encoding the %s: %v", what, err)
	case len(data) > limit:
		return nil, invalid("the %s has %d bytes of BSON; the limit is %d", what, len(data), limit)
	}
	return data, nil
}

func unbox[V any](what string, data []byte) (V, error) {
	var b boxed[V]
	if err := bson.Unmarshal(data, &b); err != nil {
		return b.V, fmt.Errorf("decoding the %s into a %T: %w", what, b.V, err)
	}
	return b.V, nil
}

// position is a task's id in its partition's stream. Positions rise in the order of arrival.
type position string

// after compares two decimal numbers, the time and then the sequence.
func (p position) after(other position) bool {
	time1, seq1, _ := strings.Cut(string(p), "-")
	time2, seq2, _ := strings.Cut(string(other), "-")
	return cmp.Or(len(time1)-len(time2), strings.Compare(time1, time2), len(seq1)-len(seq2), strings.Compare(seq1, seq2)) > 0
}

// millis returns when Redis accepted the task, in Unix milliseconds.
func (p position) millis() int64 {
	text, _, _ := strings.Cut(string(p), "-")
	millis, _ := strconv.ParseInt(text, 10, 64) // Redis made it
	return millis
}

// task is a stream's entry.
type task struct {
	at     position
	number int64 // among its sender's, or zero if it was requeued
	key    mongodoc.Key
	sender string
	call   int64 // zero if nobody waits for it
	data   string

	failures int
	failure  error // the last one
	retryAt  time.Time
}

func (q *Queue[T, R]) encode(id any, value T, call int64) (*submission, error) {
	key, err := q.docs.Key(id)
	if err != nil {
		return nil, err
	}
	if len(key) > turnlock.MaxName {
		return nil, invalid("the id takes %d bytes as text; the limit is %d", len(key), turnlock.MaxName)
	}
	data, err := box("task", value, MaxTask)
	if err != nil {
		return nil, err
	}
	w := make(wire.Writer, 0, 20+len(key)+len(q.sender)+len(data))
	w.Double(0) // its number
	w.Text(string(key))
	w.Text(q.sender)
	w.Double(call)
	return &submission{partition: q.partitionOf(key), data: append(w, data...), done: make(chan error, 1)}, nil
}

// setNumber completes the encoded task.
func (s *submission) setNumber(n int64) {
	start := wire.Writer(s.data[:0])
	start.Double(n)
}

// decodeTask leaves a damaged entry to fail where it is used.
func decodeTask(at, entry string) *task {
	in := wire.Reader{Rest: entry}
	t := &task{at: position(at), number: in.Double(), key: mongodoc.Key(in.Text()), sender: in.Text(), call: in.Double()}
	t.data = in.Rest
	return t
}

// status is how a task ended. The numbers are a part of the format.
type status uint8

const (
	statusApplied  status = 0
	statusRejected status = 1
	statusFailed   status = 2
	statusNotFound status = 3
	statusUnknown  status = 4
	statusCopy     status = 5
)

// outcome is a task's end, as a document and a reply keep it.
type outcome struct {
	at     position
	call   int64
	status status
	data   []byte // the result if someone waits for it, or else the reason
}

func (t *task) ended(s status, reason string) outcome {
	return outcome{t.at, t.call, s, []byte(strings.ToValidUTF8(reason[:min(len(reason), maxReason)], ""))}
}

// deadLetter returns why the task must be kept, or "". A caller who waits is told of a
// missing document, and keeping those too would let wrong ids fill the queue.
func (o outcome) deadLetter() string {
	if o.status == statusApplied || o.status == statusRejected || o.status == statusCopy || o.status == statusNotFound && o.call != 0 {
		return ""
	}
	return cmp.Or(string(o.data), "an error without text")
}

func resultOf[R any](o outcome) (result R, err error) {
	switch o.status {
	case statusApplied:
		if result, err = unbox[R]("result", o.data); err != nil {
			err = unknown(fmt.Errorf("the task was applied, but %w", err))
		}
		return result, err
	case statusRejected:
		return result, Reject(string(o.data))
	case statusFailed:
		return result, fmt.Errorf("serial: %w: %s", ErrFailed, o.data)
	case statusNotFound:
		return result, notFound("document")
	default:
		return result, fmt.Errorf("serial: %w: %s", turnlock.ErrUnknownOutcome, o.data)
	}
}

func (o outcome) appendTo(w *wire.Writer) {
	w.Text(string(o.at))
	w.Double(o.call)
	w.Double(int64(o.status))
	w.Text(string(o.data))
}

func decodeOutcomes(in *wire.Reader) (all []outcome) {
	for in.Rest != "" {
		o := outcome{position(in.Text()), in.Double(), status(in.Double()), []byte(in.Text())}
		if !in.Short {
			all = append(all, o)
		}
	}
	return all
}
