/*
 * xlocale.h
 *	  Found only if the system has no header of this name.
 *
 * A PostgreSQL 18 that was built against glibc before 2.26, as conda-forge's
 * is, includes it from c.h.  Later versions declare all of it in locale.h.
 */
#include <locale.h>
