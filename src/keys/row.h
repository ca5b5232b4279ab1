/*
 * row.h
 *	  A key's row, in memory and as columns.
 */
#ifndef IDEM_ROW_H
#define IDEM_ROW_H

#include "call/result.h"
#include "table/table.h"

#define IDEM_KIND_REQUEST "request"
#define IDEM_KIND_ONCE "once"

/* When a parked lease lapses, and when the steps of an unfinished job expire: 9999-01-01. */
#define IDEM_FAR_FUTURE ((TimestampTz) 2921575 * USECS_PER_DAY)

/* The primary key. */
typedef struct IdemKey
{
	const char *scope;
	const char *kind;
	const char *key;
} IdemKey;

/* A row is either completed or an unfinished lease.  A plain reservation has none. */
typedef struct IdemRow
{
	IdemKey id;
	const char *operation;
	bytea *fingerprint; /* NULL for an event or message id */
	TimestampTz created_at;
	int attempt;

	/* once completed */
	TimestampTz expires_at; /* IDEM_NEVER until then */
	IdemResponse response;

	/* while leased */
	int64 token;
	TimestampTz lapses_at;
	IdemDuration lease;
	IdemDuration ttl; /* the life that completion will give the key */
	Jsonb *progress;
} IdemRow;

typedef enum IdemKeyColumn
{
	IDEM_COLUMN_SCOPE,
	IDEM_COLUMN_KIND,
	IDEM_COLUMN_KEY,
	IDEM_COLUMN_CREATED_AT,
	IDEM_COLUMN_EXPIRES_AT,
	IDEM_COLUMN_LAPSES_AT,
	IDEM_COLUMN_TOKEN,
	IDEM_COLUMN_LEASE,
	IDEM_COLUMN_TTL,
	IDEM_COLUMN_ATTEMPT,
	IDEM_COLUMN_STATUS,
	IDEM_COLUMN_OPERATION,
	IDEM_COLUMN_FINGERPRINT,
	IDEM_COLUMN_PROGRESS,
	IDEM_COLUMN_HEADERS,
	IDEM_COLUMN_BODY,
	IDEM_COLUMN_BODY_BINARY,
	IDEM_COLUMN_COUNT
} IdemKeyColumn;

extern const IdemColumn idem_key_columns[IDEM_COLUMN_COUNT];

static inline bool
idem_row_is_lease(const IdemRow *row)
{
	return row->expires_at == IDEM_NEVER;
}

/* A parked lease waits for a person, and nothing takes it over. */
static inline bool
idem_row_is_parked(const IdemRow *row)
{
	return row->lapses_at == IDEM_FAR_FUTURE;
}

/* Does the response have more than a status? */
static inline bool
idem_row_has_content(const IdemRow *row)
{
	return row->response.headers || row->response.body.text || row->response.body.binary;
}

/* The progress, or NULL.  It may be stored out of line, so the store must still be open. */
static inline Jsonb *
idem_row_progress(const IdemRow *row)
{
	return row->progress ? DatumGetJsonbP(PointerGetDatum(row->progress)) : NULL;
}

extern IdemRow idem_row_new(IdemKey id, TimestampTz now);
extern void idem_row_complete(IdemRow *row, IdemResponse response, TimestampTz now);
extern void idem_row_to_fields(const IdemRow *row, IdemField *fields);
extern IdemRow idem_row_from_fields(const IdemField *fields);
extern void idem_row_check(const IdemRow *row);

#endif
