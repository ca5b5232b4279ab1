/*
 * query_string.h
 *	  Finding an id in the query of a URL.
 */
#ifndef IDEM_QUERY_STRING_H
#define IDEM_QUERY_STRING_H

/*
 * Set *id to the parameter's decoded value, or to NULL if it is absent or empty.
 * Return NULL, or what to tell the sender.
 */
extern const char *idem_query_string_id(const char *query, const char *name, const char **id);

#endif
