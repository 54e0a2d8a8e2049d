-- Deferrable unique and exclusion constraints are enforced by triggers too. Their expressions may call your functions.
CREATE OR REPLACE FUNCTION pg_temp.ask(query text, OUT answer text) LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    EXECUTE query INTO answer;
END $$;
CREATE OR REPLACE PROCEDURE pg_temp.check_deferrable()
LANGUAGE plpgsql SET search_path = pg_catalog SET row_security = off AS $$
DECLARE k record; duplicate text;
BEGIN
    FOR k IN
        SELECT conname, rel, conexclop, coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate,
            coalesce(to_jsonb(i) ->> 'indnullsnotdistinct', 'false') AS counts_nulls, keys.*
        FROM pg_temp.walrow_tables JOIN pg_constraint ON conrelid = rel JOIN pg_index i ON indexrelid = conindid,
            LATERAL (SELECT string_agg(pg_get_indexdef(conindid, n, false), ', ' ORDER BY n) AS columns,
                        string_agg('k' || n, ', ' ORDER BY n) AS names,
                        string_agg(format('a.k%s OPERATOR(%s.%s) b.k%1$s', n, oprnamespace::regnamespace, oprname),
                            ' AND ') AS clash
                     FROM generate_series(1, indnkeyatts) n LEFT JOIN pg_operator o ON o.oid = conexclop[n]) AS keys
        WHERE contype IN ('p', 'u', 'x') AND condeferrable AND (inserts OR updates <> '{}')
    LOOP
        duplicate := pg_temp.ask(
            format('WITH r (tid, %s) AS NOT MATERIALIZED (SELECT ctid, %s FROM ONLY %s WHERE %s) ',
                k.names, k.columns, k.rel, k.predicate)
            || CASE WHEN k.conexclop IS NULL
                THEN format('SELECT ROW(%1$s)::text FROM r WHERE %2$s OR pg_catalog.num_nulls(%1$s) = 0
                    GROUP BY %1$s HAVING pg_catalog.count(*) > 1', k.names, k.counts_nulls)
                ELSE format('SELECT ROW(%s)::text FROM r a WHERE EXISTS (SELECT FROM r b WHERE a.tid <> b.tid AND %s)',
                    k.names, k.clash) END);
        IF duplicate IS NOT NULL THEN
            RAISE unique_violation USING
                MESSAGE = format('the undo would break constraint %I: %s would have %s more than once',
                    k.conname, k.rel, duplicate),
                HINT = 'Nothing is undone. Undo the later changes too.';
        END IF;
    END LOOP;
END $$;
CALL pg_temp.check_deferrable();
