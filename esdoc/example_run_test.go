package esdoc_test

import (
	"context"
	"log"
	"testing"

	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/exampletest"
)

// products stands for esdoc.New(client.Perform, "products", esdoc.Config{}).
var products *esdoc.Index

// stocked creates a product that costs 2500, of which one is left.
func stocked(id string) {
	_, err := esdoc.Create(context.Background(), products, id, Product{Price: 2500, Stock: 1})
	must(err)
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func TestExamplesPrintWhatTheySay(t *testing.T) {
	products = fixtureOn(t, estest.Shared(t), "").Index
	exampletest.Run(t, ExampleUpdate, ExampleReplace, ExampleIndex_Take, ExampleApply, ExamplePutIfNewer, ExampleFenced)
}
