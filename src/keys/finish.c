/*
 * finish.c
 *	  What the holder of a key does with it: complete, release, checkpoint, hand back.
 *
 * Completing a plain reservation inserts the key's only row.  A lease is a row
 * already, and the token is all that entitles a caller to change it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/errors.h"
#include "keys/keys.h"
#include "keys/lease.h"
#include "keys/reservations.h"
#include "keys/steps.h"

/* The least that idempotency.ttl can be. */
#define SHORTEST_TTL (USECS_PER_SEC / 1000)

/* A change to a lease. */
typedef struct Change
{
	enum
	{
		CHECKPOINT,
		COMPLETE,
		HAND_BACK,
		RELEASE
	} action;
	Jsonb *progress;       /* for CHECKPOINT and HAND_BACK */
	IdemDuration lease;    /* for CHECKPOINT */
	IdemResponse response; /* for COMPLETE */
	bool park;             /* for HAND_BACK */
	IdemDuration ttl;      /* for HAND_BACK */
} Change;

static void
check_lease_token(IdemKey id, int64 token, const IdemFound *found)
{
	bool taken_over = found->pending_token != 0 && found->pending_token != token;

	if (!found->exists || !idem_row_is_lease(&found->row) || found->row.token != token ||
		taken_over)
		ereport(ERROR,
				errcode(ERRCODE_IDEM_LEASE_LOST),
				errmsg("the lease on key %s is lost", idem_quote(id.key)),
				errdetail("Another attempt has taken the key over, or it was completed or released."),
				errhint("Roll back, and leave the work to the current holder."));
}

static bool
write_lease_change(IdemStore *store, IdemFound *found, const Change *change, IdemRow *row,
				   bool wait)
{
	TimestampTz now = GetCurrentTimestamp();

	if (change->action == RELEASE)
		return store->ops->delete (store, found, wait);

	if (change->progress)
		row->progress = change->progress;

	if (change->action == COMPLETE)
		idem_row_complete(row, change->response, now);
	else if (change->action == HAND_BACK)
	{
		idem_lease_grant(row, IDEM_UNSET, now);
		row->lapses_at = change->park ? IDEM_FAR_FUTURE : now;
		if (change->ttl > 0)
			row->ttl = change->ttl;
	}
	else
	{
		if (change->lease > 0)
			row->lease = change->lease;
		row->lapses_at = change->lease == 0 ? now : now + row->lease;
	}
	return store->ops->update(store, found, row, wait);
}

/*
 * Change a lease, and return its new row.
 *
 * Another transaction may be changing the row.  If it has the same token, as a
 * heartbeat does, we wait for it.  If it is taking the lease over, we must fail
 * at once instead, or a stalled holder would hang for as long as its
 * successor's transaction.
 *
 * A takeover holds the key's lock while it writes.  So with that lock in hand,
 * check_lease_token() has seen every takeover, and it is safe to wait for the
 * row.  Without the lock we write only if that needs no wait, and otherwise
 * wait for the lock and look again.
 */
static IdemRow
change_lease(const char *scope, const char *key, int64 token, const Change *change)
{
	IdemKey id = {scope, IDEM_KIND_REQUEST, key};
	LOCKTAG lock = idem_lock_for(id);
	IdemStore store;
	IdemRow row;
	bool written = false;

	idem_store_open(&store, RowExclusiveLock);
	while (!written)
	{
		bool locked = idem_lock_try(&lock);
		IdemFound found;

		CHECK_FOR_INTERRUPTS();
		store.ops->find(&store, id, &found);
		check_lease_token(id, token, &found);
		idem_row_check(&found.row);
		idem_lease_check_snapshot(&found);

		row = found.row;
		written = write_lease_change(&store, &found, change, &row, locked);
		if (locked)
			idem_lock_release(&lock, CurTransactionResourceOwner);
		else if (!written)
			idem_lock_wait(&lock);
	}
	if (change->action == COMPLETE)
		idem_steps_expire(&store, id, row.expires_at);
	else if (change->action == RELEASE)
		idem_steps_delete(&store, id);
	idem_store_close(&store);

	if (change->action == CHECKPOINT)
		idem_reservation_open_lease(id, token);
	else
		idem_reservation_close_lease(id);
	return row;
}

/* The plain reservation that a call means.  If it means a lease, set *token and return NULL. */
static IdemReservation *
resolve_reservation(const char *scope, const char *key, int64 *token)
{
	IdemReservation *reservation;

	if (*token != IDEM_NO_TOKEN)
		return NULL;

	reservation = idem_reservation_find((IdemKey){scope, NULL, key});
	if (reservation == NULL)
		ereport(ERROR,
				errcode(ERRCODE_IDEM_NOT_RESERVED),
				errmsg("this transaction holds no reservation of key %s", idem_quote(key)),
				errhint("Finish a key only after it was granted, once, and in the same transaction. To finish a lease in another transaction, pass its token."));
	*token = reservation->row.token;
	return *token == IDEM_NO_TOKEN ? reservation : NULL;
}

/*
 * A rival that completed the key after we reserved it has a row for one ttl.
 * After that the row may have been purged, and we could not tell that we lost.
 * The shortest ttl asks for a key that is forgotten at once, and is left alone.
 */
static void
check_within_ttl(const IdemRow *reserved)
{
	if (reserved->ttl > SHORTEST_TTL &&
		GetCurrentTimestamp() - reserved->created_at > reserved->ttl)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("key %s has been reserved for longer than its ttl",
					   idem_quote(reserved->id.key)),
				errdetail("Another node may have completed the key, and forgotten it since."),
				errhint("Give it a ttl that outlasts the transaction."));
}

/* Store the response, and return when the key expires. */
TimestampTz
idem_key_complete(const char *scope, const char *key, int64 token, IdemResponse response)
{
	IdemReservation *reservation = resolve_reservation(scope, key, &token);
	IdemStore store;
	IdemRow row;

	if (reservation == NULL)
		return change_lease(scope, key, token, &(Change){COMPLETE, .response = response})
			.expires_at;

	idem_store_open(&store, RowExclusiveLock);
	row = reservation->row;
	idem_row_complete(&row, response, GetCurrentTimestamp());
	if (!store.ops->insert(&store, &row, reservation->replaced))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("another transaction has stored key %s", idem_quote(key)),
				errhint("Retry the transaction, which will replay the other one's response."));
	if (store.ops->rivals_can_reserve)
		check_within_ttl(&reservation->row);
	idem_store_close(&store);

	idem_reservation_close(reservation);
	return row.expires_at;
}

void
idem_key_release(const char *scope, const char *key, int64 token)
{
	IdemReservation *reservation = resolve_reservation(scope, key, &token);

	if (reservation)
		idem_reservation_close(reservation);
	else
		(void) change_lease(scope, key, token, &(Change){RELEASE});
}

/* Save progress and renew the lease, and return when it now lapses. */
TimestampTz
idem_key_checkpoint(const char *scope, const char *key, int64 token, Jsonb *progress,
					IdemDuration lease)
{
	return change_lease(scope, key, token, &(Change){CHECKPOINT, progress, lease}).lapses_at;
}

/*
 * End a lease without finishing its key: let it lapse now, or park it.  It gets
 * a new token, which is returned, so that nothing that its holder still has
 * under way can change it.
 */
int64
idem_key_hand_back(IdemKey id, int64 token, Jsonb *progress, bool park, IdemDuration ttl)
{
	Change change = {HAND_BACK, progress, .park = park, .ttl = ttl};

	return change_lease(id.scope, id.key, token, &change).token;
}
