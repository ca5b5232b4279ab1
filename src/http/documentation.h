/*
 * documentation.h
 *	  The page to which the refusals of idem_http_reserve() link.
 */
#ifndef IDEM_DOCUMENTATION_H
#define IDEM_DOCUMENTATION_H

/* The setting idempotency.documentation_url, or NULL if it is empty. */
extern const char *idem_documentation_url(void);

extern void idem_documentation_init(void);

#endif
