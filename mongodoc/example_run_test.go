package mongodoc_test

import (
	"context"
	"crypto/rand"
	"log"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/exampletest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/mongodoc"
)

// db stands for a database of yours, on a replica set.
var db *mongo.Database

// collectionWith stands for mongodoc.New(db.Collection(name), mongodoc.Config{}), on a
// collection with these documents.
func collectionWith(docs ...any) *mongodoc.Collection {
	coll := db.Collection(rand.Text())
	if len(docs) > 0 {
		_, err := coll.InsertMany(context.Background(), docs)
		must(err)
	}
	c, err := mongodoc.New(coll, mongodoc.Config{})
	must(err)
	return c
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func TestExamplesPrintWhatTheySay(t *testing.T) {
	client, err := mongo.Connect(options.Client().ApplyURI(testserver.Shared(t, testserver.MongoReplicaSet()).URL))
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Disconnect(t.Context())) }()
	db = client.Database(rand.Text())
	exampletest.Run(t,
		ExampleCollection_Take, ExampleCollection_Add, ExampleTransition, ExampleCollection_AddToSet, ExampleCollection_Claim,
		ExampleUpdate, ExampleReplace, ExampleCounter, ExampleStock, ExampleFenced,
		ExampleLocks, ExampleTransactor, ExampleReservations, ExampleDraft, ExampleOnce, ExampleInsertOnce)
}
