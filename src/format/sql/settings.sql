SET extra_float_digits = 1;

SET xmloption = content;

SET array_nulls = on;

-- The commonest types and their = are written with no schema, so a search path that hides one of them has to give way.
DO $$ BEGIN
    PERFORM pg_catalog.set_config('search_path',
        pg_catalog.concat('pg_catalog, ', pg_catalog.current_setting('search_path')), false)
    WHERE EXISTS (SELECT FROM pg_catalog.pg_type
                  WHERE oid OPERATOR(pg_catalog.<) '10000' AND NOT pg_catalog.pg_type_is_visible(oid))
       OR EXISTS (SELECT FROM pg_catalog.pg_operator
                  WHERE oid OPERATOR(pg_catalog.<) '10000' AND NOT pg_catalog.pg_operator_is_visible(oid));
END $$;
