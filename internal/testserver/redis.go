package testserver

import (
	"strconv"
	"strings"
)

// Redis describes one Redis server with extra arguments, such as
// "--requirepass", "secret". Its URL carries no password.
func Redis(args ...string) Spec { return redisLike("redis-server", args) }

// Valkey is like [Redis].
func Valkey(args ...string) Spec { return redisLike("valkey-server", args) }

func redisLike(program string, extra []string) Spec {
	return Spec{
		Name:    strings.Join(append([]string{program}, extra...), " "),
		Program: program,
		Package: program,
		Args: func(s *Server) []string {
			return append([]string{
				"--bind", "127.0.0.1", "--port", strconv.Itoa(s.Port), "--dir", s.Dir,
				// A save point that is never reached: only a clean shutdown saves.
				"--save", "31536000 1",
			}, extra...)
		},
		URL:       func(addr string) string { return "redis://" + addr },
		Listening: "Ready to accept connections",
	}
}
