// Package mongodoc updates the documents of your own MongoDB collections safely under
// concurrency, through your own client. It needs MongoDB 5.0 or later.
//
// Wrap a collection with [New]. Documents need no preparation, and their _id may be of any
// type. docs/choosing.md says which tool suits which job.
//
// A write is applied, refused or unknown. An error that matches
// [turnlock.ErrUnknownOutcome] says that it may have been applied; any other says that it
// was not. With the context of a transaction, a call is part of that transaction.
package mongodoc
