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
reservation_is_lease(const IdemReservation *reservation)
{
	return reservation->row.token != 0;
}

/* A NULL kind matches any. */
static bool
reservation_is_for(const IdemReservation *reservation, IdemKey id)
{
	const IdemKey *own = &reservation->row.id;

	return strcmp(own->key, id.key) == 0 && strcmp(own->scope, id.scope) == 0 &&
		   (id.kind == NULL || strcmp(own->kind, id.kind) == 0);
}

static void *
pack_bytes(char **space, const void *data, Size size)
{
	void *copy = memcpy(*space, data, size);

	*space += size;
	return copy;
}

/* Add an entry, in one allocation with everything that its row points to. */
static IdemReservation *
add_reservation(const IdemRow *row)
{
	Size fingerprint = row->fingerprint ? VARSIZE_ANY(row->fingerprint) : 0;
	Size scope = strlen(row->id.scope) + 1;
	Size kind = strlen(row->id.kind) + 1;
	Size key = strlen(row->id.key) + 1;
	Size operation = strlen(row->operation) + 1;
	IdemReservation *reservation;
	char *space;

	if (reservation_count >= idem_max_open_reservations)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("this transaction already has %d reservations open", reservation_count),
				errdetail("One that was finished inside a later savepoint counts until that savepoint is released."),
				errhint("Complete each key before reserving the next, or raise idempotency.max_open_reservations."));

	reservation =
		MemoryContextAlloc(TopTransactionContext,
						   sizeof(IdemReservation) + fingerprint + scope + kind + key + operation);
	*reservation = (IdemReservation){.row = *row, .opened_level = GetCurrentTransactionNestLevel()};
	space = (char *) (reservation + 1);
	if (row->fingerprint)
		reservation->row.fingerprint = pack_bytes(&space, row->fingerprint, fingerprint);
	reservation->row.id.scope = pack_bytes(&space, row->id.scope, scope);
	reservation->row.id.kind = pack_bytes(&space, row->id.kind, kind);
	reservation->row.id.key = pack_bytes(&space, row->id.key, key);
	reservation->row.operation = pack_bytes(&space, row->operation, operation);

	dlist_push_tail(&reservations, &reservation->link);
	reservation_count++;
	return reservation;
}

/*
 * Remove an entry, and release its key's lock from the given resource owner.
 * During a rollback pass NULL: the server is about to release the lock itself.
 */
static void
drop_reservation(IdemReservation *reservation, ResourceOwner lock_owner)
{
	if (lock_owner && !reservation_is_lease(reservation))
		idem_lock_release(&reservation->lock, lock_owner);
	dlist_delete(&reservation->link);
	reservation_count--;
	pfree(reservation);
}

/*
 * Record a plain reservation.  The current savepoint has just acquired the
 * key's lock, and from here on it is this file that releases it.
 */
void
idem_reservation_open(const IdemRow *row, const LOCKTAG *lock, TimestampTz replaced)
{
	IdemReservation *reservation = add_reservation(row);

	reservation->lock = *lock;
	reservation->replaced = replaced;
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
	add_reservation(&row)->shadowed = earlier;
}

void
idem_reservation_close(IdemReservation *reservation)
{
	reservation->closed_level = GetCurrentTransactionNestLevel();
	if (reservation->closed_level == reservation->opened_level)
		drop_reservation(reservation, CurTransactionResourceOwner);
}

/* A lease has one entry for each savepoint that made it the latest, or none. */
void
idem_reservation_close_lease(IdemKey id)
{
	IdemReservation *reservation;

	while ((reservation = idem_reservation_find(id)) != NULL && reservation_is_lease(reservation))
		idem_reservation_close(reservation);
}

static IdemReservation *
find_latest_reservation(const IdemKey *id)
{
	dlist_iter iter;

	dlist_reverse_foreach (iter, &reservations)
	{
		IdemReservation *reservation = dlist_container(IdemReservation, link, iter.cur);

		if (reservation->closed_level == 0 && (id == NULL || reservation_is_for(reservation, *id)))
			return reservation;
	}
	return NULL;
}

/* The key's open reservation, or NULL.  If id.kind is NULL, the latest of any kind. */
IdemReservation *
idem_reservation_find(IdemKey id)
{
	return find_latest_reservation(&id);
}

IdemReservation *
idem_reservation_latest(void)
{
	return find_latest_reservation(NULL);
}

static void
check_none_open(void)
{
	dlist_iter iter;

	dlist_foreach (iter, &reservations)
	{
		IdemReservation *reservation = dlist_container(IdemReservation, link, iter.cur);

		if (reservation->closed_level == 0 && !reservation_is_lease(reservation))
			ereport(ERROR,
					errcode(ERRCODE_IDEM_OPEN_AT_COMMIT),
					errmsg("cannot commit while key %s is reserved and not completed",
						   idem_quote(reservation->row.id.key)),
					errdetail("The transaction is rolled back, with everything that it wrote."),
					errhint("Start with BEGIN, and on the same connection call idem_complete() or idem_release() before COMMIT, or end with ROLLBACK."));
	}
}

/* Do to the reservations what COMMIT would.  A savepoint's rollback reopens the leases. */
void
idem_reservations_settle(void)
{
	IdemReservation *lease;

	check_none_open();
	while ((lease = idem_reservation_latest()) != NULL)
		idem_reservation_close(lease);
}

/*
 * Just before a commit an error still rolls the transaction back, so that is
 * where a forgotten reservation is caught.  After any other event the server
 * frees the entries' memory and their locks, and only the list must be emptied.
 */
static void
reservations_at_transaction_end(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		check_none_open();
	else
	{
		dlist_init(&reservations);
		reservation_count = 0;
	}
}

/*
 * A savepoint is being released, so what it opened or closed now counts as its
 * parent's doing.  If the opening and the closing end up at one level, no
 * rollback can reopen the reservation, and it is dropped.  By now the server
 * has moved the key's lock to the parent's resource owner.
 */
static void
hand_reservation_to_parent(IdemReservation *reservation, int parent_level)
{
	IdemReservation *shadowed = reservation->shadowed;

	reservation->opened_level = Min(reservation->opened_level, parent_level);
	reservation->closed_level = Min(reservation->closed_level, parent_level);
	if (reservation->closed_level == reservation->opened_level)
		drop_reservation(reservation, ResourceOwnerGetParent(CurTransactionResourceOwner));
	else if (shadowed && shadowed->opened_level == reservation->opened_level)
	{
		reservation->shadowed = shadowed->shadowed;
		drop_reservation(shadowed, NULL);
	}
}

/* A rollback to a savepoint drops what was reserved since, and reopens what was finished since. */
static void
reservations_at_savepoint_end(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
							  void *unused)
{
	int level = GetCurrentTransactionNestLevel();
	dlist_mutable_iter iter;

	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;

	dlist_foreach_modify (iter, &reservations)
	{
		IdemReservation *reservation = dlist_container(IdemReservation, link, iter.cur);

		if (event == SUBXACT_EVENT_COMMIT_SUB)
			hand_reservation_to_parent(reservation, level - 1);
		else if (reservation->opened_level == level)
			drop_reservation(reservation, NULL);
		else if (reservation->closed_level == level)
			reservation->closed_level = 0;
	}
}

void
idem_reservations_init(void)
{
	RegisterXactCallback(reservations_at_transaction_end, NULL);
	RegisterSubXactCallback(reservations_at_savepoint_end, NULL);
}
