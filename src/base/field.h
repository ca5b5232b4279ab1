/*
 * field.h
 *	  Typed, nullable values: the columns of a row, a result or a query.
 */
#ifndef IDEM_FIELD_H
#define IDEM_FIELD_H

#include "catalog/pg_type_d.h"
#include "utils/builtins.h"

#include "base/clock.h"

typedef struct IdemField
{
	Datum value;
	Oid type;
	bool isnull;
} IdemField;

static inline IdemField
idem_field_if(bool present, Oid type, Datum value)
{
	return (IdemField){.value = value, .type = type, .isnull = !present};
}

static inline IdemField
idem_field(Oid type, Datum value)
{
	return idem_field_if(true, type, value);
}

/* For a type passed by reference; a null pointer is NULL. */
static inline IdemField
idem_pointer_field(Oid type, const void *pointer)
{
	return idem_field_if(pointer != NULL, type, PointerGetDatum(pointer));
}

static inline IdemField
idem_text_field(const char *string)
{
	return idem_pointer_field(TEXTOID, string ? cstring_to_text(string) : NULL);
}

static inline IdemField
idem_time_field(TimestampTz moment)
{
	return idem_field_if(moment != IDEM_NEVER, TIMESTAMPTZOID, TimestampTzGetDatum(moment));
}

static inline void *
idem_field_pointer(IdemField field)
{
	return field.isnull ? NULL : DatumGetPointer(field.value);
}

static inline char *
idem_field_text(IdemField field)
{
	return field.isnull ? NULL : TextDatumGetCString(field.value);
}

static inline TimestampTz
idem_field_time(IdemField field)
{
	return field.isnull ? IDEM_NEVER : DatumGetTimestampTz(field.value);
}

#endif
