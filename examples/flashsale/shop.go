package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
)

type product struct {
	Stock int64 `bson:"stock" json:"stock"`
	// Ratings and Stars are the number of reviews and their average.
	Ratings int     `bson:"ratings" json:"ratings"`
	Stars   float64 `bson:"stars"   json:"stars"`
	// Invoices is the last invoice number, for a series that may have no gaps.
	Invoices int `bson:"invoices" json:"-"`
}

type giftCard struct {
	Balance int64 `bson:"balance"`
}

var coupon = mongodoc.Quota{Field: "claims", Total: 100, PerUser: 1}

// shop is one server. Any number of them can run on the same databases.
type shop struct {
	products, coupons *mongodoc.Collection
	carts             *mongodoc.Reservations
	views             *mongodoc.Counter
	locks             *turnlock.Client
	spending          *serial.Queue[int64, int64] // nil without Redis
	metrics           http.Handler
}

func (s *shop) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"PUT /products/{sku}/purchases/{order}": s.buyNow,
		"PUT /coupons/{code}/claims/{user}":     s.claimCoupon,
		"POST /products/{sku}/ratings/{stars}":  s.rate,
		"PUT /orders/{order}":                   s.reserve,
		"POST /orders/{order}/pay":              s.pay,
		"POST /orders/{order}/cancel":           s.cancel,
		"POST /cards/{card}/spend/{amount}":     s.spend,
		"GET /products/{sku}":                   s.view,
		"POST /products/{sku}/invoices":         s.invoice,
	} {
		mux.Handle(pattern, handle)
	}
	mux.Handle("GET /metrics", s.metrics)
	return mux
}

// Strategy 1: guarded updates. The order's id makes a retry safe.
func (s *shop) buyNow(r *http.Request) (any, error) {
	return s.products.Take(r.Context(), r.PathValue("sku"), "stock", 1, mongodoc.OpID(r.PathValue("order")))
}

func (s *shop) claimCoupon(r *http.Request) (any, error) {
	user := r.PathValue("user")
	return s.coupons.Claim(r.Context(), r.PathValue("code"), coupon, user, mongodoc.OpID(user))
}

// Strategy 2: an optimistic update, for a change that no operator expresses.
func (s *shop) rate(r *http.Request) (any, error) {
	stars, err := strconv.Atoi(r.PathValue("stars"))
	if err != nil || stars < 1 || stars > 5 {
		return nil, turnlock.ErrInvalid
	}
	p, _, err := mongodoc.Update(r.Context(), s.products, r.PathValue("sku"), func(p *product) error {
		p.Ratings++
		p.Stars += (float64(stars) - p.Stars) / float64(p.Ratings)
		return nil
	})
	return p, err
}

// Strategy 3: a transaction reserves a whole cart, such as {"kettle": 1, "mug": 2}.
func (s *shop) reserve(r *http.Request) (any, error) {
	var quantities map[string]int64
	if err := json.NewDecoder(r.Body).Decode(&quantities); err != nil {
		return nil, turnlock.ErrInvalid
	}
	var cart []mongodoc.Item
	for sku, n := range quantities {
		cart = append(cart, mongodoc.Item{ID: sku, Quantity: n})
	}
	return s.carts.Reserve(r.Context(), r.PathValue("order"), cart...)
}

func (s *shop) pay(r *http.Request) (any, error) {
	return s.carts.Confirm(r.Context(), r.PathValue("order"))
}

func (s *shop) cancel(r *http.Request) (any, error) {
	return s.carts.Release(r.Context(), r.PathValue("order"))
}

// Strategy 4: a queue. Every server submits to it, and works on it with charge.
func (s *shop) spend(r *http.Request) (any, error) {
	amount, err := strconv.ParseInt(r.PathValue("amount"), 10, 64)
	switch {
	case s.spending == nil:
		return nil, turnlock.ErrNotFound
	case err != nil || amount <= 0:
		return nil, turnlock.ErrInvalid
	}
	return s.spending.Do(r.Context(), r.PathValue("card"), amount)
}

func charge(_ context.Context, card *giftCard, amount int64) (left int64, err error) {
	if card.Balance < amount {
		return 0, serial.Reject("the balance is too low")
	}
	card.Balance -= amount
	return card.Balance, nil
}

// Strategy 5: a counter that every request raises is spread over several documents.
func (s *shop) view(r *http.Request) (any, error) {
	p, _, err := mongodoc.Get[product](r.Context(), s.products, r.PathValue("sku"))
	if err == nil {
		_, err = s.views.Add(r.Context(), 1)
	}
	return p, err
}

// Strategy 6: a lock and fenced writes, for work between a read and a write that must not be
// done twice at once.
func (s *shop) invoice(r *http.Request) (any, error) {
	sku, number := r.PathValue("sku"), 0
	err := s.locks.WithLock(r.Context(), "invoices/"+sku, func(ctx context.Context, lease *turnlock.Lease) error {
		p, _, err := mongodoc.Get[product](ctx, s.products, sku, mongodoc.Fenced(lease))
		if err != nil {
			return err
		}
		number = p.Invoices + 1 // and a real shop would now have the invoice printed
		return s.products.Modify(ctx, sku, bson.M{"$set": bson.M{"invoices": number}}, mongodoc.Fenced(lease))
	})
	return number, err
}

// handler returns a value to send as JSON, or an error.
type handler func(*http.Request) (any, error)

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<16)
	result, err := h(r)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result)
		return
	}
	status := statusOf(err)
	if status == http.StatusServiceUnavailable {
		slog.Error("request failed", "path", r.URL.Path, "error", err)
	}
	http.Error(w, http.StatusText(status), status)
}

func statusOf(err error) int {
	for _, refusal := range []error{
		mongodoc.ErrInsufficient, mongodoc.ErrExhausted, mongodoc.ErrUserLimit, mongodoc.ErrWrongState, serial.ErrRejected,
	} {
		if errors.Is(err, refusal) {
			return http.StatusConflict
		}
	}
	switch {
	case errors.Is(err, turnlock.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, turnlock.ErrInvalid):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable // including an unknown outcome: the client repeats a PUT
}
