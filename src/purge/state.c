/*
 * state.c
 *	  How the purge of each database is doing.
 *
 * The state is a small file for each database, in the server's directory of
 * temporary files, which a restart empties and a base backup leaves out.
 *
 * Shared memory would not do.  A library that was not preloaded can only use
 * the server's spare shared memory, and one query that overflows the lock table
 * takes all of that until the next restart.
 *
 * Writers do not lock each other out.  If two overlap, the cost is one worker
 * too many, or a status that is one purge out of date.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "catalog/pg_tablespace_d.h"
#include "mb/pg_wchar.h"
#include "storage/fd.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "purge/state.h"

static int
open_state_file(Oid database, int flags)
{
	char directory[MAXPGPATH];
	char path[MAXPGPATH * 2];

	/* The server makes this directory only when it first needs it. */
	TempTablespacePath(directory, DEFAULTTABLESPACE_OID);
	if (flags & O_CREAT)
		(void) MakePGDirectory(directory);

	snprintf(path, sizeof(path), "%s/" PG_TEMP_FILE_PREFIX ".idempotency.%u", directory, database);
	return BasicOpenFile(path, flags | PG_BINARY);
}

/* A state that cannot be read is that of a database which has never been purged. */
IdemPurgeState
idem_purge_state_read(Oid database)
{
	IdemPurgeState state = {0};
	int file = open_state_file(database, O_RDONLY);

	if (file >= 0)
	{
		if (read(file, &state, sizeof(state)) < 0)
			state = (IdemPurgeState){0};
		close(file);
	}
	state.error[IDEM_PURGE_ERROR_SIZE - 1] = '\0';
	return state;
}

/* Return false, with errno set, if the file cannot be written. */
bool
idem_purge_state_write(Oid database, const IdemPurgeState *state)
{
	int file = open_state_file(database, O_WRONLY | O_CREAT);
	bool written;

	if (file < 0)
		return false;
	written = write(file, state, sizeof(*state)) == sizeof(*state);
	return close(file) == 0 && written;
}

/* Note that a purge failed or, given NULL, that it succeeded. */
void
idem_purge_state_set_result(IdemPurgeState *state, const char *error)
{
	memset(state->error, 0, sizeof(state->error));
	if (error == NULL)
		state->purged_at = GetCurrentTimestamp();
	else
		memcpy(state->error,
			   error,
			   pg_mbcliplen(error, (int) strlen(error), sizeof(state->error) - 1));
}
