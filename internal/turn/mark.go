package turn

import (
	"bytes"
	"slices"
	"sort"
	"time"

	"github.com/turnlock/turnlock/store"
)

// What differs on a key that takes a value.

const (
	// lateMark is how long after a failed call its join is still looked out for. A kernel
	// goes on sending for about that long after a connection was closed.
	lateMark = time.Minute
	// maxDisowned bounds what a long outage costs a client. Those that come first are kept:
	// the calls that reached the store are the ones that left as the outage began.
	maxDisowned = 1000
)

// screen records that no waiting claim up to serial is settled by an unfinished value that
// starts with tag. Without it, each turn of n duplicates would look at all the others.
type screen struct {
	serial uint64
	tag    []byte
}

// settleClaims ends the waits that the key's value has made pointless. A claim that
// arrived after the last Apply left must not be answered from an older state.
func (k *Key) settleClaims(now Time) {
	v := k.snap.Value
	if v == nil || !k.current() {
		return
	}
	var screened screen
	if k.screened != nil && !v.Done && bytes.HasPrefix(v.Data, k.screened.tag) {
		screened = *k.screened
	}
	var s *store.Snapshot
	look := func(c *Claim) {
		switch {
		case c.Mark == nil || !c.waiting() || !k.informed(c):
		case c.Mark.settledBy(v):
			if s == nil {
				s = new(k.snap)
			}
			k.endWait(c, Outcome{Reason: Settled, Snapshot: s}, now)
		case c.Mark.Tag > len(screened.tag):
			screened.tag = c.Mark.Data[:c.Mark.Tag]
		}
	}
	for _, e := range k.entries {
		if e.wanted() {
			look(e.members[0]) // a claim with a mark shares no entry
		}
	}
	from := sort.Search(len(k.queue), func(i int) bool { return k.queue[i].serial > screened.serial })
	for _, c := range k.queue[from:] {
		look(c)
	}
	if k.screened = nil; k.queued > 0 {
		k.screened = &screen{k.covers, screened.tag}
	}
}

func (m *Mark) settledBy(v *store.Value) bool {
	return v.Done || !bytes.HasPrefix(v.Data, m.Data[:m.Tag])
}

// Disown removes the mark of a lost claim under which nothing took effect.
func (k *Key) Disown(id string, spec Spec, now Time) {
	k.entries = append(k.entries, &entry{id: id, spec: spec, forget: true, expires: now + spec.TTL, lateEnd: now + lateMark})
	k.sendBy(now)
}

// disowned is an entry that is over, under which nothing took effect, and whose mark may
// be in the store or may yet get there. Left alone, that would pass for a crash. Only its
// own client can tell the two apart, so each of its changes to the key takes the mark back.
type disowned struct {
	id      string
	lateEnd Time // by then no copy of its join is under way
	markEnd Time // by then its mark has expired
}

// remember keeps the id of an entry that is being dropped, if its mark may outlast it.
func (k *Key) remember(e *entry, now Time) {
	m := e.spec.Mark
	if m != nil && e.forget && (now < e.lateEnd || k.failures > 0) && k.env.disowned < maxDisowned {
		k.disowned = append(k.disowned, disowned{e.id, max(e.lateEnd, now), now + e.spec.TTL + m.Retain})
		k.env.disowned++
	}
}

// pruneDisowned drops the ids that are of no more use, and returns when to look again.
func (k *Key) pruneDisowned(now Time) (wake Time) {
	wake = Never
	k.env.disowned -= len(k.disowned)
	k.disowned = slices.DeleteFunc(k.disowned, func(d disowned) bool {
		end := d.lateEnd
		if k.failures > 0 {
			end = d.markEnd
		} else if k.snap.Finished() {
			return true // the store now turns its join away
		}
		if now < end {
			wake = min(wake, end)
		}
		return now >= end
	})
	k.env.disowned += len(k.disowned)
	return wake
}

// doubtDisowned takes the news of a failed call. What an outage holds up arrives after it.
func (k *Key) doubtDisowned(refused bool, now Time) {
	for i := range k.disowned {
		d := &k.disowned[i]
		if d.lateEnd = now + lateMark; refused {
			d.lateEnd, d.markEnd = now, now
		}
	}
}

func (k *Key) takeBackMarks(c *store.Change) {
	for _, d := range k.disowned {
		c.Forget, c.Leave = append(c.Forget, d.id), append(c.Leave, d.id)
	}
}

func (k *Key) showsDisownedMark() bool {
	v := k.snap.Value
	return v != nil && slices.ContainsFunc(k.disowned, func(d disowned) bool { return d.id == v.Writer })
}
