package once

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/turnlock/turnlock"
)

// A stored record is: format (1 byte), fingerprint (16), kind (1), attempt (4), start in
// Unix seconds (8), length of the owner (2), owner, body. Numbers are little-endian.
const (
	format     = 1
	tagSize    = 1 + len(fingerprint{})
	headerSize = tagSize + 1 + 4 + 8 + 2
)

// MaxResult is the largest result that is stored, in bytes once it is encoded.
const MaxResult = turnlock.MaxValue - 1024

type kind byte

const (
	kindStarted kind = iota // no body
	kindResult              // the body is the result
	kindDropped             // the body says why the result is missing
	kindFailed              // the body is a final error
)

type record struct {
	fingerprint fingerprint
	kind        kind
	attempt     int
	started     time.Time
	owner       string
	body        []byte
}

func (r *record) encode(k kind, body []byte) []byte {
	b := make([]byte, 0, headerSize+len(r.owner)+len(body))
	b = append(append(append(b, format), r.fingerprint[:]...), byte(k))
	b = binary.LittleEndian.AppendUint32(b, uint32(r.attempt))
	b = binary.LittleEndian.AppendUint64(b, uint64(r.started.Unix()))
	b = binary.LittleEndian.AppendUint16(b, uint16(len(r.owner)))
	return append(append(b, r.owner...), body...)
}

var errDamaged = fmt.Errorf("%w: the key's record is damaged, or was not written by package once", turnlock.ErrRefused)

// decodeRecord returns a record whose body shares memory with data.
func decodeRecord(data []byte) (record, error) {
	if len(data) > 0 && data[0] > format {
		return record{}, fmt.Errorf("%w: the key's record has format version %d and this release reads up to %d; upgrade Turnlock",
			turnlock.ErrRefused, data[0], format)
	}
	if len(data) < headerSize || data[0] != format {
		return record{}, errDamaged
	}
	fields := data[tagSize:]
	end := headerSize + int(binary.LittleEndian.Uint16(fields[13:]))
	if end > len(data) || kind(fields[0]) > kindFailed {
		return record{}, errDamaged
	}
	return record{
		fingerprint: fingerprint(data[1:tagSize]),
		kind:        kind(fields[0]),
		attempt:     int(binary.LittleEndian.Uint32(fields[1:])),
		started:     time.Unix(int64(binary.LittleEndian.Uint64(fields[5:])), 0),
		owner:       string(data[headerSize:end]),
		body:        data[end:],
	}, nil
}

func (r *record) state(held bool) State {
	switch {
	case r.kind == kindFailed:
		return Failed
	case r.kind != kindStarted:
		return Done
	case held:
		return Running
	}
	return Abandoned
}
