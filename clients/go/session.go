package idempotency

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// unconfirmed marks a connection whose commit stopped waiting for a synchronous standby.
const unconfirmed = "idempotency.unconfirmed"

// A session is a connection that we hold, with the transactions that are open on it.
//
// Each transaction inside the real one has a savepoint, named after its place in the stack. One
// more savepoint stands above them, so that a lone statement can fail as it would on a pool. It is
// set after a statement and not before, because it can then travel with that statement.
type session struct {
	driver *stdlib.Conn // the connection as database/sql's drivers present it
	conn   *pgx.Conn

	// lock guards the connection, the rest of the session, and its transactions.
	lock       chan struct{}
	stack      []*transaction
	savepoints int      // how many the server has
	fresh      bool     // nothing has run since the savepoint above the stack was set
	hooks      []func() // from AfterCommit
}

func connect(ctx context.Context, pool *pgxpool.Pool) (*stdlib.Conn, error) {
	conn, err := stdlib.GetPoolConnector(pool).Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn.(*stdlib.Conn), nil
}

func openSession(ctx context.Context, pool *pgxpool.Pool) (*session, error) {
	driver, err := connect(ctx, pool)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return &session{driver: driver, conn: driver.Conn(), lock: make(chan struct{}, 1)}, nil
}

// close gives the connection back. The pool discards one that is broken or in a transaction.
func (s *session) close() {
	if s.conn.IsClosed() {
		// Otherwise pgx keeps its place in the pool while it waits for a silent server.
		s.conn.PgConn().Conn().Close()
	}
	s.driver.Close()
}

func (s *session) unlock() { <-s.lock }

// status is 'I' outside a transaction, 'T' in one, and 'E' in one that has failed.
func (s *session) status() byte { return s.conn.PgConn().TxStatus() }

// send runs our own statements in one round trip.
func (s *session) send(ctx context.Context, statements ...statement) error {
	var batch pgx.Batch
	for _, statement := range statements {
		queued := batch.Queue(statement.sql, statement.arguments...)
		if statement.row != nil {
			queued.QueryRow(func(row pgx.Row) error { return row.Scan(statement.row...) })
		}
	}
	marks := s.conn.PgConn().CustomData()
	delete(marks, unconfirmed)
	err := s.conn.SendBatch(ctx, &batch).Close()
	if err != nil && s.conn.IsClosed() {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if marks[unconfirmed] != nil {
		return fmt.Errorf("%w: the commit's wait for a standby was cancelled", ErrUnavailable)
	}
	return err
}

func savepoint(depth int) string { return "SAVEPOINT idempotency_" + strconv.Itoa(depth) }

// refresh sets the savepoint above the stack, unless a fresh one is there.
func (s *session) refresh(ctx context.Context) error {
	if s.fresh {
		return nil
	}
	depth := len(s.stack)
	statements := []statement{query("RELEASE " + savepoint(depth)), query(savepoint(depth))}
	if s.savepoints == depth {
		statements = statements[1:]
	}
	s.savepoints, s.fresh = depth+1, true
	return s.send(ctx, statements...)
}

// rollBackTo undoes all since a savepoint, which is then the fresh one above the stack.
func (s *session) rollBackTo(ctx context.Context, depth int) error {
	s.stack, s.savepoints, s.fresh = s.stack[:depth], depth+1, true
	_, err := s.conn.Exec(ctx, "ROLLBACK TO "+savepoint(depth))
	return err
}
