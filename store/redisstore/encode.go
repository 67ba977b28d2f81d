package redisstore

import (
	"errors"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// encodeChange packs a change as step.lua reads it.
func encodeChange(w *wire.Writer, c *store.Change) {
	w.Uint16(len(c.Forget))
	w.Bool(c.Put != nil)
	w.Uint16(len(c.Leave))
	w.Uint16(len(c.Updates))
	w.Uint16(len(c.Joins))
	for _, id := range c.Forget {
		w.Text(id)
	}
	if p := c.Put; p != nil {
		w.Text(p.ID)
		w.Double(p.Ticket)
		w.Double(p.TTL.Microseconds())
		w.Bool(p.Done)
		w.Data(p.Data)
	}
	for _, id := range c.Leave {
		w.Text(id)
	}
	for _, u := range c.Updates {
		w.Text(u.ID)
		w.Double(u.Ticket)
		w.Double(u.TTL.Microseconds())
		w.Uint32(u.Weight)
		w.Uint32(int64(u.Seats))
		w.Bool(u.Freeze)
	}
	if len(c.Joins) == 0 {
		return
	}
	joins := make(wire.Writer, 0, 256)
	for i := range c.Joins {
		j := &c.Joins[i]
		joins.Text(j.ID)
		joins.Text(j.Owner)
		joins.Uint8(j.Count)
		joins.Uint32(int64(j.Seats()))
		joins.Uint32(j.Weight)
		joins.Uint32(j.Capacity)
		joins.Double(j.TTL.Microseconds())
		joins.Bool(j.IfFits)
		joins.Bool(j.IfUnfinished)
		joins.Double(j.MarkTTL.Microseconds())
		joins.Data(j.Mark)
	}
	w.Data(joins)
}

func decodeReply(reply string, keys int) ([]store.Result, error) {
	in := wire.Reader{Rest: reply}
	now := in.Double()
	results := make([]store.Result, keys)
	for i := range results {
		results[i] = wire.Result(in.Text(4), now)
	}
	if in.Short {
		return nil, errors.New("the script's reply is cut short")
	}
	return results, nil
}
