package examples

import (
	"context"
	"net/http"

	"pg-idempotency/idempotency"
)

func serveEvents(mux *http.ServeMux, db *idempotency.DB, secret string, handler http.Handler, job idempotency.Job[idempotency.Event]) {
	options := idempotency.Options{Scope: idempotency.FixedScope("shop")}
	sender := idempotency.Sender{Provider: "github", Secrets: []string{secret}}

	mux.Handle("POST /webhook", db.Webhook(options, sender)(handler))
	mux.Handle("POST /inbox", db.Inbox(options, sender, job))
}

func consume(ctx context.Context, db *idempotency.DB, messageID string, amount int) (id int, err error) {
	call := idempotency.Call{Scope: "billing", Key: messageID, Request: amount}
	id, _, err = idempotency.Once(ctx, db, call, func(ctx context.Context) (id int, err error) {
		err = db.QueryRow(ctx, "INSERT INTO payments (amount) VALUES ($1) RETURNING id", amount).Scan(&id)
		return id, err
	})
	return id, err
}
