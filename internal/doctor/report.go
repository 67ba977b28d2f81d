package doctor

import (
	"fmt"
	"slices"
)

// Level says how much a finding matters.
type Level string

// The levels, from best to worst.
const (
	// OK needs nothing.
	OK Level = "ok"
	// Unchecked means that the server wouldn't say.
	Unchecked Level = "unchecked"
	// Warning means that a failure of a server could lose or stall locks.
	Warning Level = "warning"
	// Failed means that the store doesn't work.
	Failed Level = "failed"
	// Unsafe means that the store breaks a condition that its locks rely on.
	Unsafe Level = "unsafe"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Fix is set unless the level is OK.
	Fix string `json:"fix,omitempty"`
	// Servers are those that it is about, in a store of several.
	Servers []string `json:"servers,omitempty"`
}

// Report is what [Examine] has found.
type Report struct {
	// Store is the URL without its secrets, or empty if it is wrong.
	Store    string
	Findings []Finding
	// BadURL says that the URL is malformed, or of the wrong kind for its server.
	BadURL bool

	opened bool
}

// Verdict returns the worst level among the findings.
func (r *Report) Verdict() Level {
	for _, level := range []Level{Unsafe, Failed, Warning, Unchecked} {
		if slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Level == level }) {
			return level
		}
	}
	return OK
}

// add says once what several servers have in common, and keeps the findings of a check together.
func (r *Report) add(f Finding) {
	at := len(r.Findings)
	for i := range r.Findings {
		other := &r.Findings[i]
		if other.Check != f.Check {
			continue
		}
		if at = i + 1; other.Level == f.Level && other.Detail == f.Detail && other.Fix == f.Fix {
			other.Servers = append(other.Servers, f.Servers...)
			return
		}
	}
	r.Findings = slices.Insert(r.Findings, at, f)
}

// check adds findings under one heading.
type check struct {
	report  *Report
	name    string
	servers []string
}

func (r *Report) check(name string, servers ...string) check {
	return check{r, name, slices.DeleteFunc(slices.Clone(servers), func(s string) bool { return s == "" })}
}

func (c check) ok(format string, args ...any) { c.found(OK, fmt.Sprintf(format, args...), "") }

func (c check) warn(detail, fix string) { c.found(Warning, detail, fix) }

func (c check) found(level Level, detail, fix string) {
	c.report.add(Finding{Check: c.name, Level: level, Detail: detail, Fix: fix, Servers: slices.Clone(c.servers)})
}
