package compare

import (
	"encoding/json"
	"io"
	"time"
)

// Report is the outcome of a comparison. It holds no credentials, and only printable text.
type Report struct {
	// Format is the version of the JSON form.
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	// Store is the URL without its user, password and parameters.
	Store      string  `json:"store"`
	Server     string  `json:"server"`
	Clients    int     `json:"clients"`
	Goroutines int     `json:"goroutines"`
	Items      int     `json:"items"`
	Seconds    float64 `json:"duration_seconds"`
	LastUnits  int     `json:"last_units"`

	Results []Result  `json:"results"`
	Skipped []Skipped `json:"skipped"`
	// Findings are sentences about the figures.
	Findings        []string         `json:"findings"`
	Recommendations []Recommendation `json:"recommendations"`
}

// Result has one strategy's figures.
type Result struct {
	Strategy string `json:"strategy"`
	How      string `json:"how"`
	// Safe says that the strategy is meant never to oversell.
	Safe bool `json:"safe"`

	// These are of the timed round. Sales includes those that were under way at its end.
	PerSecond float64 `json:"sales_per_second"`
	Sales     int64   `json:"sales"`
	P50       float64 `json:"p50_ms"`
	P99       float64 `json:"p99_ms"`
	// Conflicts are the writes that met another, of which ServerConflicts were retried within
	// the server. These and Retries are nil where they can't be seen.
	Conflicts       *int64 `json:"conflicts"`
	ServerConflicts *int64 `json:"server_conflicts"`
	Retries         *int64 `json:"retries"`
	// GaveUp counts the calls that ran out of attempts, and were made again.
	GaveUp int64 `json:"gave_up"`
	// LostUpdates is the confirmed sales less the fall in the database's stock.
	LostUpdates int64 `json:"lost_updates"`

	// These are read from the database after the rush for the last units.
	Orders   int64 `json:"orders"`
	Left     int64 `json:"units_left"`
	Oversold int64 `json:"oversold"`

	reach Reach
}

// Exact reports whether the database agrees with every sale that was confirmed.
func (r Result) Exact() bool {
	return r.LostUpdates == 0 && r.Oversold == 0 && r.Orders+r.Left == LastUnits
}

func (r Result) trusted() bool { return r.Safe && r.Exact() }

// Skipped is a strategy that has no figures.
type Skipped struct {
	Strategy string `json:"strategy"`
	// Reason is the rest of a sentence that starts with the strategy.
	Reason string `json:"reason"`
}

func newReport(cfg Config) *Report {
	return &Report{
		Format: 1, Time: time.Now().Truncate(time.Second), Clients: cfg.Clients, Goroutines: cfg.Goroutines, Items: cfg.Items,
		Seconds: cfg.Duration.Seconds(), LastUnits: LastUnits, Skipped: []Skipped{}, Findings: []string{}, Recommendations: []Recommendation{},
	}
}

// Broken returns the safe strategies whose sales the database disagrees with.
func (r *Report) Broken() (names []string) {
	for _, res := range r.Results {
		if res.Safe && !res.Exact() {
			names = append(names, res.Strategy)
		}
	}
	return names
}

// WriteJSON writes the report for programs.
func (r *Report) WriteJSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(r)
}
