/*
 * lease.h
 *	  Rules that taking a lease and using one have in common.
 */
#ifndef IDEM_LEASE_H
#define IDEM_LEASE_H

#include "keys/store.h"

extern void idem_lease_grant(IdemRow *row, IdemDuration lease, TimestampTz now);
extern void idem_lease_check_snapshot(const IdemFound *found);

#endif
