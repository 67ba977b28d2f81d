package mongostep

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// Durable returns the write concern under which an acknowledged write outlasts a crash or a
// failover of db's servers. That is a journaled majority, except on a standalone server:
// version 8.3 acknowledges a majority there before the journal has it, even with j:true.
func Durable(ctx context.Context, db *mongo.Database) (*writeconcern.WriteConcern, error) {
	hello, err := db.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Raw()
	if err != nil {
		return nil, fmt.Errorf("hello: %w", err)
	}
	// These mark a member of a replica set, a member that has no configuration yet, and a router.
	for _, field := range []string{"setName", "isreplicaset", "msg"} {
		if !hello.Lookup(field).IsZero() {
			return &writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: new(true)}, nil
		}
	}
	return &writeconcern.WriteConcern{W: 1, Journal: new(true)}, nil
}
