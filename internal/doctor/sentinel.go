package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

// sentinelView is what one Sentinel knows of the primary.
type sentinelView struct {
	addr     string
	err      error
	primary  map[string]string
	replicas []map[string]string
	noQuorum error
}

func addrOf(server map[string]string) string { return net.JoinHostPort(server["ip"], server["port"]) }

// surveySentinels returns the servers that the Sentinels know. like has their login and TLS settings.
func surveySentinels(ctx context.Context, r *Report, u *storeurl.URL, like *redis.Options) []redisNode {
	direct := func(addr, user, password string) *redis.Options {
		return &redis.Options{
			Addr: addr, Username: user, Password: password, TLSConfig: like.TLSConfig,
			ContextTimeoutEnabled: true, DisableIdentity: true, DialerRetries: 1, MaxRetries: -1,
		}
	}
	hosts, path := u.Hosts()
	escaped, _, _ := strings.Cut(path, "/")
	name, _ := url.PathUnescape(escaped)
	user, password := u.Take("sentinel_username"), u.Take("sentinel_password")
	views := askEach(ctx, hosts, func(ctx context.Context, host string) (v sentinelView) {
		parts := url.URL{Host: host}
		v.addr = net.JoinHostPort(parts.Hostname(), cmp.Or(parts.Port(), "26379"))
		sentinel := redis.NewSentinelClient(direct(v.addr, user, password))
		defer sentinel.Close()
		if v.primary, v.err = sentinel.Master(ctx, name).Result(); v.err == nil {
			v.replicas, v.noQuorum = sentinel.Replicas(ctx, name).Val(), sentinel.CkQuorum(ctx, name).Err()
		}
		return v
	})

	var primaries, replicas []string
	for _, v := range views {
		if v.judge(r, name) {
			primaries = append(primaries, addrOf(v.primary))
			for _, replica := range v.replicas {
				replicas = append(replicas, addrOf(replica))
			}
		}
	}
	if primaries = distinct(primaries); len(primaries) > 1 {
		r.check("sentinels").found(Unsafe, "the Sentinels name different primaries, whose clients don't exclude each other: "+strings.Join(primaries, ", "),
			"if a failover is under way, check again after it; otherwise name only Sentinels that monitor the same primary")
	}
	if len(hosts) == 1 {
		r.check("sentinels").warn("the URL names one Sentinel, so no client can start while that one is down", "name all the Sentinels in the URL")
	}
	return askEach(ctx, distinct(append(primaries, replicas...)), func(ctx context.Context, addr string) redisNode {
		client := redis.NewClient(direct(addr, like.Username, like.Password))
		defer client.Close()
		return readRedis(ctx, client)
	})
}

func distinct(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// judge reports whether the Sentinel has answered.
func (v *sentinelView) judge(r *Report, name string) bool {
	c := r.check("sentinels", v.addr)
	others, _ := strconv.Atoi(v.primary["num-other-sentinels"])
	switch err := redisroute.Classify(v.err); {
	case errors.Is(err, store.ErrRefused):
		c.found(Unchecked, fmt.Sprintf("the Sentinel won't describe its servers: %v", err),
			"check sentinel_password, and give that login +sentinel|master +sentinel|replicas +sentinel|ckquorum")
		return false
	case err != nil:
		r.silent(v.addr, err)
		return false
	case redis.HasErrorPrefix(v.noQuorum, "NOQUORUM"):
		c.warn("too few Sentinels are in touch to replace the primary", "start the missing Sentinels")
	case others < 2:
		c.warn(fmt.Sprintf("with %s, the loss of one prevents a failover", english.Plural(others+1, "Sentinel", "")), "run at least three, on separate hosts")
	default:
		c.ok("%d Sentinels monitor the primary, with a quorum of %s", others+1, v.primary["quorum"])
	}
	judgeDetection(r.check("failover", v.addr), "down-after-milliseconds", v.primary["down-after-milliseconds"],
		fmt.Sprintf("run SENTINEL SET %s down-after-milliseconds 5000 on every Sentinel", name))
	return true
}
