package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/turnlock/turnlock"
)

// say prints one line on standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "turnlock:", escape(plain(fmt.Sprintf(format, args...))))
}

// plain makes one line of a message. The flag parser repeats what it doesn't
// understand, which may be a store's URL, so credentials are masked.
func plain(text string) string {
	text = strings.ReplaceAll(text, "turnlock: ", "")
	text = regexp.MustCompile(`://.*@`).ReplaceAllString(text, "://***@")
	text = regexp.MustCompile(`(?i)(password|api_key)=[^&\s"]+`).ReplaceAllString(text, "$1=***")
	return regexp.MustCompile(`\s*\n\s*`).ReplaceAllString(strings.TrimSpace(text), " ")
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func takesEscapes(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

// emit writes a subcommand's result to standard output.
func emit(text string) error {
	if _, err := os.Stdout.WriteString(text); err != nil {
		return &exitError{exitSystem, err}
	}
	return nil
}

// jsonText encodes a value, on one line if indent is empty. It also escapes what
// encoding/json lets through to a terminal: DEL, the C1 controls and direction overrides.
func jsonText(value any, indent string) string {
	var text, safe strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	_ = encoder.Encode(value) // our own types always encode
	safe.Grow(text.Len())
	for _, r := range strings.TrimSpace(text.String()) {
		if r == '\n' || strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, half := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, half)
		}
	}
	return safe.String()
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
