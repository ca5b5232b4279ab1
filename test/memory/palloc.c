/*
 * palloc.c
 *	  Linked into the extension for valgrind, in front of the server's palloc().
 *
 * A packaged server recycles memory without telling valgrind, to which a new
 * chunk then looks initialized.  This marks it, and a margin after it, as not.
 */
#include "postgres.h"

#include <valgrind/memcheck.h>

#define MARGIN 16

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names */
extern void *__real_palloc(Size size);
extern void *__wrap_palloc(Size size);

void *
__wrap_palloc(Size size)
{
	void *chunk = __real_palloc(size + MARGIN);

	(void) VALGRIND_MAKE_MEM_UNDEFINED(chunk, size + MARGIN);
	return chunk;
}
/* NOLINTEND(bugprone-reserved-identifier) */
