package idempotency

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Exec is pgxpool's Exec, in the transaction of ctx if it has one.
func (db *DB) Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error) {
	return route(ctx, db,
		func() (pgconn.CommandTag, error) { return db.pool.Exec(ctx, sql, arguments...) },
		func(p place) (pgconn.CommandTag, error) { return p.handle().Exec(ctx, sql, arguments...) })
}

// Query is pgxpool's Query, in the transaction of ctx if it has one. There it reads all of the rows
// at once, so that other queries can run while the caller goes through them.
func (db *DB) Query(ctx context.Context, sql string, arguments ...any) (pgx.Rows, error) {
	return route(ctx, db,
		func() (pgx.Rows, error) { return db.pool.Query(ctx, sql, arguments...) },
		func(p place) (pgx.Rows, error) { return p.handle().Query(ctx, sql, arguments...) })
}

// QueryRow is pgxpool's QueryRow, in the transaction of ctx if it has one.
func (db *DB) QueryRow(ctx context.Context, sql string, arguments ...any) pgx.Row {
	rows, _ := db.Query(ctx, sql, arguments...)
	return firstRow{rows}
}

// SendBatch is pgxpool's SendBatch, in the transaction of ctx if it has one.
func (db *DB) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	results, _ := route(ctx, db,
		func() (pgx.BatchResults, error) { return db.pool.SendBatch(ctx, batch), nil },
		func(p place) (pgx.BatchResults, error) { return p.handle().batch(ctx, batch.QueuedQueries) })
	return results
}

// CopyFrom is pgxpool's CopyFrom, in the transaction of ctx if it has one.
func (db *DB) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return route(ctx, db,
		func() (int64, error) { return db.pool.CopyFrom(ctx, table, columns, source) },
		func(p place) (int64, error) { return p.handle().CopyFrom(ctx, table, columns, source) })
}

// Begin begins a transaction, which is a savepoint if ctx already has one.
func (db *DB) Begin(ctx context.Context) (pgx.Tx, error) { return db.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx is Begin with options. A savepoint cannot have a stricter isolation than its transaction.
func (db *DB) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	return route(ctx, db,
		func() (pgx.Tx, error) { return db.pool.BeginTx(ctx, options) },
		func(p place) (pgx.Tx, error) { return p.handle().begin(ctx, options.IsoLevel) })
}

// A handle runs the user's statements in a place. It is also the pgx.Tx of an inner transaction.
type handle struct {
	place
	lone bool // the user's code takes these statements for transactions of their own
}

func (p place) handle() handle { return handle{p, true} }

func (h handle) run(ctx context.Context, sql []string, work func(context.Context, *session) error) error {
	t := h.tx
	if h.lease != nil {
		var err error
		if t, err = h.lease.beginReading(); err != nil {
			return err
		}
		defer t.rollback()
	}
	err := t.run(ctx, h.lone, sql, work)
	if h.lease != nil && sqlState(err) == "25006" {
		return fmt.Errorf("idempotency: a job may write only in a step or after Lease.Begin: %w", err)
	}
	return err
}

func sqlState(err error) string {
	var failure *pgconn.PgError
	if errors.As(err, &failure) {
		return failure.Code
	}
	return ""
}

func (h handle) batch(ctx context.Context, queries []*pgx.QueuedQuery) (*batchResults, error) {
	results := &batchResults{queries: queries}
	var sql []string
	for _, query := range queries {
		sql = append(sql, query.SQL)
	}
	results.err = h.run(ctx, sql, func(ctx context.Context, s *session) error {
		batch := &pgx.Batch{QueuedQueries: slices.Clone(queries)}
		if h.lone {
			batch.Queue("RELEASE " + savepoint(len(s.stack)))
			batch.Queue(savepoint(len(s.stack)))
		}
		sent := s.conn.SendBatch(ctx, batch)
		defer sent.Close()
		for range queries {
			rows, err := s.buffer(sent.Query())
			if err != nil {
				return err
			}
			results.rows = append(results.rows, rows)
		}
		err := sent.Close()
		s.fresh = h.lone && err == nil
		return err
	})
	return results, results.err
}

// batchable says whether a statement can share its round trip with the savepoint that follows it.
// A batch takes neither several statements in one text nor pgx's options among the arguments.
func (h handle) batchable(sql string, arguments []any) bool {
	if len(arguments) == 0 {
		return h.lone && !strings.Contains(sql, ";")
	}
	return h.lone && !slices.ContainsFunc(arguments, func(argument any) bool {
		switch argument.(type) {
		case pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
			return true
		}
		return false
	})
}

func (h handle) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	results, _ := h.batch(ctx, batch.QueuedQueries)
	return results
}

func (h handle) Exec(ctx context.Context, sql string, arguments ...any) (tag pgconn.CommandTag, err error) {
	if h.batchable(sql, arguments) {
		rows, err := h.Query(ctx, sql, arguments...)
		return rows.CommandTag(), err
	}
	err = h.run(ctx, []string{sql}, func(ctx context.Context, s *session) (err error) {
		tag, err = s.conn.Exec(ctx, sql, arguments...)
		return err
	})
	return tag, err
}

func (h handle) Query(ctx context.Context, sql string, arguments ...any) (rows pgx.Rows, err error) {
	if h.batchable(sql, arguments) {
		var results *batchResults
		results, err = h.batch(ctx, []*pgx.QueuedQuery{{SQL: sql, Arguments: arguments}})
		rows, _ = results.Query()
	} else {
		err = h.run(ctx, []string{sql}, func(ctx context.Context, s *session) (err error) {
			rows, err = s.buffer(s.conn.Query(ctx, sql, arguments...))
			return err
		})
	}
	if err != nil {
		rows = &bufferedRows{err: err}
	}
	return rows, err
}

func (h handle) QueryRow(ctx context.Context, sql string, arguments ...any) pgx.Row {
	rows, _ := h.Query(ctx, sql, arguments...)
	return firstRow{rows}
}

func (h handle) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (count int64, err error) {
	err = h.run(ctx, nil, func(ctx context.Context, s *session) (err error) {
		count, err = s.conn.CopyFrom(ctx, table, columns, source)
		return err
	})
	return count, err
}

func (h handle) Prepare(ctx context.Context, name, sql string) (prepared *pgconn.StatementDescription, err error) {
	err = h.run(ctx, []string{sql}, func(ctx context.Context, s *session) (err error) {
		prepared, err = s.conn.Prepare(ctx, name, sql)
		return err
	})
	return prepared, err
}

func (h handle) begin(ctx context.Context, level pgx.TxIsoLevel) (pgx.Tx, error) {
	if level == pgx.RepeatableRead || level == pgx.Serializable {
		var current pgx.TxIsoLevel
		if err := h.QueryRow(ctx, "SHOW transaction_isolation").Scan(&current); err != nil {
			return nil, err
		}
		if current != level && current != pgx.Serializable {
			return nil, fmt.Errorf("idempotency: cannot begin a %s transaction inside a %s one; "+
				"set the route's option Isolation", level, current)
		}
	}
	return h.Begin(ctx)
}

func (h handle) Begin(ctx context.Context) (pgx.Tx, error) {
	var t *transaction
	var err error
	if h.lease != nil {
		t, err = h.lease.beginReading()
	} else {
		t, err = h.tx.nest(ctx, h.tx.ctx)
	}
	if err != nil {
		return nil, err
	}
	return handle{place: place{tx: t}}, nil
}

func (h handle) Commit(context.Context) error   { return h.tx.commit() }
func (h handle) Rollback(context.Context) error { return h.tx.rollback() }
func (h handle) Conn() *pgx.Conn                { return h.tx.conn }

func (h handle) LargeObjects() pgx.LargeObjects {
	panic("idempotency: pgx has no LargeObjects for a transaction that it did not begin; use lo_get() and lo_put()")
}
