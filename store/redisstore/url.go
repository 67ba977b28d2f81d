package redisstore

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/turnlock/turnlock/internal/storeurl"
)

// target is a URL without the parts that go-redis doesn't read.
type target struct {
	*storeurl.URL
	login string // with its @
	hosts []string
	path  string
	tls   *tls.Config
}

// Connect returns the client and the options that [Open] would pass to [New] for a URL. It
// sends nothing yet. The caller must close the client.
//
// The client leaves deadlines and resending to the Turnlock client. It has one pool for each
// server, since a second would recover from an outage at another time.
func Connect(text string) (redis.UniversalClient, Options, error) {
	u, err := storeurl.ParseServer(text)
	if err != nil {
		return nil, Options{}, err
	}
	scheme, topology, _ := strings.Cut(strings.Replace(u.Scheme, "valkey", "redis", 1), "+")
	hosts, path := u.Hosts()
	u.Scheme = scheme
	t := &target{URL: u, login: u.Login(), hosts: hosts, path: path}

	opts, err := t.takeOptions()
	if err == nil && scheme == "rediss" {
		err = t.takeTLS()
	}
	if err != nil {
		return nil, opts, err
	}
	connect, ok := map[string]func() (redis.UniversalClient, error){"": t.single, "sentinel": t.sentinel, "cluster": t.cluster}[topology]
	if !ok {
		return nil, opts, storeurl.Invalidf("only +sentinel or +cluster may follow redis in the URL's scheme")
	}
	client, err := connect()
	return client, opts, err
}

func (t *target) takeOptions() (Options, error) {
	assume, assumeErr := t.TakeBool("assume_no_eviction", false)
	wait, waitErr := t.TakeBool("replica_wait", true)
	least, err := strconv.Atoi(cmp.Or(t.Take("min_replicas"), "0"))
	if err != nil {
		err = storeurl.Invalidf("min_replicas must be a whole number")
	}
	return Options{Prefix: t.Take("prefix"), AssumeNoEviction: assume, MinReplicas: least, NoReplicaWait: !wait}, cmp.Or(assumeErr, waitErr, err)
}

// takeTLS reads the settings for all servers. Without a name, each is checked against its own address.
func (t *target) takeTLS() (err error) {
	t.tls = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.Take("tls_server_name")}
	if t.tls.InsecureSkipVerify, err = t.TakeBool("skip_verify", false); err != nil {
		return err
	}
	if path := t.Take("tls_ca_file"); path != "" {
		if t.tls.RootCAs, err = storeurl.Authorities("tls_ca_file", path); err != nil {
			return err
		}
	}
	if cert, key := t.Take("tls_cert_file"), t.Take("tls_key_file"); cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return storeurl.Invalidf("tls_cert_file and tls_key_file: %v", err)
		}
		t.tls.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// driverURL names only the first host, as go-redis wants it.
func (t *target) driverURL(path string) string {
	t.Rest = "//" + t.login + t.hosts[0] + "/" + path
	return t.String()
}

func (t *target) addrs(defaultPort string) (addrs []string) {
	for _, host := range t.hosts {
		u := url.URL{Host: host}
		addrs = append(addrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)))
	}
	return addrs
}

func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

func (t *target) single() (redis.UniversalClient, error) {
	if len(t.hosts) > 1 {
		return nil, storeurl.Invalidf("the URL has several hosts; start it with redis+sentinel://, redis+cluster:// or redlock://")
	}
	o, err := redis.ParseURL(t.driverURL(t.path))
	if err != nil {
		return nil, t.Invalid(err)
	}
	o.TLSConfig, o.MaintNotificationsConfig = t.tls, noMaintenance()
	o.ContextTimeoutEnabled, o.DisableIdentity, o.DialerRetries, o.PipelinePoolSize = true, true, 1, -1
	o.MaxRetries = cmp.Or(o.MaxRetries, -1)
	return redis.NewClient(o), nil
}

func (t *target) sentinel() (redis.UniversalClient, error) {
	for _, param := range []string{"username", "password", "master_name", "replica_only", "route_by_latency", "route_randomly"} {
		if t.Take(param) != "" {
			return nil, storeurl.Invalidf("the URL parameter %q doesn't apply; write redis+sentinel://USER:PASSWORD@SENTINELS/NAME", param)
		}
	}
	escaped, db, _ := strings.Cut(t.path, "/")
	name, err := url.PathUnescape(escaped)
	if name == "" || err != nil {
		return nil, storeurl.Invalidf("the URL needs the name under which the Sentinels monitor the primary, as in redis+sentinel://HOSTS/mymaster")
	}
	user, password := t.Take("sentinel_username"), t.Take("sentinel_password")
	o, err := redis.ParseFailoverURL(t.driverURL(db))
	if err != nil {
		return nil, t.Invalid(err)
	}
	// go-redis takes the URL's login for the Sentinels'.
	o.Username, o.Password, o.SentinelUsername, o.SentinelPassword = o.SentinelUsername, o.SentinelPassword, user, password
	o.MasterName, o.SentinelAddrs, o.TLSConfig = name, append(t.addrs("26379"), o.SentinelAddrs[1:]...), t.tls
	o.ContextTimeoutEnabled, o.DisableIdentity, o.DialerRetries, o.PipelinePoolSize = true, true, 1, -1
	o.MaxRetries = cmp.Or(o.MaxRetries, -1)
	// go-redis gives up on a hung Sentinel only if a read times out before the dial that it is
	// a part of. By default both take 5 seconds, and it would ask that Sentinel for ever.
	timeout := cmp.Or(o.ReadTimeout, 5*time.Second)
	o.ReadTimeout = cmp.Or(o.DialTimeout, 5*time.Second) / 5
	return redis.NewFailoverClient(o).WithTimeout(max(timeout, 0)), nil
}

func (t *target) cluster() (redis.UniversalClient, error) {
	if t.path != "" && t.path != "0" {
		return nil, storeurl.Invalidf("a Cluster has only database 0; keep applications apart with the parameter prefix")
	}
	o, err := redis.ParseClusterURL(t.driverURL(""))
	if err != nil {
		return nil, t.Invalid(err)
	}
	o.Addrs, o.TLSConfig, o.MaintNotificationsConfig = append(t.addrs("6379"), o.Addrs[1:]...), t.tls, noMaintenance()
	o.ContextTimeoutEnabled, o.DisableIdentity, o.DialerRetries, o.PipelinePoolSize = true, true, 1, -1
	return redis.NewClusterClient(o), nil
}
