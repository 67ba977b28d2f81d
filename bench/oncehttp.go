package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/bsm/redislock"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/idempotency"
	fiberredis "github.com/gofiber/storage/redis/v3"
	"github.com/redis/go-redis/v9"
	"github.com/valyala/fasthttp"

	"github.com/turnlock/turnlock/once/oncehttp"
)

const userHeader = "X-User"

// overHTTP starts a server on loopback, and calls it. The client is fasthttp's for every
// contender, since it leaves the most of the shared CPUs to the server.
func overHTTP(sc *scope, serve func(net.Listener) error, stop func() error) (onceFunc, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() { _ = serve(listener) }()
	client := &fasthttp.HostClient{Addr: listener.Addr().String()}
	sc.onClose(func() error { client.CloseIdleConnections(); return stop() })
	url, body := "http://"+client.Addr+"/pay", []byte(`{"order": 42, "cents": 500}`)
	return func(_ context.Context, key string) ([]byte, bool, error) {
		req, resp := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(req)
		defer fasthttp.ReleaseResponse(resp) // the workload looks only at the body's length
		req.Header.SetMethod(http.MethodPost)
		req.SetRequestURI(url)
		req.Header.Set(oncehttp.KeyHeader, key)
		req.Header.Set(userHeader, "ann")
		req.SetBodyRaw(body)
		err := client.Do(req, resp)
		if err == nil && resp.StatusCode() != http.StatusCreated {
			err = fmt.Errorf("status %d: %s", resp.StatusCode(), resp.Body())
		}
		return resp.Body(), len(resp.Header.Peek(oncehttp.ReplayedHeader)) > 0, err
	}, nil
}

func oncehttpOn(url string) onceLibrary {
	return onceLibrary{ours, func(ctx context.Context, sc *scope, result []byte) (onceFunc, error) {
		client, err := openClient(ctx, sc, url)
		if err != nil {
			return nil, err
		}
		guard, err := oncehttp.New(client, func(r *http.Request) string { return r.Header.Get(userHeader) }, oncehttp.Options{Retain: onceRetention})
		if err != nil {
			return nil, err
		}
		mux := http.NewServeMux()
		mux.Handle("POST /pay", guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusCreated)
			_, _ = w.Write(result)
		})))
		server := &http.Server{Handler: mux}
		return overHTTP(sc, server.Serve, server.Close)
	}}
}

// fiberOn is Fiber's middleware on its own server, with keys by user. It doesn't compare payloads.
func fiberOn(url string, pipelining *redis.AutoPipelineOptions) onceLibrary {
	return onceLibrary{withPipelining("fiber", pipelining), func(_ context.Context, sc *scope, result []byte) (onceFunc, error) {
		client, err := openRedis(sc, url, pipelining)
		if err != nil {
			return nil, err
		}
		app := fiber.New()
		markReplays := func(c fiber.Ctx) error {
			err := c.Next()
			if idempotency.IsFromCache(c) {
				c.Set(oncehttp.ReplayedHeader, "true")
			}
			return err
		}
		app.Post("/pay", markReplays, idempotency.New(idempotency.Config{
			Storage:   fiberredis.NewFromConnection(client),
			Lock:      &fiberLock{locker: redislock.New(client)},
			Lifetime:  onceRetention,
			KeyScope:  func(c fiber.Ctx) string { return c.Get(userHeader) },
			KeyHeader: oncehttp.KeyHeader,
		}), func(c fiber.Ctx) error {
			c.Set("Content-Type", "application/json")
			return c.Status(http.StatusCreated).Send(result)
		})
		return overHTTP(sc, func(l net.Listener) error { return app.Listener(l, fiber.ListenConfig{DisableStartupMessage: true}) }, app.Shutdown)
	}}
}

// fiberLock is an idempotency.Locker on Redis. Fiber's own work in one process only.
type fiberLock struct {
	locker *redislock.Client
	held   sync.Map
}

func (l *fiberLock) Lock(key string) error {
	lock, err := l.locker.Obtain(context.Background(), key, leaseTTL, nil)
	if err == nil {
		l.held.Store(key, lock)
	}
	return err
}

func (l *fiberLock) Unlock(key string) error {
	lock, ok := l.held.LoadAndDelete(key)
	if !ok {
		return errNotHeld
	}
	return lock.(*redislock.Lock).Release(context.Background())
}
