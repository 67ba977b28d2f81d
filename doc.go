// Package turnlock gives fair, leased, fenced locks on the database that you
// already run.
//
// Get a [Client] from stores.Open, or from [New] over a store built on your own
// driver. Every lock is a first-come, first-served queue in the store:
//
//   - [Client.Lock], [Client.RLock] and [Client.WithLock] take read/write locks.
//   - [Client.LockAll] takes several without risk of deadlock.
//   - [Client.Semaphore] limits how many run at once.
//   - [Client.Lead] elects a leader.
//
// A grant is a [Lease], renewed in the background. If it can't be renewed, its context
// is cancelled before anyone else can be granted. A process that is paused can't act
// on that, so pass [Lease.Token] to the system that you write to, and have it refuse
// a token lower than one it has seen.
//
// Set [Config.Telemetry] for metrics, spans and logs.
package turnlock
