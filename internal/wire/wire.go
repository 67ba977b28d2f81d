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
func (w *Writer) Uint8(n int) { *w = append(*w, byte(n)) } //nolint:gosec // see Writer

// Uint16 appends two bytes.
func (w *Writer) Uint16(n int) { *w = binary.LittleEndian.AppendUint16(*w, uint16(n)) } //nolint:gosec // see Writer

// Uint32 appends four bytes.
func (w *Writer) Uint32(n int64) { *w = binary.LittleEndian.AppendUint32(*w, uint32(n)) } //nolint:gosec // see Writer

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
const entrySize = 2 + 8 + 4 + 4 + 2 + 8 + 4 + 1 + 8 + 2

// Encode returns the binary form of r.
func Encode(r store.Record) []byte {
	var w Writer
	w.Uint8(store.Format)
	w.Double(r.Revision)
	w.Uint16(len(r.Entries))
	for _, e := range r.Entries {
		w.Uint16(entrySize + len(e.ID) + len(e.Owner))
		w.Double(e.Expires)
		w.Uint32(e.Weight)
		w.Uint32(e.Capacity)
		w.Text(e.ID)
		w.Double(e.Ticket)
		w.Uint32(int64(e.Seats))
		w.Bool(e.Frozen)
		w.Double(e.Since)
		w.Text(e.Owner)
	}
	if v := r.Value; v != nil {
		w.Double(v.Expires)
		w.Bool(v.Done)
		w.Text(v.Writer)
		w.Data(v.Data)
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
	if version := in.Uint(1); version > store.Format {
		return store.Record{}, store.NewerFormat(int(version))
	}
	r := store.Record{Revision: in.Double()}
	if n := int(in.Uint(2)); n*entrySize > len(in.Rest) {
		in.Short = true
	} else if n > 0 {
		r.Entries = make([]store.Entry, n)
	}
	for i := range r.Entries {
		e := &r.Entries[i]
		in.Uint(2)
		e.Expires, e.Weight, e.Capacity = in.Double(), int64(in.Uint(4)), int64(in.Uint(4))
		e.ID, e.Ticket, e.Seats = in.Text(2), in.Double(), in.Uint(4)
		e.Frozen, e.Since, e.Owner = in.Uint(1) != 0, in.Double(), in.Text(2)
	}
	if in.Rest != "" {
		r.Value = &store.Value{Expires: in.Double(), Done: in.Uint(1) != 0, Writer: in.Text(2), Data: []byte(in.Text(4))}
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
	// Short is set by a read past the end, which returns a zero.
	Short bool
}

func (r *Reader) take(n int) string {
	if n < 0 || n > len(r.Rest) {
		r.Rest, r.Short = "", true
		return ""
	}
	s := r.Rest[:n]
	r.Rest = r.Rest[n:]
	return s
}

// Uint reads an integer of up to four bytes.
func (r *Reader) Uint(size int) uint32 {
	var b [4]byte
	copy(b[:], r.take(size))
	return binary.LittleEndian.Uint32(b[:])
}

// Double reads a whole number from a float64.
func (r *Reader) Double() int64 {
	var b [8]byte
	copy(b[:], r.take(8))
	return int64(math.Float64frombits(binary.LittleEndian.Uint64(b[:])))
}

// Text reads a string after a length of the given size.
func (r *Reader) Text(size int) string { return r.take(int(r.Uint(size))) }
