/*
 * errors.h
 *	  The extension's SQLSTATEs, and users' text in messages.
 */
#ifndef IDEM_ERRORS_H
#define IDEM_ERRORS_H

#include "lib/stringinfo.h"
#include "utils/json.h"

#define ERRCODE_IDEM_OPEN_AT_COMMIT MAKE_SQLSTATE('I', 'D', '0', '0', '1')
#define ERRCODE_IDEM_NOT_RESERVED MAKE_SQLSTATE('I', 'D', '0', '0', '2')
#define ERRCODE_IDEM_ALREADY_RESERVED MAKE_SQLSTATE('I', 'D', '0', '0', '3')
#define ERRCODE_IDEM_LEASE_LOST MAKE_SQLSTATE('I', 'D', '0', '0', '4')

/* Quote a client's text for a message, so that it cannot forge a line of the log. */
static inline const char *
idem_quote(const char *string)
{
	StringInfoData quoted;

	initStringInfo(&quoted);
	escape_json(&quoted, string);
	return quoted.data;
}

#endif
