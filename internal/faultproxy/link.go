package faultproxy

import (
	"bytes"
	"net"
	"sync"
	"time"
)

const (
	readSize     = 64 << 10
	historyLimit = 1 << 20
	chunksQueued = 256
)

// A link is one client's connection and its twin to the server.
type link struct {
	proxy  *Proxy
	client net.Conn

	// Guarded by proxy.mu.
	history    []byte // the first bytes that the client sent
	last       []byte // its latest request
	hungUp     bool   // the client's side is closed
	dumb, deaf bool   // requests, or replies, are being discarded
	onReply    func() // runs when the server next sends
}

// A chunk is data on its way.
type chunk struct {
	data []byte
	due  time.Time
	trap *trap
}

func (l *link) serve() {
	p := l.proxy
	defer p.locked(func() { delete(p.links, l) })
	defer l.client.Close()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()

	requests, replies := make(chan chunk, chunksQueued), make(chan chunk, chunksQueued)
	serverDone := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		read(l.client, requests, l.admitRequest)
		p.locked(func() { l.hungUp = true })
	})
	wg.Go(func() {
		read(server, replies, l.admitReply)
		close(serverDone)
	})
	wg.Go(func() {
		l.deliver(replies, l.client)
		_ = l.client.Close()
	})
	wg.Go(func() {
		select {
		case <-p.closed:
			_ = server.Close() // unblocks a write to a server that has stopped reading
		case <-serverDone:
		}
	})
	if answered := l.deliver(requests, server); answered != nil {
		// A server may abandon a request whose connection closes under it.
		select {
		case <-answered:
		case <-serverDone:
		}
	}
	_ = server.Close()
}

// read queues what admit lets through, until from fails.
func read(from net.Conn, queue chan<- chunk, admit func([]byte) (chunk, bool)) {
	defer close(queue)
	buf := make([]byte, readSize)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if c, ok := admit(bytes.Clone(buf[:n])); ok {
			queue <- c
		}
	}
}

func (l *link) admitRequest(data []byte) (chunk, bool) {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	before := l.last
	l.last = data
	l.history = append(l.history, data[:min(len(data), historyLimit-len(l.history))]...)
	if l.dumb = l.dumb || p.swallow; l.dumb {
		return chunk{}, false
	}
	t := p.spring(before, data)
	if t != nil && t.hold != nil {
		close(t.fired)
	}
	return chunk{data: data, due: time.Now().Add(p.delay), trap: t}, true
}

func (l *link) admitReply(data []byte) (chunk, bool) {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.onReply != nil {
		l.onReply()
		l.onReply = nil
	}
	l.deaf = l.deaf || p.swallow || p.dropReplies
	return chunk{data: data, due: time.Now().Add(p.delay)}, !l.deaf
}

// deliver writes each chunk when it is due. It drains the queue even after a
// write has failed, so that the reader never blocks. If any chunk was trapped,
// it returns a channel that is closed when the last such is answered.
func (l *link) deliver(queue <-chan chunk, to net.Conn) (answered <-chan struct{}) {
	alarm := newAlarm()
	defer alarm.close()
	for c := range queue {
		if c.trap != nil {
			if answered = l.inflict(c.trap); answered == nil {
				_ = to.Close()
			}
		}
		alarm.sleep(time.Until(c.due))
		_, _ = to.Write(c.data)
	}
	return answered
}

// inflict applies a trap just before its request goes to the server. It
// returns a channel that the answer closes, or nil if the proxy closed first.
func (l *link) inflict(t *trap) <-chan struct{} {
	answered := t.fired
	if t.hold != nil {
		answered = t.hold.answered
		select {
		case <-t.hold.released:
		case <-l.proxy.closed:
			return nil
		}
	}
	l.proxy.locked(func() {
		l.deaf = l.deaf || t.hold == nil
		earlier := l.onReply
		l.onReply = func() {
			if earlier != nil {
				earlier()
			}
			if t.hangsUp {
				_ = l.client.Close()
			}
			close(answered)
		}
	})
	return answered
}
