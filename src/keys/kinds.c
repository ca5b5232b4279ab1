/*
 * kinds.c
 *	  The kinds of key, which keep a request's key apart from an event's id.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "keys/kinds.h"

List *idem_kinds = NIL;

void
idem_register_kind(const char *kind)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	idem_kinds = lappend(idem_kinds, pstrdup(kind));
	MemoryContextSwitchTo(caller);
}

/* The kind as it is stored, given its name in any letter case. */
const char *
idem_kind_named(const char *name)
{
	StringInfoData known;
	ListCell *cell;

	foreach (cell, idem_kinds)
		if (pg_strcasecmp(name, lfirst(cell)) == 0)
			return lfirst(cell);

	initStringInfo(&known);
	foreach (cell, idem_kinds)
		appendStringInfo(&known, "%s%s", known.len > 0 ? ", " : "", (char *) lfirst(cell));
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("kind is not known"),
			errhint("Pass one of %s.", known.data));
}
