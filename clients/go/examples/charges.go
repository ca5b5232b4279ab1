package examples

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/stripe/stripe-go/v82"

	"pg-idempotency/idempotency"
)

type Order struct {
	Amount        int64
	PaymentMethod string
}

type Charge struct{ ID, Decline string }

func chargeJob(db *idempotency.DB, gateway *stripe.Client) idempotency.Job[Order] {
	run := func(ctx context.Context, lease *idempotency.Lease, order Order) (*idempotency.Response, error) {
		charge, err := idempotency.Step(ctx, lease, "charge", func(ctx context.Context, key string) (Charge, error) {
			intent, err := gateway.V1PaymentIntents.Create(ctx, &stripe.PaymentIntentCreateParams{
				Params:        stripe.Params{IdempotencyKey: &key},
				Amount:        &order.Amount,
				Currency:      stripe.String("eur"),
				PaymentMethod: &order.PaymentMethod,
				Confirm:       stripe.Bool(true),
			})
			var refusal *stripe.Error
			if errors.As(err, &refusal) && refusal.Type == stripe.ErrorTypeCard {
				return Charge{Decline: refusal.Msg}, nil // A decline is definite, so it is a value.
			} else if err != nil {
				return Charge{}, err // Nobody knows whether the card was charged.
			}
			return Charge{ID: intent.ID}, nil
		})
		if err != nil {
			return nil, err
		}
		if charge.Decline != "" {
			return idempotency.JSON(http.StatusPaymentRequired, charge)
		}

		if err := lease.Begin(ctx); err != nil { // What follows commits with the response.
			return nil, err
		}
		if _, err := db.Exec(ctx, "INSERT INTO payments (amount, charge) VALUES ($1, $2)", order.Amount, charge.ID); err != nil {
			return nil, err
		}
		return idempotency.JSON(http.StatusCreated, charge)
	}
	return idempotency.Job[Order]{Name: "charge", Run: run}
}

func readOrder(w http.ResponseWriter, r *http.Request) (order Order, _ error) {
	if err := json.NewDecoder(r.Body).Decode(&order); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest) // After a response there is no job.
	}
	return order, nil
}

func serveCharges(ctx context.Context, mux *http.ServeMux, db *idempotency.DB, options idempotency.Options, job idempotency.Job[Order]) {
	mux.Handle("POST /charges", idempotency.Leased(db, options, job, readOrder))

	// This finishes the jobs whose clients never retry. When ctx ends, it drains and returns.
	idempotency.Worker{DB: db, Jobs: []idempotency.AnyJob{job}}.Run(ctx)
}
