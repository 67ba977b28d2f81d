package faultproxy_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// conn speaks Redis's inline protocol, one line each way.
type conn struct {
	net.Conn
	tb      testing.TB
	replies *bufio.Reader
}

func dial(tb testing.TB, addr string) *conn {
	c, err := net.Dial("tcp", addr)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = c.Close() })
	require.NoError(tb, c.SetDeadline(time.Now().Add(time.Minute)))
	return &conn{Conn: c, tb: tb, replies: bufio.NewReader(c)}
}

func (c *conn) send(command string) {
	_, err := fmt.Fprintf(c, "%s\r\n", command)
	require.NoError(c.tb, err)
}

func (c *conn) receive() string {
	line, _, err := c.replies.ReadLine()
	require.NoError(c.tb, err)
	return string(line)
}

func (c *conn) do(command string) string {
	c.send(command)
	return c.receive()
}

func (c *conn) requireClosedWithoutReply() {
	_, err := c.replies.ReadByte()
	require.Error(c.tb, err)
	require.NotErrorIs(c.tb, err, os.ErrDeadlineExceeded)
}

// setUp returns a proxy to an empty server, a connection through it and one round it.
func setUp(tb testing.TB) (p *faultproxy.Proxy, proxied, direct *conn) {
	s := testserver.Start(tb, testserver.Redis())
	p = faultproxy.Start(tb, s.Addr)
	proxied = dial(tb, p.Addr)
	require.Equal(tb, "+PONG", proxied.do("PING"))
	return p, proxied, dial(tb, s.Addr)
}

func TestDelayKeepsOrder(t *testing.T) {
	const delay = 20 * time.Millisecond
	p, c, _ := setUp(t)
	p.SetDelay(delay)
	start := time.Now()
	sent := p.NextRequest("INCR")
	c.send("INCR n")
	<-sent
	p.SetDelay(0)
	c.send("INCRBY n 10")
	require.Equal(t, ":1", c.receive())
	require.GreaterOrEqual(t, time.Since(start), delay)
	require.Equal(t, ":11", c.receive())
}

func TestCutRefusesUntilHealed(t *testing.T) {
	p, c, _ := setUp(t)
	p.Cut()
	c.requireClosedWithoutReply()
	_, err := net.Dial("tcp", p.Addr)
	require.Error(t, err)
	require.NoError(t, p.Heal())
	require.Equal(t, "+PONG", dial(t, p.Addr).do("PING"))
}

func TestSwallowLosesRequests(t *testing.T) {
	p, c, direct := setUp(t)
	p.Swallow()
	c.send("INCR n")
	require.Eventually(t, func() bool { return p.Conns("INCR") == 1 }, time.Minute, time.Millisecond)
	require.NoError(t, p.Heal())
	c.requireClosedWithoutReply()
	require.Equal(t, ":0", direct.do("EXISTS n"))
}

func TestDropRepliesAppliesRequests(t *testing.T) {
	p, c, direct := setUp(t)
	p.DropReplies()
	answered := p.HoldNext("INCR")
	answered.Release()
	c.send("INCR n")
	<-answered.Answered
	require.NoError(t, p.Heal())
	c.requireClosedWithoutReply()
	require.Equal(t, ":1", direct.do("EXISTS n"))
}

func TestDropNextReplyHitsOneRequest(t *testing.T) {
	p, c, _ := setUp(t)
	dropped := p.DropNextReply("INCR")
	require.Equal(t, "+PONG", c.do("PING"))
	c.send("INCR n")
	<-dropped
	require.Equal(t, ":2", dial(t, p.Addr).do("INCR n"))
	require.NoError(t, p.Heal())
	c.requireClosedWithoutReply()
}

func TestCloseOnNextReply(t *testing.T) {
	p, c, direct := setUp(t)
	dropped := p.CloseOnNextReply("INCR")
	c.send("INCR n")
	c.requireClosedWithoutReply()
	<-dropped
	require.Equal(t, ":1", direct.do("EXISTS n"))
}

func TestHeldRequestArrivesAfterItsClientLeft(t *testing.T) {
	p, c, direct := setUp(t)
	held := p.HoldNext("INCR")
	c.send("INCR n")
	<-held.Caught
	require.NoError(t, c.Close())
	require.Equal(t, ":1", direct.do("INCR n"))
	held.Release()
	<-held.Answered
	require.Equal(t, ":3", direct.do("INCR n"))
}

func TestCloseDiscardsHeldRequests(t *testing.T) {
	p, c, direct := setUp(t)
	held := p.HoldNext("INCR")
	c.send("INCR n")
	<-held.Caught
	p.Close()
	require.Equal(t, ":0", direct.do("EXISTS n"))
}

func TestConnectionsArePickedByWhatTheySent(t *testing.T) {
	p, bystander, _ := setUp(t)
	c := dial(t, p.Addr)
	require.Equal(t, ":1", c.do("INCR n"))

	require.Equal(t, 1, p.MuteConns("INCR"))
	muted := p.HoldNext("INCR")
	muted.Release()
	c.send("INCR n")
	<-muted.Answered
	require.Equal(t, 1, p.CloseConns("INCR"))

	c.requireClosedWithoutReply()
	require.Equal(t, ":3", bystander.do("INCR n"))
}

// BenchmarkRoundTrip shows how close the added delay comes to the one asked for.
func BenchmarkRoundTrip(b *testing.B) {
	for _, roundTrip := range []time.Duration{0, time.Millisecond} {
		b.Run(roundTrip.String(), func(b *testing.B) {
			p, c, _ := setUp(b)
			p.SetDelay(roundTrip / 2)
			for b.Loop() {
				c.do("PING")
			}
		})
	}
}
