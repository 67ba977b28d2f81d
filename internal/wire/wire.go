// Package wire is the binary form of a record, as Redis and SQLite store it.
// docs/formats.md has the layout. Times and tickets are doubles, which Lua reads
// fastest and which are exact below 2^53.
package wire

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/turnlock/turnlock/store"
)

// Writer appends little-endian fields. Callers keep them in range.
type Writer []byte

// Uint8 appends one byte.
func (w *Writer) Uint8(n int) { *w = append(*w, byte(n)) }

// Uint16 appends two bytes.
func (w *Writer) Uint16(n int) { *w = binary.LittleEndian.AppendUint16(*w, uint16(n)) }

// Uint32 appends four bytes.
func (w *Writer) Uint32(n int64) { *w = binary.LittleEndian.AppendUint32(*w, uint32(n)) }

// Double appends n as a float64.
func (w *Writer) Double(n int64) {
	*w = binary.LittleEndian.AppendUint64(*w, math.Float64bits(float64(n)))
}

// Bool appends one byte.
func (w *Writer) Bool(b bool) {
	if b {
		w.Uint8(1)
	} else {
		w.Uint8(0)
	}
}

// Text appends a string after its length in two bytes.
func (w *Writer) Text(s string) {
	w.Uint16(len(s))
	*w = append(*w, s...)
}

// Data appends bytes after their length in four bytes.
func (w *Writer) Data(b []byte) {
	w.Uint32(int64(len(b)))
	*w = append(*w, b...)
}

// entrySize is the size of an entry without its id and owner.
const entrySize = 3*8 + 2 + 4 + 4 + 2 + 4 + 1 + 2

// EntryBody appends the part of an entry that follows its times.
func (w *Writer) EntryBody(e *store.Entry) {
	w.Uint16(entrySize + len(e.ID) + len(e.Owner))
	w.Uint32(e.Weight)
	w.Uint32(e.Capacity)
	w.Text(e.ID)
	w.Uint32(int64(e.Seats))
	w.Bool(e.Frozen)
	w.Text(e.Owner)
}

// ValueBody appends the part of a value that follows its expiry.
func (w *Writer) ValueBody(v *store.Value) {
	w.Bool(v.Done)
	w.Text(v.Writer)
	w.Data(v.Data)
}

// Encode returns the binary form of r.
func Encode(r store.Record) []byte {
	soonest, size := int64(1<<53), 0
	for i := range r.Entries {
		e := &r.Entries[i]
		soonest, size = min(soonest, e.Expires), size+entrySize+len(e.ID)+len(e.Owner)
	}
	w := make(Writer, 0, 32+size)
	w.Uint8(store.Format)
	w.Double(r.Revision)
	w.Double(soonest)
	w.Uint16(len(r.Entries))
	w.Uint32(int64(size))
	for i := range r.Entries {
		e := &r.Entries[i]
		w.Double(e.Expires)
		w.Double(e.Ticket)
		w.Double(e.Since)
		w.EntryBody(e)
	}
	if v := r.Value; v != nil {
		w.Double(v.Expires)
		w.ValueBody(v)
	}
	return w
}

// Decode reads a record. The empty string is the empty record. The record's strings
// share memory with s.
func Decode(s string) (store.Record, error) {
	if s == "" {
		return store.Record{}, nil
	}
	in := Reader{Rest: s}
	if version := in.uint8(); version > store.Format {
		return store.Record{}, store.NewerFormat(version)
	}
	r := store.Record{Revision: in.Double()}
	in.Double() // the soonest expiry
	n := in.uint16()
	in.uint32() // the entries' size
	if n*entrySize > len(in.Rest) {
		in.Short = true
	} else if n > 0 {
		r.Entries = make([]store.Entry, n)
	}
	for i := range r.Entries {
		e := &r.Entries[i]
		e.Expires, e.Ticket, e.Since = in.Double(), in.Double(), in.Double()
		in.uint16() // its size
		e.Weight, e.Capacity, e.ID = int64(in.uint32()), int64(in.uint32()), in.Text()
		e.Seats, e.Frozen, e.Owner = in.uint32(), in.uint8() != 0, in.Text()
	}
	if in.Rest != "" {
		r.Value = &store.Value{Expires: in.Double(), Done: in.uint8() != 0, Writer: in.Text(), Data: []byte(in.take(int(in.uint32())))}
	}
	if in.Short || in.Rest != "" {
		return store.Record{}, fmt.Errorf("%w: a record is damaged", store.ErrRefused)
	}
	return r, nil
}

// Result decodes a record that was read at the store's time now.
func Result(record string, now int64) store.Result {
	r, err := Decode(record)
	return store.Result{Snapshot: store.Snapshot{Record: r, Time: now}, Err: err}
}

// Reader takes fields off the front of a string.
type Reader struct {
	Rest string
	// Short is set by a read past the end, which returns zeros.
	Short bool
}

func (r *Reader) take(n int) (s string) {
	if uint(n) > uint(len(r.Rest)) {
		r.Rest, r.Short = "", true
		return "\x00\x00\x00\x00\x00\x00\x00\x00"
	}
	s, r.Rest = r.Rest[:n], r.Rest[n:]
	return s
}

func (r *Reader) uint8() int     { return int(r.take(1)[0]) }
func (r *Reader) uint16() int    { return int(binary.LittleEndian.Uint16([]byte(r.take(2)))) }
func (r *Reader) uint32() uint32 { return binary.LittleEndian.Uint32([]byte(r.take(4))) }

// Double reads a whole number from a float64.
func (r *Reader) Double() int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(r.take(8)))))
}

// Text reads a string after its length in two bytes.
func (r *Reader) Text() string { return r.take(r.uint16()) }
