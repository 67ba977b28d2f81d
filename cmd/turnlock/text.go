package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/turnlock/turnlock"
)

// say prints one line on standard error. The flag parser repeats what it
// doesn't understand, which may be a store's URL, so credentials are masked.
func say(format string, args ...any) {
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "turnlock: ", "")
	text = regexp.MustCompile(`://.*@`).ReplaceAllString(text, "://***@")
	text = regexp.MustCompile(`\s*\n\s*`).ReplaceAllString(strings.TrimSpace(text), " ")
	fmt.Fprintln(os.Stderr, "turnlock:", escape(text))
}

// notice is say for what --quiet silences.
func (a *app) notice(format string, args ...any) {
	if !a.quiet {
		say(format, args...)
	}
}

// escape spells out, as Go would, whatever a terminal might act on or hide.
func escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// cell quotes a name or owner if it would not read back as one plain word.
func cell(text string) string {
	if text == "" || !utf8.ValidString(text) || strings.ContainsAny(text, ` "\`) || escape(text) != text {
		return strconv.Quote(text)
	}
	return text
}

// brief rounds a duration for reading.
func brief(d time.Duration) string {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// heldBy describes a lock's holders in a few words.
func heldBy(holders []turnlock.Entry) string {
	if len(holders) == 0 {
		return "held by another process"
	}
	first := holders[0]
	text := "held by " + cell(first.Owner)
	if len(holders) > 1 {
		return fmt.Sprintf("%s and %d more", text, len(holders)-1)
	}
	if first.Released {
		return fmt.Sprintf("%s for its minimum hold, %s more", text, brief(first.TimeLeft))
	}
	return text
}
