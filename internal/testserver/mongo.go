package testserver

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// MongoDatabase is the database that a MongoDB server's URL names.
const MongoDatabase = "test"

const codeAlreadyInitialized = 23

// Mongo describes a standalone MongoDB server with extra arguments. In a test
// binary it accepts test commands, such as configureFailPoint.
func Mongo(args ...string) Spec {
	return Spec{
		Name:    strings.Join(append([]string{"mongod"}, args...), " "),
		Program: "mongod",
		Package: "mongodb",
		Args: func(s *Server) []string {
			base := []string{
				"--bind_ip", "127.0.0.1", "--port", strconv.Itoa(s.Port), "--dbpath", s.Dir,
				"--nounixsocket", "--wiredTigerCacheSizeGB", "0.5",
				"--setParameter", "diagnosticDataCollectionEnabled=false",
				"--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0",
			}
			if testing.Testing() {
				base = append(base, "--setParameter", "enableTestCommands=1")
			}
			return append(base, args...)
		},
		// Without directConnection the driver would learn the member's own
		// address and go round any proxy.
		URL: func(addr string) string {
			return "mongodb://" + addr + "/" + MongoDatabase + "?directConnection=true"
		},
		Listening: "Waiting for connections",
	}
}

// MongoReplicaSet is like [Mongo], for the primary of a one-member replica set.
func MongoReplicaSet(args ...string) Spec {
	spec := Mongo(append([]string{"--replSet", "rs"}, args...)...)
	spec.Setup = becomePrimary
	return spec
}

func becomePrimary(ctx context.Context, s *Server) (err error) {
	client, err := mongo.Connect(options.Client().ApplyURI(s.URL))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Disconnect(ctx)) }()
	admin := client.Database("admin")

	config := bson.M{"_id": "rs", "members": bson.A{bson.M{"_id": 0, "host": s.Addr}}}
	err = admin.RunCommand(ctx, bson.M{"replSetInitiate": config}).Err()
	if refusal, ok := errors.AsType[mongo.CommandError](err); err != nil && (!ok || refusal.Code != codeAlreadyInitialized) {
		return fmt.Errorf("initiate the replica set: %w", err)
	}
	for {
		var hello struct {
			Primary bool `bson:"isWritablePrimary"`
		}
		if err := admin.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello); err != nil {
			return fmt.Errorf("await the election: %w", err)
		}
		if hello.Primary {
			return nil
		}
		time.Sleep(pollInterval)
	}
}
