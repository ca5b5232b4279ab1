/*
 * returns.h
 *	  Returning values from an SQL function.
 */
#ifndef IDEM_RETURNS_H
#define IDEM_RETURNS_H

#include "fmgr.h"

#include "base/field.h"

extern Datum idem_return(FunctionCallInfo fcinfo, IdemField field);
extern Datum idem_return_row(FunctionCallInfo fcinfo, const IdemField *fields, int count);

/* A set-returning function begins, adds its rows, and returns (Datum) 0. */
extern void idem_rows_begin(FunctionCallInfo fcinfo);
extern void idem_rows_add(FunctionCallInfo fcinfo, const IdemField *fields, int count);

#endif
