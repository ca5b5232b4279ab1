/*
 * versions.c
 *	  Versions of an API, and what a request to each is told.
 */
#include "postgres.h"

#include "utils/datetime.h"
#include "utils/snapmgr.h"

#include "call/args.h"
#include "call/privileges.h"
#include "call/returns.h"
#include "message/headers.h"
#include "message/problem.h"
#include "message/syntax.h"
#include "table/table.h"
#include "versions/usage.h"

PG_FUNCTION_INFO_V1(idem_api_version_set);
PG_FUNCTION_INFO_V1(idem_api_use);

/* An HTTP date has a year of four digits. */
#define FIRST_YEAR 1970
#define LAST_YEAR 9999

/* Moments that are not set are IDEM_NEVER. */
typedef struct Version
{
	TimestampTz deprecated_at;
	TimestampTz sunset_at;
	const char *link;
} Version;

enum
{
	NAME,
	DEPRECATED_AT,
	SUNSET_AT,
	LINK,
	COLUMN_COUNT
};

static const IdemColumn columns[COLUMN_COUNT] = {
	[NAME] = {"version", TEXTOID},
	[DEPRECATED_AT] = {"deprecated_at", TIMESTAMPTZOID},
	[SUNSET_AT] = {"sunset_at", TIMESTAMPTZOID},
	[LINK] = {"link", TEXTOID},
};

static IdemTableDef versions = {
	.name = "api_versions",
	.ncolumns = COLUMN_COUNT,
	.columns = columns,
	.nindexes = 1,
	.indexes = {{1, {NAME}}},
};

static bool
find_version(IdemTable *table, const char *name, Version *version, ItemPointer row)
{
	ScanKeyData key;
	IdemScan scan;
	bool found;

	idem_scan_key_text(&key, 1, name);
	idem_scan_begin(&scan, table, 0, &key, 1, IDEM_SCAN_LATEST);
	found = idem_scan_next(&scan);
	if (found)
	{
		version->deprecated_at = idem_field_time(idem_scan_field(&scan, DEPRECATED_AT));
		version->sunset_at = idem_field_time(idem_scan_field(&scan, SUNSET_AT));
		version->link = idem_field_text(idem_scan_field(&scan, LINK));
		*row = scan.slot->tts_tid;
	}
	idem_scan_end(&scan);
	return found;
}

/* Break a moment into its fields in UTC.  False if it is unset, or no HTTP date can show it. */
static bool
to_http_date(TimestampTz moment, struct pg_tm *utc)
{
	fsec_t fraction;

	return !TIMESTAMP_NOT_FINITE(moment) &&
		   timestamp2tm(moment, NULL, utc, &fraction, NULL, NULL) == 0 &&
		   utc->tm_year >= FIRST_YEAR && utc->tm_year <= LAST_YEAR;
}

static TimestampTz
arg_moment(FunctionCallInfo fcinfo, int n, const char *name)
{
	struct pg_tm utc;
	Datum value;

	if (!idem_arg(fcinfo, n, TIMESTAMPTZOID, &value))
		return IDEM_NEVER;
	if (!to_http_date(DatumGetTimestampTz(value), &utc))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be in the years %d to %d", name, FIRST_YEAR, LAST_YEAR),
				errhint("Pass NULL if there is no date yet."));
	return DatumGetTimestampTz(value);
}

/* A link is written between angle brackets, so it must have only the characters of a URI. */
static const char *
arg_link(FunctionCallInfo fcinfo, int n)
{
	const char *link = idem_arg_text_or(fcinfo, n, NULL);

	if (link == NULL)
		return NULL;
	if (strlen(link) > IDEM_MAX_URI)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("link is too long: %zu bytes", strlen(link)),
				errhint("Pass at most %d bytes.", IDEM_MAX_URI));
	if (!idem_is_uri(link))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				strpbrk(link, "\r\n") ? errmsg("link contains a line break")
									  : errmsg("link is not a URI"),
				errhint("Pass the address alone, without angle brackets, and percent-encode "
						"spaces and characters that are not ASCII."));
	return link;
}

Datum
idem_api_version_set(PG_FUNCTION_ARGS)
{
	const char *name = idem_arg_name(fcinfo, 0, "version");
	TimestampTz deprecated_at = arg_moment(fcinfo, 1, "deprecated_at");
	TimestampTz sunset_at = arg_moment(fcinfo, 2, "sunset_at");
	IdemField fields[COLUMN_COUNT] = {
		[NAME] = idem_text_field(name),
		[DEPRECATED_AT] = idem_time_field(deprecated_at),
		[SUNSET_AT] = idem_time_field(sunset_at),
		[LINK] = idem_text_field(arg_link(fcinfo, 3)),
	};
	ItemPointerData row;
	IdemTable table;
	Version old;

	idem_require_owner("idem_api_version_set()", IDEM_WRITE);
	if (deprecated_at != IDEM_NEVER && sunset_at < deprecated_at)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("sunset_at is before deprecated_at"),
				errhint("A version is deprecated first, and turned off at its sunset."));

	/* This lock mode conflicts with itself, so two changes cannot both insert.  Readers go on. */
	idem_table_open(&table, &versions, ShareRowExclusiveLock);
	if (!find_version(&table, name, &old, &row) || !idem_table_update(&table, &row, fields, true))
		idem_table_insert(&table, fields);
	idem_table_close(&table);
	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(true)));
}

/* The Sunset, Deprecation and Link headers.  Future dates are sent too, as advance notice. */
static List *
version_headers(const Version *version)
{
	const char *relation = NULL;
	List *headers = NIL;
	struct pg_tm utc;

	if (to_http_date(version->sunset_at, &utc))
	{
		relation = "sunset";
		headers =
			idem_headers_add(headers,
							 "sunset",
							 psprintf("%.3s, %02d %s %04d %02d:%02d:%02d GMT",
									  days[j2day(date2j(utc.tm_year, utc.tm_mon, utc.tm_mday))],
									  utc.tm_mday,
									  months[utc.tm_mon - 1],
									  utc.tm_year,
									  utc.tm_hour,
									  utc.tm_min,
									  utc.tm_sec));
	}
	if (to_http_date(version->deprecated_at, &utc))
	{
		TimestampTz since_1970 = version->deprecated_at - SetEpochTimestamp();

		relation = "deprecation";
		headers = idem_headers_add(headers,
								   "deprecation",
								   psprintf("@" INT64_FORMAT, since_1970 / USECS_PER_SEC));
	}
	if (version->link && relation)
		headers = idem_headers_add(headers,
								   "link",
								   psprintf("<%s>; rel=\"%s\"", version->link, relation));
	return headers;
}

/*
 * A cache may keep a 404 or a 410 unless it is told not to (RFC 9110, section
 * 15.1), and would go on sending it after the version is defined or reopened.
 */
static IdemResponse
uncacheable_problem(int status, const char *code, const char *detail, List *headers)
{
	return idem_problem(status,
						code,
						detail,
						NULL,
						idem_headers_add(headers, "cache-control", "no-store"));
}

static IdemResult
answer_for_version(const char *name, const Version *version, TimestampTz now)
{
	List *headers = version_headers(version);
	IdemResult result;

	if (now >= version->sunset_at)
	{
		result = idem_result(IDEM_GONE, name, 410);
		result.response = uncacheable_problem(410,
											  "version_gone",
											  "This version of the API has been turned off.",
											  headers);
		return result;
	}
	result = idem_result(now >= version->deprecated_at ? IDEM_DEPRECATED : IDEM_CURRENT,
						 name,
						 IDEM_NO_STATUS);
	result.response.headers = idem_headers_build(headers);
	return result;
}

/*
 * Both arguments may come straight from a request, so their length is never an
 * error: an overlong version is unknown, and an overlong client is cut.
 */
Datum
idem_api_use(PG_FUNCTION_ARGS)
{
	const char *name = idem_arg_text(fcinfo, 0, "version");
	const char *client = idem_arg_text_or(fcinfo, 1, "");
	TimestampTz now = GetCurrentTimestamp();
	ItemPointerData row;
	IdemTable table;
	IdemResult result;
	Version version;
	bool known;

	idem_require_grant("idem_api_use()", IDEM_READ);
	idem_table_open(&table, &versions, AccessShareLock);
	known = strlen(name) <= IDEM_MAX_NAME && find_version(&table, name, &version, &row);
	idem_table_close(&table);

	if (known)
	{
		idem_usage_count(name, client, now);
		result = answer_for_version(name, &version, now);
	}
	else
	{
		result = idem_result(IDEM_UNKNOWN, NULL, 404);
		result.response =
			uncacheable_problem(404, "version_unknown", "The API has no such version.", NIL);
	}
	return idem_return_result(fcinfo, &result);
}
