-- Twenty tables of several kinds, and a procedure that does one random thing to them. What the server refuses is passed over.
CREATE SCHEMA app;
CREATE SCHEMA spare;
CREATE SCHEMA extra;
CREATE TYPE app.mood AS ENUM ('m1', 'm2', 'm3');
CREATE SEQUENCE extra.names;
CREATE TABLE extra.done (choice int, xid bigint, statement text);
CREATE TABLE extra.detached (n serial, root regclass, leaf regclass, low int);
DO $$ BEGIN
    FOR i IN 1..20 LOOP
        EXECUTE format('CREATE TABLE app.t%s (id bigint NOT NULL %s, n int, note text, body text, mood app.mood, moods app.mood[]) %s', i,
            CASE WHEN i % 5 = 0 THEN '' WHEN i = 7 THEN 'GENERATED ALWAYS AS IDENTITY PRIMARY KEY' ELSE 'PRIMARY KEY' END,
            CASE WHEN i > 16 THEN 'PARTITION BY RANGE (id)' END);
        FOR k IN 0..2 LOOP
            EXIT WHEN i <= 16;
            EXECUTE format('CREATE TABLE spare.p%s_%s PARTITION OF app.t%1$s FOR VALUES FROM (%3$s) TO (%4$s)', i, k, 100 * k, 100 * k + 100);
        END LOOP;
    END LOOP;
END $$;
CREATE TABLE extra.late (id bigint PRIMARY KEY, n int, note text, body text, mood app.mood) WITH (fillfactor = 10);
INSERT INTO extra.late SELECT g, g, repeat('x', 300) FROM generate_series(1, 5000) g;

CREATE FUNCTION extra.dice(sides int) RETURNS int LANGUAGE sql AS 'SELECT floor(random() * sides)::int';

CREATE FUNCTION extra.fresh(prefix text) RETURNS text LANGUAGE sql AS $$ SELECT prefix || nextval('extra.names') $$;

CREATE FUNCTION extra.label() RETURNS text LANGUAGE sql AS $$
    SELECT enumlabel::text FROM pg_enum WHERE enumtypid = 'app.mood'::regtype ORDER BY random() LIMIT 1 $$;

CREATE FUNCTION extra.value(type oid, name name) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN extra.dice(8) = 0 THEN 'NULL'
        WHEN type = 'app.mood'::regtype THEN quote_literal(extra.label())
        WHEN type = 'app.mood[]'::regtype THEN format('ARRAY[%L, %L]::app.mood[]', extra.label(), extra.label())
        WHEN type <> 'text'::regtype THEN 'extra.dice(1000)'
        WHEN name = 'body' AND extra.dice(3) = 0 THEN '(SELECT string_agg(md5(random()::text), '''') FROM generate_series(1, 200))'
        ELSE $v$E'it''s\t\\N é\n' || extra.dice(5)$v$ END $$;

CREATE FUNCTION extra.dml(t regclass) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    few text := format('id %% 7 = %s', extra.dice(7));
    names text; vals text; one text;
BEGIN
    SELECT string_agg(quote_ident(attname), ', '), string_agg(value, ', '), (array_agg(format('%I = %s', attname, value) ORDER BY random()))[1]
    INTO names, vals, one
    FROM (SELECT attname, extra.value(atttypid, attname) AS value FROM pg_attribute
          WHERE attrelid = t AND attnum > 1 AND NOT attisdropped OFFSET 0) AS columns;
    RETURN CASE extra.dice(10)
        WHEN 0 THEN format('DELETE FROM %s WHERE %s AND id %% 3 = %s', t, few, extra.dice(3))
        WHEN 1 THEN format('UPDATE %s SET id = (id + 101) %% 300 WHERE id = (SELECT id FROM %1$s ORDER BY random() LIMIT 1)', t)
        WHEN 2 THEN format('UPDATE %s SET %s WHERE %s', t, one, few)
        WHEN 3 THEN format('UPDATE %s SET %s WHERE %s', t, one, few)
        WHEN 4 THEN format('INSERT INTO %s (id, %s) VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET %s', t, names, extra.dice(300), vals, one)
        ELSE format('INSERT INTO %s (id, %s) OVERRIDING SYSTEM VALUE SELECT %s + extra.dice(100), %s FROM generate_series(1, 4) ON CONFLICT DO NOTHING',
            t, names, 100 * extra.dice(3), vals)
    END;
END $$;

CREATE FUNCTION extra.ddl(t regclass, choice int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    c name; d name; kind oid; leaf regclass; gap extra.detached; bounds text; k int := extra.dice(3);
    root regclass := (SELECT oid FROM pg_class WHERE relkind = 'p' AND relnamespace = 'app'::regnamespace ORDER BY random() LIMIT 1);
    own name := (SELECT relname FROM pg_class WHERE oid = t);
    made text := extra.fresh('x');
    a text := extra.label(); b text := extra.label();
BEGIN
    SELECT attname, atttypid INTO c, kind FROM pg_attribute WHERE attrelid = t AND attnum > 1 AND NOT attisdropped ORDER BY random();
    SELECT attname INTO d FROM pg_attribute WHERE attrelid = t AND attnum > 1 AND NOT attisdropped ORDER BY random();
    SELECT inhrelid INTO leaf FROM pg_inherits WHERE inhparent = root ORDER BY random();
    SELECT pg_get_expr(relpartbound, oid) INTO bounds FROM pg_class WHERE oid = leaf;
    -- A range that was picked at random would seldom be free.
    SELECT * INTO gap FROM extra.detached ORDER BY n DESC;
    RETURN CASE choice
        WHEN 0 THEN format('ALTER TABLE %s ALTER %I DROP DEFAULT, ALTER %2$I TYPE int USING length(%2$I::text)', t, c)
        WHEN 1 THEN format('ALTER TABLE %s ALTER %I DROP DEFAULT, ALTER %2$I TYPE text USING %2$I::text || ''!''', t, c)
        WHEN 2 THEN format('ALTER TABLE %s ADD %I int NOT NULL DEFAULT %s; ALTER TABLE %1$s ALTER %2$I DROP NOT NULL', t, made, extra.dice(99))
        WHEN 3 THEN format('ALTER TABLE %s ADD %I int DEFAULT (random() * 1000)::int', t, made)
        WHEN 4 THEN format('ALTER TABLE %s DROP %I, ADD %2$I %s', t, c, kind::regtype)
        WHEN 5 THEN format('ALTER TABLE %s SET UNLOGGED; %s; ALTER TABLE %1$s SET LOGGED', t, extra.dml(t))
        WHEN 6 THEN format('ALTER TYPE app.mood RENAME VALUE %L TO %L', a, made)
        WHEN 7 THEN format('ALTER TYPE app.mood RENAME VALUE %L TO %3$L; ALTER TYPE app.mood RENAME VALUE %2$L TO %1$L;
                            ALTER TYPE app.mood RENAME VALUE %3$L TO %2$L', a, b, made)
        WHEN 8 THEN format('ALTER TABLE %s DETACH PARTITION %s; INSERT INTO extra.detached VALUES (DEFAULT, %1$L, %2$L, %3$s)',
            root, leaf, substring(bounds FROM '\d+'))
        WHEN 9 THEN format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%s) TO (%3$s + 100)', gap.root, gap.leaf, gap.low)
        WHEN 10 THEN format('CREATE TABLE spare.%I (LIKE %s); INSERT INTO spare.%1$I (id) VALUES (%3$s), (%3$s + 1);
                             ALTER TABLE %2$s ATTACH PARTITION spare.%1$I FOR VALUES FROM (%3$s) TO (%3$s + 100)', made, gap.root, gap.low)
        WHEN 11 THEN format('ALTER TABLE %s DETACH PARTITION %s; UPDATE %2$s SET id = id + 1 WHERE id = (SELECT max(id) FROM %2$s); ALTER TABLE %1$s ATTACH PARTITION %2$s %3$s',
            root, leaf, bounds)
        WHEN 12 THEN format('ALTER TABLE %s RENAME %I TO %4$I; ALTER TABLE %1$s RENAME %3$I TO %2$I; ALTER TABLE %1$s RENAME %4$I TO %3$I', t, c, d, made)
        WHEN 13 THEN format('ALTER TABLE %s RENAME TO %I', t, (SELECT made WHERE own <> 'late'))
        WHEN 14 THEN format('CREATE TABLE app.%I (LIKE %s INCLUDING INDEXES); INSERT INTO app.%1$I SELECT * FROM %2$s WHERE id %% 2 = 0;
                             DROP TABLE %2$s; ALTER TABLE app.%1$I RENAME TO %3$I', made,
            (SELECT t WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = t AND (relkind = 'p' OR relname = 'late'))), own)
        WHEN 15 THEN format('TRUNCATE %s', CASE WHEN k = 0 THEN leaf WHEN own <> 'late' THEN t END)
        WHEN 16 THEN format('ALTER TABLE %s ADD %I text DEFAULT %L; CLUSTER %1$s USING %4$s', t, made, 'it''s',
            (SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = t LIMIT 1))
        WHEN 17 THEN format('ALTER TABLE %s DROP %I', t, (SELECT c WHERE c LIKE 'x%'))
        WHEN 18 THEN format('ALTER TABLE %s ADD %I app.mood DEFAULT %L', t, made, a)
        WHEN 19 THEN format('ALTER TYPE app.mood ADD VALUE %L BEFORE %L', made, a)
        WHEN 20 THEN format('ALTER TABLE %s ALTER id TYPE bigint USING id - id %% 100 + (id + 1) %% 100', t)
        ELSE format('ALTER TABLE %s REPLICA IDENTITY %s', t, CASE k WHEN 0 THEN 'FULL' ELSE 'DEFAULT' END)
    END;
END $$;

CREATE PROCEDURE extra.churn(transactions int) LANGUAGE plpgsql AS $$
DECLARE t regclass; choice int; statement text;
BEGIN
    FOR i IN 1..transactions LOOP
        FOR j IN 0..extra.dice(5) LOOP
            IF j = 0 OR extra.dice(2) = 0 THEN
                SELECT oid INTO t FROM pg_class
                WHERE relkind IN ('r', 'p') AND (relnamespace = 'app'::regnamespace OR relname = 'late') ORDER BY random();
            END IF;
            BEGIN
                choice := extra.dice(22 * 7);
                -- The test wants every kind of DDL, so those that have yet to succeed get more turns.
                IF extra.dice(20) = 0 THEN
                    choice := coalesce((SELECT kind FROM generate_series(0, 21) AS kind
                        WHERE NOT EXISTS (SELECT FROM extra.done AS done WHERE done.choice = kind) ORDER BY random() LIMIT 1), choice);
                END IF;
                statement := CASE WHEN choice < 22 THEN extra.ddl(t, choice) ELSE extra.dml(t) END;
                EXECUTE statement;
                INSERT INTO extra.done VALUES (CASE WHEN choice < 22 THEN choice END, txid_current(), statement);
            EXCEPTION WHEN OTHERS THEN NULL;
            END;
        END LOOP;
        IF extra.dice(10) = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP;
END $$;
