package serial

import (
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/wire"
)

// A document remembers a sender for far longer than it resends, but no more than so many.
const (
	keepSendersFor = 10 * time.Minute
	keepSenders    = 256
)

// progress is what a document keeps of a queue.
type progress struct {
	last position
	// senders have the last task from each, oldest first. Redis recognizes a batch that is sent
	// again, but not if it has lost its data in between. The copies then get new positions.
	senders []lastTask
	// outcomes are those of the tasks that Redis may still have, so that a worker who takes
	// over can finish them without running them again.
	outcomes []outcome
}

type lastTask struct{ sender, number, millis int64 }

func senderOf(t *task) int64 { return int64(xxhash.Sum64String(t.sender) >> 11) }

// hasSeen reports whether t is a copy of a task that the document has had.
func (p *progress) hasSeen(t *task) bool {
	sender := senderOf(t)
	return t.number > 0 && slices.ContainsFunc(p.senders, func(l lastTask) bool { return l.sender == sender && l.number >= t.number })
}

// pass moves the position on to a task that has ended.
func (p *progress) pass(t *task, o outcome) {
	p.last, p.outcomes = t.at, append(p.outcomes, o)
	if t.number == 0 || o.status == statusCopy {
		return
	}
	last := lastTask{senderOf(t), t.number, t.at.millis()}
	p.senders = append(slices.DeleteFunc(p.senders, func(l lastTask) bool {
		return l.sender == last.sender || last.millis-l.millis > keepSendersFor.Milliseconds()
	}), last)
	p.senders = p.senders[max(len(p.senders)-keepSenders, 0):]
}

// recall returns the outcome of a task that the position has passed.
func (p *progress) recall(t *task) outcome {
	if i := slices.IndexFunc(p.outcomes, func(o outcome) bool { return o.at == t.at }); i >= 0 {
		return p.outcomes[i]
	}
	return t.ended(statusUnknown, passedOver)
}

func (p progress) encode() []byte {
	var w, senders wire.Writer
	for _, l := range p.senders {
		senders.Double(l.sender)
		senders.Double(l.number)
		senders.Double(l.millis)
	}
	w.Uint8(format)
	w.Text(string(p.last))
	w.Text(string(senders))
	for _, o := range p.outcomes {
		o.appendTo(&w)
	}
	return w
}

func decodeProgress(data []byte) (progress, error) {
	if len(data) == 0 {
		return progress{}, nil
	}
	if version := data[0]; version > format {
		return progress{}, fmt.Errorf("%w: its position has format version %d and this release reads up to %d; upgrade Turnlock",
			turnlock.ErrRefused, version, format)
	}
	in := wire.Reader{Rest: string(data[1:])}
	p := progress{last: position(in.Text())}
	senders := wire.Reader{Rest: in.Text()}
	for senders.Rest != "" {
		p.senders = append(p.senders, lastTask{senders.Double(), senders.Double(), senders.Double()})
	}
	if p.outcomes = decodeOutcomes(&in); in.Short || senders.Short {
		return progress{}, fmt.Errorf("%w: its position is damaged", turnlock.ErrInvalid)
	}
	return p, nil
}
