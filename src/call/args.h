/*
 * args.h
 *	  Reading the arguments of an SQL function.
 */
#ifndef IDEM_ARGS_H
#define IDEM_ARGS_H

#include "catalog/pg_type_d.h"
#include "fmgr.h"
#include "utils/jsonb.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/settings.h"

/* The longest scope or key, in bytes. */
#define IDEM_MAX_NAME 255

static inline bool
idem_arg_given(FunctionCallInfo fcinfo, int n)
{
	return n < PG_NARGS() && !PG_ARGISNULL(n);
}

/* These take NULL to mean that the argument is not given. */
extern bool idem_arg(FunctionCallInfo fcinfo, int n, Oid type, Datum *value);
extern const char *idem_arg_text_or(FunctionCallInfo fcinfo, int n, const char *fallback);
extern bool idem_arg_bool_or(FunctionCallInfo fcinfo, int n, bool fallback);
extern int idem_arg_text_array_length(FunctionCallInfo fcinfo, int n);
extern Jsonb *idem_arg_jsonb(FunctionCallInfo fcinfo, int n, const char *name);
extern IdemDuration idem_arg_duration(FunctionCallInfo fcinfo, int n, const char *name);
extern IdemDuration idem_arg_lifetime(FunctionCallInfo fcinfo, int n, const char *name);
extern IdemDuration idem_arg_ttl(FunctionCallInfo fcinfo, int n, const IdemLifetime *setting);

/* These refuse NULL. */
extern Datum idem_arg_required(FunctionCallInfo fcinfo, int n, Oid type, const char *name);
extern const char *idem_arg_text(FunctionCallInfo fcinfo, int n, const char *name);
extern const char *idem_arg_name(FunctionCallInfo fcinfo, int n, const char *name);
extern char **idem_arg_text_array(FunctionCallInfo fcinfo, int n, const char *name, int *count);

extern int idem_compare_strings(const void *left, const void *right);
extern void idem_check_name(Size length, const char *name);
extern void idem_check_size(Size size, const char *name);
extern IDEM_NORETURN void idem_wrong_declaration(FunctionCallInfo fcinfo);

#endif
