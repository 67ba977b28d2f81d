package testserver

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// MongoDatabase is the database that a MongoDB server's URL names.
const MongoDatabase = "test"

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

func becomePrimary(ctx context.Context, s *Server) error {
	set := &MongoSet{Members: []*Server{s}, name: "rs"}
	return set.initiate(ctx)
}

// FailInTurn returns a monitor under which the server at url meets each of a client's next
// commands of this name with the next of the faults, which are data of the fail point
// failCommand. The fail point is the whole server's, so the server must be the test's own.
func FailInTurn(tb testing.TB, url, command string, faults ...bson.M) *event.CommandMonitor {
	return &event.CommandMonitor{Started: func(ctx context.Context, e *event.CommandStartedEvent) {
		if e.CommandName != command || len(faults) == 0 {
			return
		}
		data := bson.M{"failCommands": bson.A{command}}
		maps.Copy(data, faults[0])
		faults = faults[1:]
		if _, err := mongoCommand(ctx, url, bson.D{
			{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: bson.M{"times": 1}}, {Key: "data", Value: data},
		}); err != nil {
			tb.Fatal(err)
		}
	}}
}

// mongoCommand runs a command on the admin database at url, over a connection of its own.
func mongoCommand(ctx context.Context, url string, command bson.D) (reply bson.Raw, err error) {
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Disconnect(ctx) }() // the server may be gone by now
	reply, err = client.Database("admin").RunCommand(ctx, command).Raw()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", command[0].Key, err)
	}
	return reply, nil
}
