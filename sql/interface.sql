-- The whole public interface.  Programs depend on every line of the output, so
-- once a version is released, lines may be added to or extended but not removed.
\pset format unaligned
\pset tuples_only on

CREATE TEMP VIEW members AS
SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
FROM pg_depend
WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'idempotency')
  AND (classid <> 'pg_type'::regclass OR objid IN (SELECT reltype FROM pg_class WHERE relkind = 'c'));

-- Functions.
SELECT format(E'%s(%s)\n    -> %s, %s', proname, pg_get_function_arguments(oid),
              pg_get_function_result(oid),
              CASE provolatile WHEN 'i' THEN 'immutable' WHEN 's' THEN 'stable' ELSE 'volatile' END)
FROM pg_proc JOIN members ON (classid, objid) = ('pg_proc'::regclass, oid)
WHERE pronamespace <> 'idem_store'::regnamespace ORDER BY proname, pronargs;

-- The result types, and the tables that are dumped.
SELECT format('%s(%s)', attrelid::regclass,
              string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum))
FROM pg_attribute
WHERE attnum > 0 AND (attrelid = ANY ('{idem_result, idem_cache_result}'::regclass[]) OR attrelid IN (
    SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'idempotency'))
GROUP BY attrelid ORDER BY attrelid::regclass::text COLLATE "C";

-- Settings.
LOAD 'idempotency';
SELECT name, context, boot_val, unit FROM pg_settings WHERE name LIKE 'idempotency.%'
ORDER BY name COLLATE "C";

-- No overload has a default, which could make an older call ambiguous, and no object lacks a comment.
SELECT proname FROM pg_proc JOIN members ON (classid, objid) = ('pg_proc'::regclass, oid)
WHERE pronargdefaults > 0
  AND pronargs > ANY (SELECT pronargs FROM pg_proc AS other WHERE other.proname = pg_proc.proname);
SELECT name FROM members
WHERE NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid) = (classid, objid));
SELECT indexrelid::regclass FROM pg_index JOIN members ON (classid, objid) = ('pg_class'::regclass, indrelid)
WHERE NOT indisprimary AND obj_description(indexrelid, 'pg_class') IS NULL;
