package idempotency

import (
	"bytes"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// bufferedRows is a result that no longer needs its connection. On a pool, code may run a query
// while it goes through the rows of another, and a transaction has one connection for both.
type bufferedRows struct {
	types   *pgtype.Map
	fields  []pgconn.FieldDescription
	current [][]byte
	rest    [][][]byte
	tag     pgconn.CommandTag
	err     error
}

func (s *session) buffer(rows pgx.Rows, err error) (*bufferedRows, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	buffered := &bufferedRows{types: s.conn.TypeMap(), fields: slices.Clone(rows.FieldDescriptions())}
	for rows.Next() {
		row := slices.Clone(rows.RawValues())
		for i := range row {
			row[i] = bytes.Clone(row[i])
		}
		buffered.rest = append(buffered.rest, row)
	}
	if len(buffered.rest) > 0 {
		buffered.types = ownTypes(buffered.types, buffered.fields)
	}
	buffered.tag = rows.CommandTag()
	return buffered, rows.Err()
}

// ownTypes copies a connection's types for one result. Scanning writes to their caches, and by
// then another goroutine may be using the connection.
func ownTypes(shared *pgtype.Map, fields []pgconn.FieldDescription) *pgtype.Map {
	types := shared.Copy()
	types.TryWrapScanPlanFuncs = shared.TryWrapScanPlanFuncs
	for _, field := range fields {
		if t, ok := types.TypeForOID(field.DataTypeOID); ok {
			ownEnums(types, t)
		}
	}
	return types
}

// ownEnums gives each enum in t a new codec, because that has a cache too.
func ownEnums(types *pgtype.Map, t *pgtype.Type) *pgtype.Type {
	own := *t
	switch codec := t.Codec.(type) {
	case *pgtype.EnumCodec:
		own.Codec = new(pgtype.EnumCodec)
	case *pgtype.ArrayCodec:
		own.Codec = &pgtype.ArrayCodec{ElementType: ownEnums(types, codec.ElementType), Delimiter: codec.Delimiter}
	case *pgtype.CompositeCodec:
		fields := slices.Clone(codec.Fields)
		for i := range fields {
			fields[i].Type = ownEnums(types, fields[i].Type)
		}
		own.Codec = &pgtype.CompositeCodec{Fields: fields}
	default:
		return t
	}
	types.RegisterType(&own)
	return &own
}

func (r *bufferedRows) Close()                                       { r.rest = nil }
func (r *bufferedRows) Err() error                                   { return r.err }
func (r *bufferedRows) CommandTag() pgconn.CommandTag                { return r.tag }
func (r *bufferedRows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }
func (r *bufferedRows) RawValues() [][]byte                          { return r.current }
func (r *bufferedRows) Conn() *pgx.Conn                              { return nil }
func (r *bufferedRows) TypeMap() *pgtype.Map                         { return r.types }

func (r *bufferedRows) Next() bool {
	if r.err != nil || len(r.rest) == 0 {
		return false
	}
	r.current, r.rest = r.rest[0], r.rest[1:]
	return true
}

func (r *bufferedRows) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	if len(dest) == 1 {
		if scanner, ok := dest[0].(pgx.RowScanner); ok {
			r.err = scanner.ScanRow(r)
			return r.err
		}
	}
	r.err = pgx.ScanRow(r.types, r.fields, r.current, dest...)
	return r.err
}

func (r *bufferedRows) Values() ([]any, error) {
	values := make([]any, len(r.current))
	for i, raw := range r.current {
		field := r.fields[i]
		switch known, ok := r.types.TypeForOID(field.DataTypeOID); {
		case raw == nil || r.err != nil:
		case ok:
			values[i], r.err = known.Codec.DecodeValue(r.types, field.DataTypeOID, field.Format, raw)
		case field.Format == pgx.TextFormatCode:
			values[i] = string(raw)
		default:
			values[i] = raw
		}
	}
	return values, r.err
}

type firstRow struct{ rows pgx.Rows }

func (r firstRow) Scan(dest ...any) error {
	defer r.rows.Close()
	if r.rows.Next() {
		_ = r.rows.Scan(dest...) // Its error is kept in Err.
	} else if r.rows.Err() == nil {
		return pgx.ErrNoRows
	}
	r.rows.Close()
	return r.rows.Err()
}

// batchResults has the rows of the queries that succeeded, and the error of the first that did not.
type batchResults struct {
	queries []*pgx.QueuedQuery
	rows    []*bufferedRows
	read    int
	err     error
}

func (b *batchResults) Query() (pgx.Rows, error) {
	if b.read++; b.read <= len(b.rows) {
		return b.rows[b.read-1], nil
	}
	if b.err == nil {
		b.err = errors.New("idempotency: the batch has no more results")
	}
	return &bufferedRows{err: b.err}, b.err
}

func (b *batchResults) Exec() (pgconn.CommandTag, error) {
	rows, err := b.Query()
	return rows.CommandTag(), err
}

func (b *batchResults) QueryRow() pgx.Row {
	rows, _ := b.Query()
	return firstRow{rows}
}

func (b *batchResults) Tx() pgx.Tx { return nil }

// Close calls the callbacks of the queries whose results nobody has read.
func (b *batchResults) Close() error {
	for next := b.read; next < len(b.queries) && next <= len(b.rows); next++ {
		if callback := b.queries[next].Fn; callback != nil {
			b.read = next
			if err := callback(b); err != nil {
				b.err = err
				break
			}
		}
	}
	b.read = len(b.queries)
	return b.err
}
