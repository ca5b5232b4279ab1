/*
 * reservations.c
 *	  The keys that this transaction has reserved and not yet completed or released.
 *
 * A plain reservation is written nowhere: it is an entry here and the key's
 * lock, and both go with the savepoint or transaction that made them.  A lease
 * is a row, and has an entry only so that idem_current_key() knows of it and
 * so that this transaction can finish it without quoting the token.
 *
 * Closing a reservation from inside a later savepoint only marks it, because a
 * rollback would reopen it.  It is dropped, and its lock let go, once its
 * opening and closing can only be undone together.  From then on the
 * uncommitted row is what keeps other transactions away.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/errors.h"
#include "base/settings.h"
#include "keys/reservations.h"

/* Oldest first, in TopTransactionContext. */
static dlist_head reservations = DLIST_STATIC_INIT(reservations);
static int reservation_count;

static bool
is_lease(const IdemReservation *reservation)
{
	return reservation->row.token != 0;
}

/* A NULL kind matches any. */
static bool
is_for(const IdemReservation *reservation, IdemKey id)
{
	const IdemKey *own = &reservation->row.id;

	return strcmp(own->key, id.key) == 0 && strcmp(own->scope, id.scope) == 0 &&
		   (id.kind == NULL || strcmp(own->kind, id.kind) == 0);
}

static void *
pack(char **space, const void *data, Size size)
{
	void *copy = memcpy(*space, data, size);

	*space += size;
	return copy;
}

/* Add an entry, in one allocation with everything that its row points to. */
static IdemReservation *
add(const IdemRow *row)
{
	Size fingerprint = row->fingerprint ? VARSIZE_ANY(row->fingerprint) : 0;
	Size scope = strlen(row->id.scope) + 1;
	Size kind = strlen(row->id.kind) + 1;
	Size key = strlen(row->id.key) + 1;
	Size operation = strlen(row->operation) + 1;
	IdemReservation *reservation;
	char *space;

	if (reservation_count >= idem_max_open_reservations)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("this transaction already has %d reservations open", reservation_count),
			errdetail(
				"One that was finished inside a later savepoint counts until that savepoint is released."),
			errhint(
				"Complete each key before reserving the next, or raise idempotency.max_open_reservations."));

	reservation = MemoryContextAlloc(TopTransactionContext, sizeof(IdemReservation) + fingerprint +
																scope + kind + key + operation);
	*reservation = (IdemReservation){.row = *row, .opened_level = GetCurrentTransactionNestLevel()};
	space = (char *) (reservation + 1);
	if (row->fingerprint)
		reservation->row.fingerprint = pack(&space, row->fingerprint, fingerprint);
	reservation->row.id.scope = pack(&space, row->id.scope, scope);
	reservation->row.id.kind = pack(&space, row->id.kind, kind);
	reservation->row.id.key = pack(&space, row->id.key, key);
	reservation->row.operation = pack(&space, row->operation, operation);

	dlist_push_tail(&reservations, &reservation->link);
	reservation_count++;
	return reservation;
}

/* Remove an entry.  Without an owner, its lock is left to the rollback that is under way. */
static void
drop(IdemReservation *reservation, ResourceOwner lock_owner)
{
	if (lock_owner && !is_lease(reservation))
		idem_lock_release(&reservation->lock, lock_owner);
	dlist_delete(&reservation->link);
	reservation_count--;
	pfree(reservation);
}

/* Take over a lock that the current savepoint has just acquired. */
void
idem_reservation_open(const IdemRow *row, const LOCKTAG *lock, bool replacing)
{
	IdemReservation *reservation = add(row);

	reservation->lock = *lock;
	reservation->replacing = replacing;
}

/* Make a lease the latest reservation, whether or not it is one already. */
void
idem_reservation_open_lease(IdemKey id, int64 token)
{
	IdemReservation *earlier = idem_reservation_find(id);
	IdemRow row = idem_row_new(id, 0);

	if (earlier && earlier == idem_reservation_latest())
		return;
	if (earlier && earlier->opened_level == GetCurrentTransactionNestLevel())
	{
		dlist_move_tail(&reservations, &earlier->link);
		return;
	}
	row.token = token;
	add(&row)->shadowed = earlier;
}

void
idem_reservation_close(IdemReservation *reservation)
{
	reservation->closed_level = GetCurrentTransactionNestLevel();
	if (reservation->closed_level == reservation->opened_level)
		drop(reservation, CurTransactionResourceOwner);
}

/* A lease has one entry for each savepoint that made it the latest, or none. */
void
idem_reservation_close_lease(IdemKey id)
{
	IdemReservation *reservation;

	while ((reservation = idem_reservation_find(id)) != NULL && is_lease(reservation))
		idem_reservation_close(reservation);
}

static IdemReservation *
find_latest(const IdemKey *id)
{
	dlist_iter iter;

	dlist_reverse_foreach (iter, &reservations)
	{
		IdemReservation *reservation = dlist_container(IdemReservation, link, iter.cur);

		if (reservation->closed_level == 0 && (id == NULL || is_for(reservation, *id)))
			return reservation;
	}
	return NULL;
}

/* The key's open reservation, or NULL.  If id.kind is NULL, the latest of any kind. */
IdemReservation *
idem_reservation_find(IdemKey id)
{
	return find_latest(&id);
}

IdemReservation *
idem_reservation_latest(void)
{
	return find_latest(NULL);
}

static void
check_none_open(void)
{
	dlist_iter iter;

	dlist_foreach (iter, &reservations)
	{
		IdemReservation *reservation = dlist_container(IdemReservation, link, iter.cur);

		if (reservation->closed_level == 0 && !is_lease(reservation))
			ereport(
				ERROR, errcode(ERRCODE_IDEM_OPEN_AT_COMMIT),
				errmsg("cannot commit while key %s is reserved and not completed",
					   idem_quote(reservation->row.id.key)),
				errdetail("The transaction is rolled back, with everything that it wrote."),
				errhint(
					"Start with BEGIN, and on the same connection call idem_complete() or idem_release() before COMMIT, or end with ROLLBACK."));
	}
}

static void
at_transaction_event(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		check_none_open();
	else
	{
		dlist_init(&reservations);
		reservation_count = 0;
	}
}

/* Hand an entry on to the parent of a savepoint that is being released. */
static void
hand_on(IdemReservation *reservation, int parent_level)
{
	IdemReservation *shadowed = reservation->shadowed;

	reservation->opened_level = Min(reservation->opened_level, parent_level);
	reservation->closed_level = Min(reservation->closed_level, parent_level);
	if (reservation->closed_level == reservation->opened_level)
		drop(reservation, ResourceOwnerGetParent(CurTransactionResourceOwner));
	else if (shadowed && shadowed->opened_level == reservation->opened_level)
	{
		reservation->shadowed = shadowed->shadowed;
		drop(shadowed, NULL);
	}
}

static void
at_savepoint_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent, void *unused)
{
	int level = GetCurrentTransactionNestLevel();
	dlist_mutable_iter iter;

	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;

	dlist_foreach_modify (iter, &reservations)
	{
		IdemReservation *reservation = dlist_container(IdemReservation, link, iter.cur);

		if (event == SUBXACT_EVENT_COMMIT_SUB)
			hand_on(reservation, level - 1);
		else if (reservation->opened_level == level)
			drop(reservation, NULL);
		else if (reservation->closed_level == level)
			reservation->closed_level = 0;
	}
}

void
idem_reservations_init(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_savepoint_event, NULL);
}
