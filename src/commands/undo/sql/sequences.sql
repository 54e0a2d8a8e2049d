-- Moves each sequence past the values that went back into its column. This comes last, since no rollback takes it back.
CREATE OR REPLACE PROCEDURE pg_temp.advance_sequences() LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE s record; next_value text; restored numeric;
BEGIN
    FOR s IN
        SELECT rel, attname, seqrelid::regclass AS seq, seqincrement, seqmin, seqmax,
            (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' END FROM pg_class WHERE oid = rel) AS only_rel
        FROM pg_temp.walrow_tables
            JOIN pg_attribute ON attrelid = rel AND (inserts OR attname = ANY (updates))
            JOIN pg_type t ON t.oid = atttypid,
            LATERAL (
                SELECT objid FROM pg_depend WHERE NOT atthasdef
                    AND (classid, refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, 'pg_class'::regclass, rel, attnum)
                UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
                WHERE (adrelid, adnum, refclassid) = (rel, attnum, 'pg_class'::regclass)
                    AND pg_get_expr(adbin, adrelid) ~ '^[(]?nextval[(][^()]*[)]([)]::[^()]*)?$') AS feeding (id)
            JOIN pg_sequence ON seqrelid = id
        WHERE rel = root AND NOT seqcycle
            AND coalesce(nullif(typbasetype, 0), t.oid) = ANY ('{int2, int4, int8, numeric}'::regtype[])
    LOOP
        BEGIN
            next_value := format('(SELECT last_value::numeric + is_called::int * %s FROM %s)', s.seqincrement, s.seq);
            EXECUTE format('SELECT %s', next_value) INTO restored;
            EXECUTE format('SELECT %1$s(%2$I) FROM %3$s%4$s WHERE %2$I BETWEEN %5$s AND %6$s AND age(xmin) <= 0',
                CASE WHEN s.seqincrement > 0 THEN 'max' ELSE 'min' END, s.attname, s.only_rel, s.rel,
                CASE WHEN s.seqincrement > 0 THEN restored ELSE s.seqmin END,
                CASE WHEN s.seqincrement > 0 THEN s.seqmax ELSE restored END) INTO restored;
            -- Others may have moved it further in the meantime.
            EXECUTE format('SELECT setval($1, $2::bigint) WHERE ($2 - %s) * $3 >= 0', next_value)
                USING s.seq, restored, s.seqincrement;
        EXCEPTION WHEN insufficient_privilege THEN
            RAISE WARNING 'this role may not read and set sequence %; have its owner check that it is past %.%',
                s.seq, s.rel, quote_ident(s.attname);
        END;
    END LOOP;
END $$;
CALL pg_temp.advance_sequences();
