/*
 * standby.h
 *	  Keeping a replay from outrunning the synchronous standby.
 */
#ifndef IDEM_STANDBY_H
#define IDEM_STANDBY_H

#include "keys/store.h"

extern void idem_standby_init(void);
extern void idem_standby_must_have(IdemStore *store, const IdemFound *found);

#endif
