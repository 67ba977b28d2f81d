package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	customers = 150
	// Every third customer also orders a cart and an invoice.
	regulars = customers / 3
	atOnce   = 24
	spent    = 7 // from the gift card, by each customer
)

// crowd is the customers, and what they were told.
type crowd struct {
	servers []string

	mu  sync.Mutex
	won map[string]map[string]bool // who succeeded, by the kind of request
}

func newCrowd() *crowd { return &crowd{won: map[string]map[string]bool{}} }

func (c *crowd) rush(ctx context.Context, giftCards bool) error {
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(atOnce)
	for n := range customers {
		all.Go(func() error { return c.visit(ctx, n, giftCards) })
	}
	return all.Wait()
}

// visit is one impatient customer, who clicks on everything twice.
func (c *crowd) visit(ctx context.Context, n int, giftCards bool) error {
	me := fmt.Sprint("customer", n)
	var clicks errgroup.Group
	click := func(times int, kind, request, body string) {
		for range times {
			clicks.Go(func() error { return c.send(ctx, kind, me, request, body) })
		}
	}
	click(1, "view", "GET /products/console", "")
	click(2, "purchase", "PUT /products/console/purchases/"+me, "")
	click(2, "coupon", "PUT /coupons/LAUNCH/claims/"+me, "")
	click(1, "rating", fmt.Sprint("POST /products/console/ratings/", 1+n%5), "")
	if giftCards {
		click(1, "spend", fmt.Sprint("POST /cards/shared/spend/", spent), "")
	}
	if n%3 != 0 {
		return clicks.Wait()
	}
	click(1, "invoice", "POST /products/console/invoices", "")
	click(2, "cart", "PUT /orders/"+me, `{"kettle": 1, "mug": 2}`)
	if err := clicks.Wait(); err != nil {
		return err
	}
	click(2, "pay", "POST /orders/"+me+"/pay", "")
	if n%2 == 0 {
		click(2, "cancel", "POST /orders/"+me+"/cancel", "")
	}
	return clicks.Wait()
}

// send makes a request of any server. A refusal is no error.
func (c *crowd) send(ctx context.Context, kind, customer, request, body string) error {
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(ctx, method, c.servers[rand.N(len(c.servers))]+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.won[kind] == nil {
			c.won[kind] = map[string]bool{}
		}
		c.won[kind][customer] = true
	case http.StatusConflict, http.StatusNotFound:
	default:
		return fmt.Errorf("%s: %s", request, response.Status)
	}
	return err
}
