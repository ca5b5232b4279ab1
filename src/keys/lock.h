/*
 * lock.h
 *	  The lock that a transaction must hold to make a key its own.
 */
#ifndef IDEM_KEY_LOCK_H
#define IDEM_KEY_LOCK_H

#include "base/lock.h"
#include "keys/row.h"

extern LOCKTAG idem_lock_for(IdemKey id);

#endif
