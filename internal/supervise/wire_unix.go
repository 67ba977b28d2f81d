//go:build linux || darwin

package supervise

import (
	"encoding/binary"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A message passes between the supervisor and its watchdog. The watchdog's are
// events, and the supervisor's are the orders below. Both ends are the same
// program, and the encoding is by hand because arguments need not be UTF-8 and
// encoding/gob takes longer to warm up than a short command takes to run.
type message struct {
	kind  byte
	value int64
	words []string // none contains NUL
}

const (
	orderDeadline  byte = iota + 1 // kill the job when sharedNow reaches value
	orderEnv                       // words are the command's environment
	orderStart                     // words are its path and arguments; value is 1 to give it the terminal
	orderSignal                    // send signal value to the command's process group
	orderTerminate                 // send TERM to the whole job
	orderKill                      // kill the whole job
)

const headerSize = 1 + 8 + 4

// send ignores errors: the reader at this end finds out that the peer has died.
func send(w io.Writer, messages ...message) {
	var b []byte
	for _, m := range messages {
		body := strings.Join(m.words, "\x00")
		b = append(b, m.kind)
		b = binary.BigEndian.AppendUint64(b, uint64(m.value))
		b = binary.BigEndian.AppendUint32(b, uint32(len(body)))
		b = append(b, body...)
	}
	_, _ = w.Write(b)
}

func receive(r io.Reader) (message, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return message{}, err
	}
	m := message{kind: header[0], value: int64(binary.BigEndian.Uint64(header[1:]))}
	body := make([]byte, binary.BigEndian.Uint32(header[9:]))
	_, err := io.ReadFull(r, body)
	if len(body) > 0 {
		m.words = strings.Split(string(body), "\x00")
	}
	return m, err
}

// sharedNow reads a clock that all processes share, that is never set, and that
// runs on while the machine sleeps.
func sharedNow() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(sharedClock, &ts) // fails only for an unknown clock
	return time.Duration(ts.Nano())
}

// deadline is absolute, since a duration would grow by any pause before it is
// read. The shared clock is read first, so that a pause here makes it earlier.
func deadline(at time.Time) message {
	now := sharedNow()
	return message{kind: orderDeadline, value: int64(now + time.Until(at))}
}
