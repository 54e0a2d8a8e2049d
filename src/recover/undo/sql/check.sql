SELECT format('ALTER TABLE ONLY %s ENABLE %s %s %I', rel::regclass, CASE state WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END,
    kind, name) FROM pg_temp.walrow_triggers \gexec

-- Checks the foreign keys from and to these tables that the changes could have broken.
DO $$
DECLARE k record; pairs record; orphan text;
BEGIN
    FOR k IN
        WITH changed AS (
            SELECT relid, attnum, inserts OR is_updated AS adds, deletes OR is_updated AS removes
            FROM pg_temp.walrow_tables,
                LATERAL (SELECT rel UNION SELECT relid FROM pg_partition_ancestors(rel)) AS tree (relid),
                LATERAL (SELECT attnum, attname = ANY (updates) OR attgenerated <> '' AND updates <> '{}'
                         FROM pg_attribute WHERE attrelid = relid) AS a (attnum, is_updated))
        SELECT * FROM (
            SELECT c.*, (to_jsonb(c) ->> 'conperiod')::bool AS has_period,
                EXISTS (SELECT FROM changed WHERE relid = conrelid AND attnum = ANY (conkey) AND adds) AS in_child,
                EXISTS (SELECT FROM changed WHERE relid = confrelid AND attnum = ANY (confkey) AND removes) AS in_parent,
                (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' END FROM pg_class WHERE oid = conrelid) AS only_child,
                (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' END FROM pg_class WHERE oid = confrelid) AS only_parent
            FROM pg_constraint c
            WHERE contype = 'f' AND conparentid = 0 AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
        ) AS c WHERE in_child OR in_parent
    LOOP
        IF k.in_child THEN
            -- Others cannot see the new rows yet, and might delete what those refer to.
            EXECUTE format('LOCK %s%s IN SHARE MODE', k.only_parent, k.confrelid::regclass);
        END IF;
        SELECT string_agg(format('c.%I', c.attname), ', ' ORDER BY n) AS columns,
            string_agg(format('p.%I::%s OPERATOR(%s.%s) c.%I::%s', p.attname, format_type(oprleft, -1),
                    oprnamespace::regnamespace, oprname, c.attname, format_type(oprright, -1))
                || coalesce((SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                             WHERE oid = p.attcollation AND oid <> c.attcollation), ''), ' AND ') AS condition,
            max(format('HAVING range_agg(p.%I) @> c.%I', p.attname, c.attname))
                FILTER (WHERE k.has_period AND n = cardinality(k.conkey)) AS period
        INTO pairs
        FROM unnest(k.conkey, k.confkey, k.conpfeqop) WITH ORDINALITY AS u (child, parent, op, n)
            JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, child)
            JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, parent)
            JOIN pg_operator o ON o.oid = op;
        EXECUTE format(
            'SELECT min(ROW(%1$s)::text) FROM %2$s%3$s c WHERE num_nonnulls(%1$s) >= %4$s %5$s
                AND NOT EXISTS (SELECT FROM %6$s%7$s p WHERE %8$s %9$s)',
            pairs.columns, k.only_child, k.conrelid::regclass,
            CASE k.confmatchtype WHEN 'f' THEN 1 ELSE cardinality(k.conkey) END,
            -- Under NOT VALID, older rows may be orphans already.
            CASE WHEN NOT k.convalidated AND NOT k.in_parent THEN 'AND age(c.xmin) <= 0' END,
            k.only_parent, k.confrelid::regclass, pairs.condition, pairs.period) INTO orphan;
        IF orphan IS NOT NULL THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('the undo would break foreign key %I: %s would refer to %s, which %s lacks',
                    k.conname, k.conrelid::regclass, orphan, k.confrelid::regclass),
                HINT = 'Nothing is undone. Select the changes to the other table too.';
        END IF;
    END LOOP;
END $$;

-- Deferrable unique and exclusion constraints are enforced by triggers too.
DO $$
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
        EXECUTE format('WITH r (tid, %s) AS NOT MATERIALIZED (SELECT ctid, %s FROM ONLY %s WHERE %s) ',
                k.names, k.columns, k.rel, k.predicate)
            || CASE WHEN k.conexclop IS NULL
                THEN format('SELECT ROW(%1$s)::text FROM r WHERE %2$s OR num_nulls(%1$s) = 0
                    GROUP BY %1$s HAVING count(*) > 1', k.names, k.counts_nulls)
                ELSE format('SELECT ROW(%s)::text FROM r a WHERE EXISTS (SELECT FROM r b WHERE a.tid <> b.tid AND %s)',
                    k.names, k.clash) END
            INTO duplicate;
        IF duplicate IS NOT NULL THEN
            RAISE unique_violation USING
                MESSAGE = format('the undo would break constraint %I: %s would have %s more than once',
                    k.conname, k.rel, duplicate),
                HINT = 'Nothing is undone. Undo the later changes too.';
        END IF;
    END LOOP;
END $$;
