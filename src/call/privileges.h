/*
 * privileges.h
 *	  Who may call what.
 */
#ifndef IDEM_PRIVILEGES_H
#define IDEM_PRIVILEGES_H

typedef enum IdemAccess
{
	IDEM_READ,
	IDEM_WRITE /* refused in a read-only transaction, on a standby and in a parallel plan */
} IdemAccess;

/* Each function that touches stored data starts with one of these.  It is named as "idem_x()". */
extern void idem_require_owner(const char *function, IdemAccess access);
extern void idem_require_grant(const char *function, IdemAccess access);
extern void idem_require_monitor(const char *function);

extern bool idem_role_is_granted(Oid role);

#endif
