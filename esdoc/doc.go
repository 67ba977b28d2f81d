// Package esdoc updates the documents of an Elasticsearch or OpenSearch index so that no
// change is lost, doubled or reordered.
//
//   - [Get], [Create], [Replace] and [Index.Delete] work at a [Revision].
//   - [Update] reads, calls a function and writes, again after each conflict.
//   - [Index.Take] and [Index.Add] change a number within bounds.
//   - [PutIfNewer], [Index.DeleteIfNewer] and [Apply] take events in any order.
//   - [Fenced] makes a call under a lease from any store.
//
// Concurrent calls on one document share a write. A call that fails changed nothing,
// unless its error matches [turnlock.ErrUnknownOutcome].
//
// The package links in neither vendor's client, and works through both.
package esdoc
