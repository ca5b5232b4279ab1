// One payment in net/http, with and without protection. It is built in the module of clients/go.
package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"

	"pg-idempotency/idempotency"
)

type payment struct {
	ID       int64  `json:"id"`
	Customer string `json:"customer"`
	Amount   int    `json:"amount"`
}

const insert = "INSERT INTO payments (customer, amount) VALUES ($1, $2) RETURNING id"

func handler(pay func(context.Context, *payment) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var p payment
		err := json.NewDecoder(r.Body).Decode(&p)
		if err == nil {
			err = pay(r.Context(), &p)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		json.NewEncoder(w).Encode(p)
	})
}

func main() {
	db, err := idempotency.Open(context.Background(), "sslmode=disable pool_max_conns=8")
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/unprotected", handler(func(ctx context.Context, p *payment) error {
		return pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, insert, p.Customer, p.Amount).Scan(&p.ID)
		})
	}))
	idempotent := db.Middleware(idempotency.Options{Scope: idempotency.FixedScope("user-1")})
	http.Handle("/idempotent", idempotent(handler(func(ctx context.Context, p *payment) error {
		return db.QueryRow(ctx, insert, p.Customer, p.Amount).Scan(&p.ID)
	})))
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
