package observe

// Instrument is a type of metric.
type Instrument uint8

// The instruments. A Level goes up and down, and a Gauge is polled.
const (
	Counter Instrument = iota
	Level
	Gauge
	Histogram
)

// Metric describes a metric.
type Metric struct {
	Instrument       Instrument
	Name, Unit, Help string
	Buckets          []float64
}

// Metrics lists them all. A test holds docs/telemetry.md to it.
var Metrics []*Metric

func metric(i Instrument, name, unit, help string, buckets ...float64) *Metric {
	m := &Metric{i, "turnlock." + name, unit, help, buckets}
	Metrics = append(Metrics, m)
	return m
}

var (
	// calls reach from a round trip on loopback to the default timeouts.
	calls = []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}
	// turns reach from a hand-over inside the process to a job of an hour.
	turns = []float64{.00001, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600}
	// lags start at the millisecond that Redis counts in.
	lags = turns[4:]
	// sizes end at the largest batch.
	sizes = []float64{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}
)

// The metrics other than the durations of a [Kind].
var (
	LockWaiting     = metric(Level, "lock.waiting", "{call}", "Calls that are waiting for a lock.")
	LockHeld        = metric(Level, "lock.held", "{lease}", "Leases that are held.")
	LockLost        = metric(Counter, "lock.lost", "{lease}", "Leases that ended before they were released.")
	RenewalFailures = metric(Counter, "lock.renewal.failures", "{renewal}", "Renewals that failed or had no answer.")

	StoreDuration = metric(Histogram, "store.duration", "s", "Round trips to the lock store.", calls...)
	StoreBatch    = metric(Histogram, "store.batch.size", "{key}", "Keys in one call to the lock store.", sizes...)
	StoreRetries  = metric(Counter, "store.retries", "{key}", "Keys that were sent again after a failed write.")

	HTTPRequests = metric(Counter, "once.http.requests", "{request}", "Requests that the idempotency middleware guards.")

	DocumentWrites  = metric(Counter, "document.writes", "{write}", "Conditional writes of documents.")
	DocumentBatch   = metric(Histogram, "document.batch.size", "{call}", "Calls that shared one write.", sizes...)
	DocumentRetries = metric(Counter, "document.retries", "{attempt}", "Attempts on a document after the first.")

	Rollbacks = metric(Counter, "transaction.rollbacks", "{attempt}", "Attempts at a transaction that were rolled back.")
	TxRetries = metric(Counter, "transaction.retries", "{attempt}", "Attempts at a transaction after the first.")

	QueueLag     = metric(Histogram, "queue.lag", "s", "Time from a task's acceptance to its end.", lags...)
	QueueBatch   = metric(Histogram, "queue.batch.size", "{task}", "Tasks in one write.", sizes...)
	QueueRetries = metric(Counter, "queue.retries", "{attempt}", "Workers' attempts that have to be made again.")
	QueuePending = metric(Gauge, "queue.pending", "{task}", "Tasks that are waiting or being applied.")
	QueueDead    = metric(Gauge, "queue.dead", "{task}", "Dead letters.")
	QueueOldest  = metric(Gauge, "queue.oldest", "s", "Age of the oldest pending task.")

	Dropped = metric(Counter, "telemetry.dropped", "{report}", "Reports dropped because their receiver was too slow.")
)

// Kind is a kind of [Call].
type Kind struct {
	span, subject string
	duration      *Metric
	// leased spans are ended in the background: at that moment a lease has just been granted,
	// and must reach its caller while it is trusted, or other leases' reports are waiting.
	leased bool
	root   bool
}

func kind(name, help string, buckets []float64, k Kind) *Kind {
	k.span, k.duration = "turnlock."+name, metric(Histogram, name+".duration", "s", help, buckets...)
	return &k
}

// The kinds.
var (
	Wait        = kind("lock.wait", "Waits for a lock.", turns, Kind{subject: "turnlock.name", leased: true})
	Hold        = kind("lock.hold", "Time from a grant to the lease's end.", turns, Kind{subject: "turnlock.name", leased: true})
	Once        = kind("once", "Calls with an idempotency key.", turns[1:], Kind{subject: "turnlock.name"})
	Document    = kind("document", "Calls on documents, with their retries.", calls, Kind{subject: "turnlock.id"})
	Transaction = kind("transaction", "Transactions, with their retries.", calls, Kind{})
	Submit      = kind("queue.call", "Calls that add a task to a queue.", turns[1:], Kind{subject: "turnlock.id"})
	Apply       = kind("queue.apply", "Workers' attempts at a batch of one document's tasks.", calls, Kind{subject: "turnlock.id", root: true})
)

// Outcome is how something ended.
type Outcome string

// The outcomes in the ordinary run of things.
const (
	OK         Outcome = "ok"
	Replayed   Outcome = "replayed"
	Declined   Outcome = "declined"
	Conflict   Outcome = "conflict"
	Missed     Outcome = "missed"
	Busy       Outcome = "busy"
	Settled    Outcome = "settled"
	InProgress Outcome = "in_progress"
	Mismatch   Outcome = "mismatch"
	NotFound   Outcome = "not_found"
	Canceled   Outcome = "canceled"
)

// The outcomes that mark a span as failed.
const (
	Timeout     Outcome = "timeout"
	Full        Outcome = "full"
	Lost        Outcome = "lost"
	Expired     Outcome = "expired"
	Vanished    Outcome = "vanished"
	Revoked     Outcome = "revoked"
	MaxHold     Outcome = "max_hold"
	Closed      Outcome = "closed"
	Unavailable Outcome = "unavailable"
	Unknown     Outcome = "unknown"
	Refused     Outcome = "refused"
	Invalid     Outcome = "invalid"
	Failed      Outcome = "failed"
	Panic       Outcome = "panic"
)

// Fault reports whether the outcome marks a span as failed.
func (o Outcome) Fault() bool {
	switch o {
	case OK, Replayed, Declined, Conflict, Missed, Busy, Settled, InProgress, Mismatch, NotFound, Canceled:
		return false
	default:
		return true
	}
}
