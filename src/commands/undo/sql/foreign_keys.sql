-- The foreign keys that the changes could break unnoticed, each with a query for the rows that refer to nothing. With
-- triggers on, those are only the NOT VALID ones that are lifted below.
CREATE TEMP TABLE walrow_keys (id oid, key name, child regclass, parent regclass, is_valid bool, adds_rows bool, orphans text)
    ON COMMIT DROP;
-- What was an orphan already, under a key that is NOT VALID.
CREATE TEMP TABLE walrow_orphans (id oid, value text) ON COMMIT DROP;

CREATE OR REPLACE PROCEDURE pg_temp.note_foreign_keys(keeps_triggers bool)
LANGUAGE plpgsql SET search_path = pg_catalog SET row_security = off AS $$
DECLARE k record; pairs record; orphans text;
BEGIN
    FOR k IN
        WITH changed AS (
            SELECT rel, attnum, inserts OR is_updated AS adds, deletes OR is_updated AS removes
            FROM pg_temp.walrow_tables,
                LATERAL (SELECT attnum, attname = ANY (updates) OR attgenerated <> '' AND updates <> '{}'
                         FROM pg_attribute WHERE attrelid = rel) AS a (attnum, is_updated))
        SELECT * FROM (
            SELECT c.*, (to_jsonb(c) ->> 'conperiod')::bool AS has_period,
                EXISTS (SELECT FROM changed WHERE rel = conrelid AND attnum = ANY (conkey) AND adds) AS in_child,
                EXISTS (SELECT FROM changed WHERE rel = confrelid AND attnum = ANY (confkey) AND removes) AS in_parent,
                (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = conrelid) AS is_owner,
                (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' END FROM pg_class WHERE oid = conrelid) AS only_child,
                (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' END FROM pg_class WHERE oid = confrelid) AS only_parent
            FROM pg_constraint c
            WHERE contype = 'f' AND conparentid = 0 AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
                AND ARRAY[conrelid, confrelid] && ARRAY(SELECT rel::oid FROM pg_temp.walrow_tables)
        ) AS c WHERE CASE WHEN keeps_triggers THEN in_child AND is_owner AND NOT convalidated ELSE in_child OR in_parent END
    LOOP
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
        orphans := format(
            '(SELECT ROW(%1$s)::text AS value, age(c.xmin) <= 0 AS is_restored FROM %2$s%3$s c
              WHERE num_nonnulls(%1$s) >= %4$s AND NOT EXISTS (SELECT FROM %5$s%6$s p WHERE %7$s %8$s)) AS orphans',
            pairs.columns, k.only_child, k.conrelid::regclass,
            CASE k.confmatchtype WHEN 'f' THEN 1 ELSE cardinality(k.conkey) END,
            k.only_parent, k.confrelid::regclass, pairs.condition, pairs.period);
        INSERT INTO pg_temp.walrow_keys VALUES (k.oid, k.conname, k.conrelid, k.confrelid, k.convalidated, k.in_child, orphans);
        IF NOT k.convalidated THEN
            EXECUTE format('INSERT INTO pg_temp.walrow_orphans SELECT DISTINCT $1, value FROM %s', orphans) USING k.oid;
        END IF;
    END LOOP;
END $$;

-- Under a key that is NOT VALID, a row may come back as the orphan that it was. That is taken to be so unless the
-- selection is partial, and so may have left out the deletion of its parent.
CREATE OR REPLACE PROCEDURE pg_temp.check_foreign_keys(is_partial bool)
LANGUAGE plpgsql SET search_path = pg_catalog SET row_security = off AS $$
DECLARE k record; orphan text; restored text;
BEGIN
    FOR k IN SELECT w.*, relkind FROM pg_temp.walrow_keys w JOIN pg_class ON oid = parent LOOP
        IF k.adds_rows THEN
            -- Others cannot see the new rows yet, and might delete what those refer to.
            EXECUTE format('LOCK %s%s IN SHARE MODE', CASE k.relkind WHEN 'r' THEN 'ONLY ' END, k.parent);
        END IF;
        EXECUTE format('SELECT min(value) FILTER (WHERE $1 OR NOT is_restored), min(value) FROM (
                SELECT value, is_restored FROM %s
                EXCEPT SELECT value, unnest(ARRAY[true, false]) FROM pg_temp.walrow_orphans WHERE id = $2) AS new', k.orphans)
            INTO orphan, restored USING k.is_valid OR is_partial, k.id;
        IF orphan IS NOT NULL THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('the undo would break foreign key %I: %s would refer to %s, which %s lacks',
                    k.key, k.child, orphan, k.parent),
                HINT = 'Nothing is undone. Select the changes to the other table too, or whole transactions with --xid.';
        ELSIF restored IS NOT NULL THEN
            RAISE WARNING 'foreign key % is NOT VALID, and rows that go back into % refer to what % lacks, such as %',
                k.key, k.child, k.parent, restored;
        END IF;
    END LOOP;
END $$;
