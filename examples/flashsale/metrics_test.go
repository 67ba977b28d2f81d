package main

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/serial"
)

func TestAScrapeShowsOneCustomersVisit(t *testing.T) {
	ctx := t.Context()
	client, err := mongo.Connect(options.Client().ApplyURI(testserver.Shared(t, testserver.MongoReplicaSet()).URL))
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Disconnect(ctx)) }()
	db := client.Database("scraped")
	d := data{
		products: db.Collection("products"), reservations: db.Collection("reservations"), coupons: db.Collection("coupons"),
		cards: db.Collection("cards"), counters: db.Collection("counters"),
		redis: redis.NewClient(&redis.Options{Addr: testserver.Start(t, testserver.Redis()).Addr}),
	}
	defer d.redis.Close()
	require.NoError(t, stockUp(ctx, d))
	s, err := openShop(ctx, d)
	require.NoError(t, err)
	defer s.locks.Close()
	server := httptest.NewServer(s.routes())
	defer server.Close()

	working, stop := context.WithCancel(ctx)
	var worker sync.WaitGroup
	worker.Go(func() { assert.NoError(t, serial.Work(working, s.spending, charge, serial.WorkOptions{})) })
	c := newCrowd()
	c.servers = []string{server.URL}
	err = c.visit(ctx, 3, true)
	stop()
	worker.Wait()
	require.NoError(t, err)
	require.NoError(t, s.locks.Telemetry().Flush(ctx))

	response, err := server.Client().Get(server.URL + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(response.Body)
	require.NoError(t, err)
	// count adds up a histogram's counts over the series that have all the labels' values.
	count := func(name string, values ...string) (n int) {
		for _, series := range families[name].GetMetric() {
			matches := 0
			for _, label := range series.GetLabel() {
				assert.NotRegexp(t, "console|customer|LAUNCH|shared", label.GetValue())
				if strings.HasPrefix(label.GetName(), "turnlock_") && slices.Contains(values, label.GetValue()) {
					matches++
				}
			}
			if matches == len(values) {
				n += int(series.GetHistogram().GetSampleCount())
			}
		}
		return n
	}

	assert.Equal(t, 1, count("turnlock_document_duration_seconds", "take", "ok"))
	assert.Equal(t, 1, count("turnlock_document_duration_seconds", "take", "replayed"), "the second click")
	assert.Equal(t, 1, count("turnlock_document_duration_seconds", "confirm", "ok"))
	assert.Equal(t, 1, count("turnlock_queue_call_duration_seconds", "do", "ok"))
	for _, name := range []string{"lock_wait_duration_seconds", "lock_hold_duration_seconds", "transaction_duration_seconds", "document_batch_size"} {
		assert.Positive(t, count("turnlock_"+name), name)
	}
	for _, name := range []string{"lock_lost_total", "lock_renewal_failures_total", "document_writes_total", "queue_pending", "queue_oldest_seconds"} {
		assert.Contains(t, families, "turnlock_"+name)
	}
}
