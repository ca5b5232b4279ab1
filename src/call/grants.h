/*
 * grants.h
 *	  The roles that idem_grant() has let in.
 */
#ifndef IDEM_GRANTS_H
#define IDEM_GRANTS_H

/* Something that can take over from the table of grants.  It is asked with that table locked. */
typedef struct IdemGrantKeeper
{
	bool (*in_charge)(void);
	bool (*has_grant)(Oid role);
	bool (*set_grant)(Oid role, bool wanted);
} IdemGrantKeeper;

extern const IdemGrantKeeper *idem_other_grant_keeper;

extern bool idem_has_grant(Oid role);
extern bool idem_set_grant(Oid role, bool wanted);

#endif
