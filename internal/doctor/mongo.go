package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/store/mongostore"
)

const permitMonitor = "run this once with a login that also has the role clusterMonitor"

var mongoKind = kind{
	survey: surveyMongo, reach: reachServer + "; a replica set needs a primary, and its members' own names must resolve here",
	permit: "check the user, the password and authSource, give the user the role readWrite on the database, and use a collection without a validator",
	write:  "bring back a majority of the members that hold data, with journaling on",
}

// mongoHello is what a server tells anyone, without a login.
type mongoHello struct {
	SetName   string    `bson:"setName"`
	Hosts     []string  `bson:"hosts"`
	Passives  []string  `bson:"passives"`
	Arbiters  []string  `bson:"arbiters"`
	Primary   bool      `bson:"isWritablePrimary"`
	Secondary bool      `bson:"secondary"`
	Arbiter   bool      `bson:"arbiterOnly"`
	Msg       string    `bson:"msg"`
	LocalTime time.Time `bson:"localTime"`
}

func mongoAsk[T any](ctx context.Context, client *mongo.Client, command string) (reply T, err error) {
	err = client.Database("admin").RunCommand(ctx, bson.D{{Key: command, Value: 1}}).Decode(&reply)
	return reply, err
}

func surveyMongo(ctx context.Context, r *Report, url string) {
	db, _, err := mongostore.Connect(url)
	if err != nil {
		return // the store has reported it
	}
	client := db.Client()
	defer func() { _ = client.Disconnect(ctx) }()
	build, _ := mongoAsk[struct{ Version string }](ctx, client, "buildInfo")
	r.check("version").version("MongoDB", build.Version, 5, 0)
	hello, err := mongoAsk[mongoHello](ctx, client, "hello")
	if err != nil {
		r.check("replicas").found(Unchecked, fmt.Sprintf("the server has stopped answering: %v", err), "check again")
		return
	}
	if concern, err := mongostep.Durable(ctx, db); err == nil {
		r.check("write concern").ok("locks use w:%v and j:true, whatever the URL's or the server's default is", concern.W)
	}

	given := options.Client().ApplyURI(url)
	switch c := r.check("replicas"); {
	case hello.Msg == "isdbgrid":
		judgeShards(ctx, c, client)
		surveyMembers(ctx, r, given, given.Hosts)
		return
	case hello.SetName == "":
		c.ok("none; locks wait while the server is down")
	default:
		judgeSet(ctx, r, hello, given)
	}
	judgeEngine(ctx, r.check("persistence"), client)
}

// judgeEngine looks for the in-memory engine, which acknowledges j:true without a journal.
func judgeEngine(ctx context.Context, c check, client *mongo.Client) {
	status, err := mongoAsk[struct {
		Engine struct {
			Name       string
			Persistent bool
		} `bson:"storageEngine"`
	}](ctx, client, "serverStatus")
	switch {
	case err != nil:
		c.found(Unchecked, "this login may not see whether the storage engine writes to disk, as the default one does", permitMonitor)
	case status.Engine.Persistent:
		c.ok("%s keeps every acknowledged write on disk", status.Engine.Name)
	default:
		c.warn(fmt.Sprintf("the engine %s keeps nothing on disk, so a restart can lose held locks and stored results", status.Engine.Name),
			"use the storage engine wiredTiger")
	}
}

func judgeSet(ctx context.Context, r *Report, hello mongoHello, given *options.ClientOptions) {
	c, holders := r.check("replicas"), len(hello.Hosts)+len(hello.Passives)
	members := slices.Concat(hello.Hosts, hello.Passives, hello.Arbiters)
	switch {
	case len(members) == 1:
		c.ok("a replica set of one member; locks wait while it is down")
		return
	case holders-1 < len(members)/2+1:
		c.warn(fmt.Sprintf("with %s holding data and %s, a write has no majority once one of the former is down",
			english.Plural(holders, "member", ""), english.Plural(len(hello.Arbiters), "arbiter", "")), "have at least three members that hold data, and no arbiter")
	default:
		c.ok("the replica set %s has %d members that hold data", hello.SetName, holders)
	}
	if given.Direct != nil && *given.Direct {
		c.warn("with directConnection, clients don't follow a failover", "name all members in the URL, with replicaSet="+hello.SetName+" in place of directConnection")
		return // the members' own names may mean nothing here
	}
	surveyMembers(ctx, r, given, members)
}

func judgeShards(ctx context.Context, c check, client *mongo.Client) {
	list, err := mongoAsk[struct {
		Shards []struct {
			ID   string `bson:"_id"`
			Host string
		}
	}](ctx, client, "listShards")
	if err != nil {
		c.found(Unchecked, "this login may not list the shards", permitMonitor)
	}
	for _, shard := range list.Shards {
		c.servers = []string{shard.ID}
		if members := strings.Count(shard.Host, ",") + 1; members < 3 {
			c.warn(fmt.Sprintf("a shard lists %s, so its locks may stop when one is down", english.Plural(members, "member", "")),
				"give each shard three members that hold data")
		} else {
			c.ok("each shard has %d members", members)
		}
	}
}

// surveyMembers asks each member or router for its state and its time, by which leases may come to run.
func surveyMembers(ctx context.Context, r *Report, given *options.ClientOptions, addrs []string) {
	type member struct {
		mongoHello
		clock
		err error
	}
	var clocks []clock
	for i, m := range askEach(ctx, addrs, func(ctx context.Context, addr string) (m member) {
		client, err := mongo.Connect(options.Client().SetHosts([]string{addr}).SetDirect(true).SetTLSConfig(given.TLSConfig))
		if err != nil {
			return member{err: err}
		}
		defer func() { _ = client.Disconnect(ctx) }()
		if _, m.err = mongoAsk[mongoHello](ctx, client, "hello"); m.err != nil { // connecting would blur the time
			return m
		}
		sent := time.Now()
		m.mongoHello, m.err = mongoAsk[mongoHello](ctx, client, "hello")
		m.clock = clockOf(addr, sent, m.LocalTime)
		return m
	}) {
		switch {
		case m.err != nil:
			r.silent(addrs[i], shortMongoError(m.err))
		case m.Primary || m.Secondary:
			clocks = append(clocks, m.clock)
		case !m.Arbiter:
			r.check("servers", addrs[i]).warn("a member is neither primary nor secondary", "let it finish its recovery or initial sync; its log has its state")
		}
	}
	r.compareClocks(clocks)
}

// shortMongoError drops the driver's dump of the topology, but for the cause at its end.
func shortMongoError(err error) error {
	if _, cause, ok := strings.Cut(err.Error(), "Last error: "); ok {
		cause, _, _ = strings.Cut(cause, " }")
		return errors.New(cause)
	}
	return err
}
