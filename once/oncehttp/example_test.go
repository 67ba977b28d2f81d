package oncehttp_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once/oncehttp"
	"github.com/turnlock/turnlock/store/memstore"
)

func exampleClient() *turnlock.Client {
	client, err := turnlock.New(memstore.New(), turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return client
}

// signedInUser stands for what your authentication middleware has found.
func signedInUser(*http.Request) string { return "user-7" }

func postTwice(h http.Handler, path, body string) {
	for range 2 {
		r, w := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", `"8e03978e"`)
		h.ServeHTTP(w, r)
		fmt.Printf("%d %q replayed=%q\n", w.Code, w.Body, w.Header().Get("Idempotent-Replayed"))
	}
}

func ExampleNew() {
	client := exampleClient()
	defer client.Close()
	idempotent, err := oncehttp.New(client, signedInUser, oncehttp.Options{})
	if err != nil {
		log.Panic(err)
	}

	payments := 0
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}/pay", idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payments++
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "payment %d for order %s", payments, r.PathValue("id"))
	})))
	postTwice(mux, "/orders/42/pay", "")
	// Output:
	// 201 "payment 1 for order 42" replayed=""
	// 201 "payment 1 for order 42" replayed="true"
}

func ExampleNew_chi() {
	client := exampleClient()
	defer client.Close()
	idempotent, err := oncehttp.New(client, signedInUser, oncehttp.Options{})
	if err != nil {
		log.Panic(err)
	}

	payments := 0
	router := chi.NewRouter()
	router.Use(idempotent)
	router.Post("/orders/{id}/pay", func(w http.ResponseWriter, r *http.Request) {
		payments++
		fmt.Fprintf(w, "payment %d for order %s", payments, chi.URLParam(r, "id"))
	})
	postTwice(router, "/orders/42/pay", "")
	// Output:
	// 200 "payment 1 for order 42" replayed=""
	// 200 "payment 1 for order 42" replayed="true"
}

// Verify a webhook's signature before the middleware, or anyone can use up an event's id.
func ExampleNew_webhook() {
	client := exampleClient()
	defer client.Close()
	idempotent, err := oncehttp.New(client, func(*http.Request) string { return "the bank" }, oncehttp.Options{
		Key: func(_ *http.Request, body []byte) (string, error) {
			var event struct{ ID string }
			err := json.Unmarshal(body, &event)
			return event.ID, err
		},
		// A second delivery may differ, as in a counter of attempts.
		Payload: func(*http.Request, []byte) []byte { return nil },
	})
	if err != nil {
		log.Panic(err)
	}

	databaseUp := false
	hook := idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !databaseUp {
			oncehttp.NothingHappened(r.Context())
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	postTwice(hook, "/hook", `{"id": "evt_1", "try": 1}`)
	databaseUp = true
	postTwice(hook, "/hook", `{"id": "evt_1", "try": 2}`)
	// Output:
	// 503 "" replayed=""
	// 503 "" replayed=""
	// 200 "" replayed=""
	// 200 "" replayed="true"
}
