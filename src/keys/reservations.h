/*
 * reservations.h
 *	  The keys that this transaction has reserved and not yet completed or released.
 */
#ifndef IDEM_RESERVATIONS_H
#define IDEM_RESERVATIONS_H

#include "lib/ilist.h"

#include "keys/lock.h"

typedef struct IdemReservation
{
	/* What completion will store.  Of a lease, only the id and the token are kept here. */
	IdemRow row;
	TimestampTz replaced; /* when the key's old row expired, or IDEM_NEVER */
	LOCKTAG lock;         /* held, unless this is a lease */

	/* Private to reservations.c. */
	dlist_node link;
	int opened_level;
	int closed_level;                 /* 0 while it is open */
	struct IdemReservation *shadowed; /* the same lease's entry in an outer savepoint */
} IdemReservation;

extern void idem_reservations_init(void);
extern void idem_reservations_settle(void);
extern void idem_reservation_open(const IdemRow *row, const LOCKTAG *lock, TimestampTz replaced);
extern void idem_reservation_open_lease(IdemKey id, int64 token);
extern void idem_reservation_close(IdemReservation *reservation);
extern void idem_reservation_close_lease(IdemKey id);
extern IdemReservation *idem_reservation_find(IdemKey id);
extern IdemReservation *idem_reservation_latest(void);

#endif
