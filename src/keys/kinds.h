/*
 * kinds.h
 *	  The kinds of key.  A feature registers its own from _PG_init().
 */
#ifndef IDEM_KINDS_H
#define IDEM_KINDS_H

#include "nodes/pg_list.h"

/* Their names.  Kind comes before key in the index, so a key is found by trying each. */
extern List *idem_kinds;

extern void idem_register_kind(const char *kind);
extern const char *idem_kind_named(const char *name);

#endif
