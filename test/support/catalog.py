"""All that a database's catalog says about the objects that were added to it, free of OIDs."""

from support.sql import Connection

# Each query gives an object's catalog and OID, a part of the object, and the facts about that part.
# What initdb made has an OID below 16384.
FACTS = """
    SELECT tableoid, oid, 'function',
           jsonb_build_array(pg_get_functiondef(oid), proowner::regrole,
                             pg_temp.sorted(coalesce(proacl, acldefault('f', proowner))))
    FROM pg_proc WHERE oid >= 16384 AND prokind <> 'a'
  UNION ALL
    SELECT tableoid, oid, 'schema',
           jsonb_build_array(nspowner::regrole,
                             pg_temp.sorted(coalesce(nspacl, acldefault('n', nspowner))))
    FROM pg_namespace
  UNION ALL
    SELECT tableoid, oid, 'type',
           jsonb_build_array(typtype, typbasetype::regtype, typnotnull, typdefault,
                             typowner::regrole,
                             pg_temp.sorted(coalesce(typacl, acldefault('T', typowner))),
                             ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = pg_type.oid
                                   ORDER BY enumsortorder))
    FROM pg_type
  UNION ALL
    SELECT c.tableoid, c.oid, 'relation',
           jsonb_build_array(c.relkind, c.relpersistence, c.relreplident, c.relrowsecurity,
                             c.relforcerowsecurity, c.relowner::regrole,
                             pg_temp.sorted(coalesce(c.relacl, acldefault('r', c.relowner))),
                             pg_temp.sorted(c.reloptions), pg_temp.sorted(toast.reloptions),
                             pg_get_indexdef(c.oid), pg_get_viewdef(c.oid))
    FROM pg_class c LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
  UNION ALL
    SELECT 'pg_class'::regclass, attrelid, 'column ' || attname,
           jsonb_build_array(rank() OVER (PARTITION BY attrelid ORDER BY attnum),
                             format_type(atttypid, atttypmod), attcollation::regcollation,
                             attnotnull, attstorage, attcompression, attstattarget,
                             -- Some releases stamp each column with a version of their own.
                             ARRAY(SELECT option FROM unnest(attoptions) AS option
                                   WHERE option !~ '^pg_attver=' ORDER BY 1),
                             attidentity, attgenerated, pg_get_expr(adbin, adrelid),
                             pg_temp.sorted(attacl))
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT tableoid, oid, 'constraint', to_jsonb(pg_get_constraintdef(oid))
    FROM pg_constraint WHERE oid >= 16384
  UNION ALL
    SELECT tableoid, oid, 'trigger', jsonb_build_array(pg_get_triggerdef(oid), tgenabled)
    FROM pg_trigger WHERE NOT tgisinternal
  UNION ALL
    SELECT classoid, objoid, 'comment ' || objsubid, to_jsonb(description) FROM pg_description
  UNION ALL
    SELECT classoid, objoid, 'initial privileges ' || objsubid, pg_temp.sorted(initprivs)
    FROM pg_init_privs
  UNION ALL
    SELECT classid, objid, 'member of', to_jsonb(extname)
    FROM pg_depend JOIN pg_extension ON refobjid = pg_extension.oid WHERE deptype = 'e'
  UNION ALL
    SELECT tableoid, oid, 'extension',
           jsonb_build_array(extversion, extowner::regrole, extnamespace::regnamespace,
                             extrelocatable,
                             (SELECT jsonb_object_agg(dumped::regclass, condition)
                              FROM unnest(extconfig, extcondition) AS config (dumped, condition)))
    FROM pg_extension
"""

SORTED = """CREATE FUNCTION pg_temp.sorted(items anyarray) RETURNS jsonb LANGUAGE sql
            AS 'SELECT jsonb_agg(item::text ORDER BY item::text) FROM unnest(items) AS item'"""

Catalog = dict[tuple[str, str], object]


def read_catalog(db: Connection) -> Catalog:
    """Facts by object and part.  It does not matter whether an object is the extension's."""
    with db.transaction(force_rollback=True):
        db.execute("SET LOCAL citus.enable_ddl_propagation = off")  # or a worker refuses
        db.execute(SORTED)
        rows = db.execute(f"""
            WITH facts (class, object, part, fact) AS MATERIALIZED ({FACTS}),
                 added AS MATERIALIZED (SELECT * FROM facts WHERE object >= 16384)
            SELECT type || ' ' || identity AS name, part, fact
            FROM added, pg_identify_object(class, object, 0)
            WHERE identity !~ 'pg_(toast|temp)'""").fetchall()
    return {(name, part): fact for name, part, fact in rows}


def differences(first: Catalog, second: Catalog) -> list[str]:
    return [f"{key}: {first.get(key)} and {second.get(key)}"
            for key in sorted(first.keys() | second.keys()) if first.get(key) != second.get(key)]
