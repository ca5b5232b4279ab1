/*
 * row.c
 *	  A key's row, in memory and as columns.
 *
 * Whatever has its usual value is stored as NULL, which takes no space.
 */
#include "postgres.h"

#include "base/errors.h"
#include "keys/row.h"

const IdemColumn idem_key_columns[IDEM_COLUMN_COUNT] = {
	[IDEM_COLUMN_SCOPE] = {"scope", TEXTOID},
	[IDEM_COLUMN_KIND] = {"kind", TEXTOID},
	[IDEM_COLUMN_KEY] = {"key", TEXTOID},
	[IDEM_COLUMN_CREATED_AT] = {"created_at", TIMESTAMPTZOID},
	[IDEM_COLUMN_EXPIRES_AT] = {"expires_at", TIMESTAMPTZOID},
	[IDEM_COLUMN_LAPSES_AT] = {"lapses_at", TIMESTAMPTZOID},
	[IDEM_COLUMN_TOKEN] = {"token", INT8OID},
	[IDEM_COLUMN_LEASE] = {"lease", INTERVALOID},
	[IDEM_COLUMN_TTL] = {"ttl", INTERVALOID},
	[IDEM_COLUMN_ATTEMPT] = {"attempt", INT4OID},
	[IDEM_COLUMN_STATUS] = {"status", INT2OID},
	[IDEM_COLUMN_OPERATION] = {"operation", TEXTOID},
	[IDEM_COLUMN_FINGERPRINT] = {"fingerprint", BYTEAOID},
	[IDEM_COLUMN_PROGRESS] = {"progress", JSONBOID},
	[IDEM_COLUMN_HEADERS] = {"headers", JSONBOID},
	[IDEM_COLUMN_BODY] = {"body", TEXTOID},
	[IDEM_COLUMN_BODY_BINARY] = {"body_binary", BYTEAOID},
};

/* A first attempt that is neither leased nor completed yet. */
IdemRow
idem_row_new(IdemKey id, TimestampTz now)
{
	return (IdemRow){
		.id = id,
		.operation = "",
		.created_at = now,
		.attempt = 1,
		.expires_at = IDEM_NEVER,
		.response.status = IDEM_NO_STATUS,
		.lapses_at = IDEM_NEVER,
	};
}

void
idem_row_complete(IdemRow *row, IdemResponse response, TimestampTz now)
{
	row->response = response;
	row->expires_at = now + row->ttl;
	row->token = 0;
	row->lapses_at = IDEM_NEVER;
	row->lease = row->ttl = 0;
	row->progress = NULL;
}

static IdemField
duration_field(IdemDuration duration)
{
	return idem_pointer_field(INTERVALOID, duration ? idem_duration_to_interval(duration) : NULL);
}

/* One that is out of range reads as missing, so that the row can still be forgotten. */
static IdemDuration
field_duration(IdemField field)
{
	IdemDuration duration =
		field.isnull ? 0 : idem_duration_from_interval(DatumGetIntervalP(field.value));

	return duration > 0 && duration <= IDEM_MAX_DURATION ? duration : 0;
}

void
idem_row_to_fields(const IdemRow *row, IdemField *fields)
{
	const IdemResponse *response = &row->response;

	fields[IDEM_COLUMN_SCOPE] = idem_text_field(row->id.scope);
	fields[IDEM_COLUMN_KIND] = idem_text_field(row->id.kind);
	fields[IDEM_COLUMN_KEY] = idem_text_field(row->id.key);
	fields[IDEM_COLUMN_CREATED_AT] = idem_time_field(row->created_at);
	fields[IDEM_COLUMN_EXPIRES_AT] = idem_time_field(row->expires_at);
	fields[IDEM_COLUMN_LAPSES_AT] = idem_time_field(row->lapses_at);
	fields[IDEM_COLUMN_TOKEN] = idem_field_if(row->token != 0, INT8OID, Int64GetDatum(row->token));
	fields[IDEM_COLUMN_LEASE] = duration_field(row->lease);
	fields[IDEM_COLUMN_TTL] = duration_field(row->ttl);
	fields[IDEM_COLUMN_ATTEMPT] =
		idem_field_if(row->attempt != 1, INT4OID, Int32GetDatum(row->attempt));
	fields[IDEM_COLUMN_STATUS] =
		idem_field_if(response->status != IDEM_NO_STATUS, INT2OID, Int16GetDatum(response->status));
	fields[IDEM_COLUMN_OPERATION] = idem_text_field(row->operation[0] ? row->operation : NULL);
	fields[IDEM_COLUMN_FINGERPRINT] = idem_pointer_field(BYTEAOID, row->fingerprint);
	fields[IDEM_COLUMN_PROGRESS] = idem_pointer_field(JSONBOID, row->progress);
	fields[IDEM_COLUMN_HEADERS] = idem_pointer_field(JSONBOID, response->headers);
	fields[IDEM_COLUMN_BODY] = idem_pointer_field(TEXTOID, response->body.text);
	fields[IDEM_COLUMN_BODY_BINARY] = idem_pointer_field(BYTEAOID, response->body.binary);

	/* Parked leases are kept apart in the index, so that a search for work never meets them. */
	if (idem_row_is_parked(row))
		fields[IDEM_COLUMN_EXPIRES_AT] = idem_field(TIMESTAMPTZOID, TimestampTzGetDatum(DT_NOEND));
}

/* The headers, body and progress are left toasted, as most readers do not want them. */
IdemRow
idem_row_from_fields(const IdemField *fields)
{
	IdemKey id = {idem_field_text(fields[IDEM_COLUMN_SCOPE]),
				  idem_field_text(fields[IDEM_COLUMN_KIND]),
				  idem_field_text(fields[IDEM_COLUMN_KEY])};
	IdemRow row = idem_row_new(id, idem_field_time(fields[IDEM_COLUMN_CREATED_AT]));

	row.expires_at = idem_field_time(fields[IDEM_COLUMN_EXPIRES_AT]);
	row.lapses_at = idem_field_time(fields[IDEM_COLUMN_LAPSES_AT]);
	row.lease = field_duration(fields[IDEM_COLUMN_LEASE]);
	row.ttl = field_duration(fields[IDEM_COLUMN_TTL]);
	row.progress = idem_field_pointer(fields[IDEM_COLUMN_PROGRESS]);
	row.response.headers = idem_field_pointer(fields[IDEM_COLUMN_HEADERS]);
	row.response.body.text = idem_field_pointer(fields[IDEM_COLUMN_BODY]);
	row.response.body.binary = idem_field_pointer(fields[IDEM_COLUMN_BODY_BINARY]);

	if (!fields[IDEM_COLUMN_TOKEN].isnull)
		row.token = DatumGetInt64(fields[IDEM_COLUMN_TOKEN].value);
	if (!fields[IDEM_COLUMN_ATTEMPT].isnull)
		row.attempt = DatumGetInt32(fields[IDEM_COLUMN_ATTEMPT].value);
	if (!fields[IDEM_COLUMN_STATUS].isnull)
		row.response.status = DatumGetInt16(fields[IDEM_COLUMN_STATUS].value);
	if (!fields[IDEM_COLUMN_OPERATION].isnull)
		row.operation = idem_field_text(fields[IDEM_COLUMN_OPERATION]);
	if (!fields[IDEM_COLUMN_FINGERPRINT].isnull)
		row.fingerprint = DatumGetByteaPP(fields[IDEM_COLUMN_FINGERPRINT].value);
	return row;
}

/*
 * Refuse to act on a row that the extension cannot have written.  The owner may
 * INSERT anything, and a replay without a status would say "do the work".
 */
void
idem_row_check(const IdemRow *row)
{
	const IdemResponse *response = &row->response;
	bool valid;

	if (idem_row_is_lease(row))
		valid = row->token > 0 && row->token < PG_INT64_MAX && IS_VALID_TIMESTAMP(row->lapses_at) &&
				row->lease > 0 && row->ttl > 0 && row->attempt > 0 && row->attempt < PG_INT32_MAX;
	else
		valid = response->status >= 0 && response->status <= IDEM_MAX_STATUS &&
				!(response->body.text && response->body.binary);

	if (!valid)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the stored row of key %s is neither a completed key nor a lease",
					   idem_quote(row->id.key)),
				errhint("Find out what inserted it, and remove it with idem_forget()."));
}
