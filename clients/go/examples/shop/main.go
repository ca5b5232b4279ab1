package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"

	"pg-idempotency/idempotency"
)

func main() {
	ctx := context.Background()
	db, err := idempotency.Open(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := db.Install(ctx); err != nil {
		log.Fatal(err)
	}
	if _, err := db.Exec(ctx, "CREATE TABLE IF NOT EXISTS payments (id serial, amount integer, charge text)"); err != nil {
		log.Fatal(err)
	}

	pay := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var payment struct{ ID, Amount int }
		if err := json.NewDecoder(r.Body).Decode(&payment); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		const insert = "INSERT INTO payments (amount) VALUES ($1) RETURNING id"
		if err := db.QueryRow(r.Context(), insert, payment.Amount).Scan(&payment.ID); err != nil {
			http.Error(w, "the payment failed", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		json.NewEncoder(w).Encode(payment)
	})

	idempotent := db.Middleware(idempotency.Options{
		Scope: func(*http.Request) string { return "alice" }, // the user that you have authenticated
	})
	http.Handle("POST /payments", idempotent(pay))
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
