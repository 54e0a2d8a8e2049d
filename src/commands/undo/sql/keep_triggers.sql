-- Triggers and foreign keys stay in force. The log has a cascade's children after their parent, so a step may come too
-- early: it then waits, and is tried again at the end. Any order in which every step finds its rows has the same result.
SET CONSTRAINTS ALL DEFERRED;

-- `rel` is the table of an UPDATE or a DELETE. `probe` is a query for the name of the step's row, and for whether this
-- transaction has written to it, and perhaps its `sides`. Both see the rows `first` to `last` of `staging`, if there is one, as `staged`.
CREATE TEMP TABLE walrow_waiting (n bigint, statement text, rel regclass, probe text, staging regclass, first bigint,
    last bigint, state text, why text, PRIMARY KEY (n, first)) ON COMMIT DROP;
CREATE TEMP SEQUENCE walrow_steps OWNED BY pg_temp.walrow_waiting.n;

-- For each table, those whose rows a statement on it can change: its partitions, and what a cascade reaches.
CREATE TEMP TABLE walrow_reach (root regclass, rel oid, PRIMARY KEY (root, rel)) ON COMMIT DROP;
INSERT INTO pg_temp.walrow_reach SELECT root, rel::oid FROM pg_temp.walrow_tables
UNION SELECT root, conrelid FROM pg_temp.walrow_tables JOIN pg_catalog.pg_constraint ON confrelid = rel::oid
    WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd');

CREATE OR REPLACE FUNCTION pg_temp.has_triggers() RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog AS $$
    SELECT EXISTS (SELECT FROM pg_trigger JOIN pg_temp.walrow_reach ON rel = tgrelid WHERE NOT tgisinternal AND tgenabled <> 'D')
$$;

CREATE OR REPLACE FUNCTION pg_temp.with_rows(step pg_temp.walrow_waiting, query text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    RETURN CASE WHEN step.staging IS NULL THEN query
        ELSE format('WITH staged AS NOT MATERIALIZED (SELECT * FROM %s WHERE n BETWEEN %s AND %s)%s', step.staging,
            step.first, step.last, CASE WHEN query LIKE 'WITH %' THEN ',' || substr(query, 5) ELSE ' ' || query END) END;
END $$;

-- How many rows this transaction has updated or deleted within reach of some tables.
CREATE OR REPLACE FUNCTION pg_temp.changed_rows(roots regclass[]) RETURNS numeric
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    IF NOT current_setting('track_counts')::bool AND roots <> '{}' THEN
        RAISE 'with track_counts off, this script cannot tell whether a cascade reaches newer rows';
    END IF;
    RETURN sum(pg_stat_get_xact_tuples_updated(rel) + pg_stat_get_xact_tuples_deleted(rel))
        FROM (SELECT DISTINCT rel FROM pg_temp.walrow_reach WHERE root = ANY (roots)) AS reached;
END $$;

-- Runs some steps, or takes them back and says why. Several become one statement, at whose end foreign keys are checked.
CREATE OR REPLACE FUNCTION pg_temp.try(steps pg_temp.walrow_waiting[], OUT state text, OUT why text)
LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE work record; allowed numeric; hit bigint;
BEGIN
    SELECT CASE count(*) WHEN 1 THEN min(whole) ELSE format('WITH %s %s',
            string_agg(format('s%s AS (%s RETURNING 1)', nth, whole), ', '),
            string_agg(format('TABLE s%s', nth), ' UNION ALL ')) END AS statement,
        sum(wanted)::bigint AS wanted, sum(wanted) FILTER (WHERE (step).rel IS NOT NULL) AS changes,
        array_remove(array_agg(DISTINCT (step).rel), NULL) AS roots
    INTO work FROM (
        SELECT nth, steps[nth] AS step, pg_temp.with_rows(steps[nth], (steps[nth]).statement) AS whole,
            (steps[nth]).last - (steps[nth]).first + 1 AS wanted
        FROM generate_subscripts(steps, 1) AS nth) AS each_step;
    allowed := pg_temp.changed_rows(work.roots) + work.changes;
    hit := pg_temp.run(work.statement);
    IF hit <> work.wanted THEN
        RAISE no_data_found USING MESSAGE = CASE work.wanted WHEN 1 THEN 'it has changed since'
            ELSE format('the table has changed since: found %s of %s rows', hit, work.wanted) END;
    ELSIF pg_temp.changed_rows(work.roots) > allowed THEN
        RAISE foreign_key_violation USING MESSAGE = 'it would cascade into rows that are not part of the undo';
    END IF;
EXCEPTION WHEN no_data_found OR integrity_constraint_violation THEN
    state := SQLSTATE;
    why := SQLERRM;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.attempt(statement text, rel regclass, probe text, staging regclass = NULL,
    first bigint = 1, last bigint = 1) LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE step pg_temp.walrow_waiting;
BEGIN
    step := (nextval('pg_temp.walrow_steps'), statement, rel, probe, staging, first, last, NULL, NULL);
    SELECT * INTO step.state, step.why FROM pg_temp.try(ARRAY[step]);
    IF step.state IS NOT NULL THEN
        INSERT INTO pg_temp.walrow_waiting SELECT step.*;
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.empty(rows regclass) LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_temp.walrow_waiting WHERE staging = rows) THEN
        EXECUTE format('TRUNCATE %s', rows);
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.finish(skips bool) LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE step pg_temp.walrow_waiting; cycle pg_temp.walrow_waiting[]; failure record; has_moved bool;
    what text; is_rewritten bool; sides text[];
BEGIN
    LOOP
        has_moved := false;
        FOR step IN SELECT * FROM pg_temp.walrow_waiting ORDER BY n, first LOOP
            failure := pg_temp.try(ARRAY[step]);
            IF failure.state IS NULL THEN
                DELETE FROM pg_temp.walrow_waiting WHERE (n, first) = (step.n, step.first);
                has_moved := true;
            ELSIF failure.why IS DISTINCT FROM step.why THEN
                UPDATE pg_temp.walrow_waiting SET state = failure.state, why = failure.why WHERE (n, first) = (step.n, step.first);
            END IF;
        END LOOP;

        -- Rows that refer to each other can only go in, or out, together.
        cycle := ARRAY(SELECT w FROM pg_temp.walrow_waiting w WHERE state IN ('23503', '23001') AND statement NOT LIKE 'WITH moved %');
        IF cardinality(cycle) BETWEEN 2 AND 1000 THEN
            IF (pg_temp.try(cycle)).state IS NULL THEN
                DELETE FROM pg_temp.walrow_waiting WHERE (n, first) IN (SELECT n, first FROM unnest(cycle));
                has_moved := true;
            END IF;
        END IF;
        CONTINUE WHEN has_moved;

        -- Steps are cut in parts to single out the rows to skip, and to keep the order of updates that pass a unique value on.
        WITH whole AS (
            DELETE FROM pg_temp.walrow_waiting WHERE first < last AND (skips OR state IN ('23505', '23P01') AND rel IS NOT NULL)
            RETURNING *, (last - first) / 16 + 1 AS size)
        INSERT INTO pg_temp.walrow_waiting
        SELECT n, statement, rel, probe, staging, start, least(start + size - 1, last)
        FROM whole, generate_series(first, last, size) AS start;
        EXIT WHEN NOT FOUND;
    END LOOP;

    FOR step IN SELECT * FROM pg_temp.walrow_waiting ORDER BY n, first LOOP
        EXECUTE pg_temp.with_rows(step, step.probe) INTO what, is_rewritten, sides;
        IF step.first < step.last THEN
            what := format('%s and %s more rows', what, step.last - step.first);
        END IF;
        -- Skipping it would commit a part of its undo.
        IF is_rewritten THEN
            RAISE 'cannot undo %, which this script or a trigger may have written to already: %', what, step.why
                USING HINT = 'Nothing is undone. Undo one transaction at a time, or run walrow undo without --keep-triggers.';
        ELSIF NOT skips THEN
            RAISE 'cannot undo %: %', what, step.why USING HINT = 'Nothing is undone. Undo the later changes too, '
                'or run walrow undo with --skip-conflicts, or without --keep-triggers.';
        END IF;
        CALL pg_temp.skip(what, step.why, sides);
    END LOOP;
END $$;
