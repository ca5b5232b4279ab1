/*
 * api.c
 *	  The cache's SQL functions.
 */
#include "postgres.h"

#include "commands/trigger.h"

#include "base/counters.h"
#include "base/settings.h"
#include "cache/cache.h"
#include "cache/invalidation.h"
#include "call/args.h"
#include "call/payload.h"
#include "call/privileges.h"
#include "call/returns.h"

PG_FUNCTION_INFO_V1(idem_cache_get);
PG_FUNCTION_INFO_V1(idem_cache_put);
PG_FUNCTION_INFO_V1(idem_cache_release);
PG_FUNCTION_INFO_V1(idem_cache_invalidate);
PG_FUNCTION_INFO_V1(idem_cache_invalidate_tag);
PG_FUNCTION_INFO_V1(idem_cache_invalidate_trigger);
PG_FUNCTION_INFO_V1(idem_cache_forget);

/* A hit probes the index of invalidations once for each tag. */
#define MAX_TAGS 1000

#define DEFAULT_LEASE (10 * USECS_PER_SEC)

static Datum
return_bool(FunctionCallInfo fcinfo, bool value)
{
	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(value)));
}

static IdemCacheKey
arg_cache_key(FunctionCallInfo fcinfo)
{
	const char *scope = idem_arg_name(fcinfo, 0, "scope");
	const char *key = idem_arg_name(fcinfo, 1, "key");

	return (IdemCacheKey){scope, key, idem_subject_of_key(scope, key)};
}

static int64
arg_fill_token(FunctionCallInfo fcinfo)
{
	return DatumGetInt64(idem_arg_required(fcinfo, 2, INT8OID, "token"));
}

static int64
subject_of_checked_tag(const char *tag)
{
	idem_check_name(strlen(tag), "tag");
	return idem_subject_of_tag(tag);
}

static IdemIds
arg_subjects(FunctionCallInfo fcinfo, int n, IdemCacheKey id)
{
	int count = idem_arg_text_array_length(fcinfo, n);
	char **tags;
	int64 *subjects;

	if (count > MAX_TAGS)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("too many tags: %d", count),
				errhint("Pass at most %d, or use one tag for the whole table.", MAX_TAGS));

	tags = count > 0 ? idem_arg_text_array(fcinfo, n, "tags", &count) : NULL;
	subjects = palloc(sizeof(int64) * (count + 1));
	for (int i = 0; i < count; i++)
		subjects[i] = subject_of_checked_tag(tags[i]);
	subjects[count] = id.subject;
	return idem_ids_make(subjects, count + 1);
}

static Datum
return_cache_answer(FunctionCallInfo fcinfo, IdemCacheAnswer answer)
{
	IdemField fields[] = {
		idem_text_field(idem_outcome_names[answer.outcome]),
		idem_pointer_field(TEXTOID, answer.value.text),
		idem_pointer_field(BYTEAOID, answer.value.binary),
		idem_pointer_field(TEXTOID, answer.etag),
		idem_field_if(answer.token != 0, INT8OID, Int64GetDatum(answer.token)),
	};

	idem_count(answer.outcome, 1);
	return idem_return_row(fcinfo, fields, lengthof(fields));
}

Datum
idem_cache_get(PG_FUNCTION_ARGS)
{
	IdemCacheRequest request = {.id = arg_cache_key(fcinfo)};

	request.subjects = arg_subjects(fcinfo, 2, request.id);
	request.wait = idem_arg_duration(fcinfo, 3, "wait");
	request.lease = idem_arg_lifetime(fcinfo, 4, "lease");
	if (request.lease == IDEM_UNSET)
		request.lease = DEFAULT_LEASE;

	idem_require_grant("idem_cache_get()", IDEM_READ);
	return return_cache_answer(fcinfo, idem_cache_look_up(&request));
}

/* The TTL less a random part of it, so that entries filled together do not expire together. */
static IdemDuration
arg_jittered_ttl(FunctionCallInfo fcinfo, int ttl_at, int jitter_at)
{
	IdemDuration ttl;
	double jitter = 0;
	uint32 random;
	Datum value;

	(void) idem_arg_required(fcinfo, ttl_at, INTERVALOID, "ttl");
	ttl = idem_arg_lifetime(fcinfo, ttl_at, "ttl");
	ttl = Min(ttl, idem_seconds(idem_cache_max_ttl));

	if (idem_arg(fcinfo, jitter_at, FLOAT8OID, &value))
		jitter = DatumGetFloat8(value);
	if (!(jitter >= 0 && jitter <= 1))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("jitter must be between 0 and 1"),
				errhint("Pass the largest part of the ttl to take off, such as 0.1."));

	if (!pg_strong_random(&random, sizeof(random)))
		elog(ERROR, "could not generate a random number");
	return ttl - (IdemDuration) ((double) ttl * jitter * random / (PG_UINT32_MAX + 1.0));
}

Datum
idem_cache_put(PG_FUNCTION_ARGS)
{
	IdemCacheKey id = arg_cache_key(fcinfo);
	int64 token = arg_fill_token(fcinfo);
	IdemPayload value = idem_arg_payload(fcinfo, 3, "value");
	IdemDuration ttl = arg_jittered_ttl(fcinfo, 4, 6);
	IdemDuration stale = idem_arg_duration(fcinfo, 5, "stale");

	idem_require_grant("idem_cache_put()", IDEM_WRITE);
	return return_bool(fcinfo,
					   idem_cache_store(id, token, value, ttl, stale == IDEM_UNSET ? 0 : stale));
}

Datum
idem_cache_release(PG_FUNCTION_ARGS)
{
	IdemCacheKey id = arg_cache_key(fcinfo);
	int64 token = arg_fill_token(fcinfo);

	idem_require_grant("idem_cache_release()", IDEM_WRITE);
	return return_bool(fcinfo, idem_cache_give_up(id, token));
}

Datum
idem_cache_invalidate(PG_FUNCTION_ARGS)
{
	IdemCacheKey id = arg_cache_key(fcinfo);

	idem_require_grant("idem_cache_invalidate()", IDEM_WRITE);
	idem_invalidate(id.subject);
	return return_bool(fcinfo, true);
}

Datum
idem_cache_invalidate_tag(PG_FUNCTION_ARGS)
{
	int64 subject = idem_subject_of_tag(idem_arg_name(fcinfo, 0, "tag"));

	idem_require_grant("idem_cache_invalidate_tag()", IDEM_WRITE);
	idem_invalidate(subject);
	return return_bool(fcinfo, true);
}

/*
 * Every write to the table must invalidate, even one by a role that may not use
 * the cache.  So the trigger needs a grant for the table's owner, not the writer.
 */
Datum
idem_cache_invalidate_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	Oid owner;

	if (!CALLED_AS_TRIGGER(fcinfo) || call->tg_trigger->tgnargs == 0)
		ereport(ERROR,
				errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("idem_cache_invalidate_trigger() must be a trigger with at least one tag"),
				errhint("Use CREATE TRIGGER ... EXECUTE FUNCTION idem_cache_invalidate_trigger('tag')."));

	owner = call->tg_relation->rd_rel->relowner;
	if (!idem_role_is_granted(owner))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for idem_cache_invalidate_trigger()"),
				errdetail("It acts for the owner of table \"%s\".",
						  RelationGetRelationName(call->tg_relation)),
				errhint("Have the owner of the database call idem_grant(%s).",
						quote_literal_cstr(quote_identifier(GetUserNameFromId(owner, false)))));

	for (int i = 0; i < call->tg_trigger->tgnargs; i++)
		idem_invalidate(subject_of_checked_tag(call->tg_trigger->tgargs[i]));

	/* As a BEFORE ROW trigger we must return the row, or the write would be skipped. */
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(call->tg_event) ? call->tg_newtuple
																   : call->tg_trigtuple);
}

Datum
idem_cache_forget(PG_FUNCTION_ARGS)
{
	const char *scope = idem_arg_text_or(fcinfo, 0, NULL);

	if (scope)
		idem_check_name(strlen(scope), "scope");
	idem_require_owner("idem_cache_forget()", IDEM_WRITE);
	return idem_return(fcinfo, idem_field(INT8OID, Int64GetDatum(idem_entries_forget(scope))));
}
