package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// duration is a flag that takes durations as people type them.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which help leaves out
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := parseDuration(text)
	*d = duration(parsed)
	return err
}

// parseDuration reads a number of seconds, or numbers with units in any letter
// case and with any spacing: "0.5", "30S", "1h 30m", "2 days".
func parseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if strings.HasPrefix(rest, "-") {
		return 0, errors.New("a duration can't be negative")
	}
	take := func(belongs func(rune) bool) string {
		after := strings.TrimLeftFunc(rest, belongs)
		taken := rest[:len(rest)-len(after)]
		rest = strings.TrimSpace(after)
		return taken
	}
	total := 0.0
	for first := true; first || rest != ""; first = false {
		number := take(func(r rune) bool { return r == '.' || '0' <= r && r <= '9' })
		name := take(unicode.IsLetter)
		value, err := strconv.ParseFloat(number, 64)
		switch {
		case err != nil || name == "" && rest != "":
			return 0, errors.New("write a duration like 30, 0.5, 30s, 1h30m or 2d")
		case name == "" && !first:
			return 0, fmt.Errorf("%s needs a unit: ms, s, m, h, d or w", number)
		case unit(name) == 0:
			return 0, fmt.Errorf("unknown unit %q: use ms, s, m, h, d or w", name)
		}
		total += value * float64(unit(name))
	}
	if total >= math.MaxInt64 {
		return 0, errors.New("the duration is too long")
	}
	return time.Duration(math.Round(total)), nil
}

func unit(name string) time.Duration {
	switch name {
	case "ms", "msec", "millisecond", "milliseconds":
		return time.Millisecond
	case "", "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour
	}
	return 0
}
