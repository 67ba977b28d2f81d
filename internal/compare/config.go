package compare

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/turnlock/turnlock"
)

// The limits of a [Config].
const (
	MaxClients  = 256
	MaxCallers  = 4096 // clients times goroutines
	MaxItems    = 10_000
	MinDuration = 10 * time.Millisecond
	MaxDuration = 10 * time.Minute
)

// Config describes a comparison. Its errors name the flags of the command.
type Config struct {
	// Store is the URL of the database that holds the stock.
	Store string
	// Redis is the URL of a Redis for the queue and the Redis lock, or empty.
	Redis string
	// Clients stand for processes: each has its own connections and shares no write with another.
	Clients int
	// Goroutines is the number of callers in each client.
	Goroutines int
	// Items is the number of documents over which the callers spread.
	Items int
	// Duration is how long each strategy is timed.
	Duration time.Duration
	// Only names the strategies to run. Empty means all that the store offers.
	Only []string
	// Progress, if set, hears of each step and a few times a second within it, one call at a time.
	Progress func(Progress)
}

func (c Config) callers() int { return c.Clients * c.Goroutines }

func (c Config) check() error {
	switch {
	case c.Clients < 1 || c.Clients > MaxClients:
		return invalid("--clients is %d; give 1 to %d", c.Clients, MaxClients)
	case c.Goroutines < 1 || c.Goroutines > MaxCallers/c.Clients:
		return invalid("--goroutines is %d; with %s, give 1 to %d", c.Goroutines, english.Plural(c.Clients, "client", ""), MaxCallers/c.Clients)
	case c.Items < 1 || c.Items > MaxItems:
		return invalid("--items is %d; give 1 to %d", c.Items, MaxItems)
	case c.Duration < MinDuration || c.Duration > MaxDuration:
		return invalid("--duration is %s; give %s to %.0fm", c.Duration, MinDuration, MaxDuration.Minutes())
	}
	return nil
}

// choose returns the offered strategies that only names, in their own order.
func choose(offered []strategy, only []string) ([]strategy, error) {
	var names, wanted []string
	for _, s := range offered {
		names = append(names, s.name)
	}
	for _, typed := range only {
		name := strings.Join(strings.Fields(strings.ToLower(strings.ReplaceAll(typed, "_", " "))), "-")
		matches := slices.DeleteFunc(slices.Clone(offered), func(s strategy) bool { return !strings.HasPrefix(s.name, name) })
		switch {
		case name == "":
			continue
		case len(matches) != 1:
			return nil, invalid("--only has %.40q; this store offers %s", typed, strings.Join(names, ", "))
		case matches[0].lacks != "":
			return nil, invalid("--only has %s, which %s", matches[0].name, matches[0].lacks)
		}
		wanted = append(wanted, matches[0].name)
	}
	return slices.DeleteFunc(offered, func(s strategy) bool { return len(wanted) > 0 && !slices.Contains(wanted, s.name) }), nil
}

// usageError is a mistake in a [Config]. It matches [turnlock.ErrInvalid].
type usageError string

func (e usageError) Error() string { return string(e) }
func (usageError) Unwrap() error   { return turnlock.ErrInvalid }

func invalid(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }
