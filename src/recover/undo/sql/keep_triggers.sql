-- Triggers and foreign keys stay in force. The log has a cascade's children after their parent, so a step may come too
-- early: it then waits, and is tried again at the end. Any order in which every step finds its rows has the same result.
RESET search_path;
SET CONSTRAINTS ALL DEFERRED;
CREATE TEMP TABLE walrow_waiting (n serial PRIMARY KEY, statement text, wanted bigint, what text, rel regclass, why text)
    ON COMMIT DROP;
CREATE TEMP TABLE walrow_cascades ON COMMIT DROP AS
    SELECT DISTINCT confrelid AS parent, conrelid AS child FROM pg_constraint
    WHERE contype = 'f' AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'));

-- How many rows this transaction has changed in a table, and in those that a cascade from it reaches.
CREATE OR REPLACE FUNCTION pg_temp.changed_rows(rel regclass) RETURNS numeric LANGUAGE plpgsql STRICT AS $$ BEGIN
    IF NOT current_setting('track_counts')::bool THEN
        RAISE 'with track_counts off, this script cannot tell whether a cascade reaches newer rows';
    END IF;
    RETURN sum(pg_stat_get_xact_tuples_updated(id) + pg_stat_get_xact_tuples_deleted(id)) FROM (
        SELECT rel::oid UNION SELECT child FROM pg_temp.walrow_cascades
        WHERE parent = rel OR parent IN (SELECT relid FROM pg_partition_ancestors(rel))) AS tables (id);
END $$;

-- Runs a step, or takes it back and says why. `rel` is the table of an UPDATE or a DELETE.
CREATE OR REPLACE FUNCTION pg_temp.try(statement text, wanted bigint, what text, rel regclass) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE earlier numeric := pg_temp.changed_rows(rel); hit bigint;
BEGIN
    EXECUTE statement;
    GET DIAGNOSTICS hit = ROW_COUNT;
    IF statement NOT LIKE 'DO %' THEN
        CALL pg_temp.expect(wanted, hit, what);
    END IF;
    IF pg_temp.changed_rows(rel) > earlier + wanted THEN
        RAISE foreign_key_violation USING MESSAGE = 'it would cascade into rows that are not part of the undo';
    END IF;
    RETURN NULL;
EXCEPTION WHEN no_data_found OR integrity_constraint_violation THEN
    RETURN SQLERRM;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.attempt(statement text, wanted bigint, what text, rel regclass) LANGUAGE plpgsql AS $$
DECLARE failure text := pg_temp.try(statement, wanted, what, rel);
BEGIN
    IF failure IS NOT NULL THEN
        INSERT INTO pg_temp.walrow_waiting VALUES (DEFAULT, statement, wanted, what, rel, failure);
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.empty(staging regclass) LANGUAGE plpgsql AS $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_temp.walrow_waiting) THEN
        EXECUTE format('TRUNCATE %s', staging);
    END IF;
END $$;

-- Tries the waiting steps for as long as one of them succeeds.
CREATE OR REPLACE PROCEDURE pg_temp.finish(skips bool) LANGUAGE plpgsql AS $$
DECLARE step record; failure text; has_moved bool := true;
BEGIN
    WHILE has_moved LOOP
        has_moved := false;
        FOR step IN SELECT * FROM pg_temp.walrow_waiting ORDER BY n LOOP
            failure := pg_temp.try(step.statement, step.wanted, step.what, step.rel);
            IF failure IS NULL THEN
                DELETE FROM pg_temp.walrow_waiting WHERE n = step.n;
                has_moved := true;
            ELSIF failure <> step.why THEN
                UPDATE pg_temp.walrow_waiting SET why = failure WHERE n = step.n;
            END IF;
        END LOOP;
    END LOOP;
    FOR step IN SELECT * FROM pg_temp.walrow_waiting ORDER BY n LOOP
        IF NOT skips THEN
            RAISE 'cannot undo %: %', step.what, step.why USING HINT = 'Nothing is undone. Undo the later changes too, '
                'or run walrow undo with --skip-conflicts, or without --keep-triggers.';
        END IF;
        CALL pg_temp.skip(step.what, step.why);
    END LOOP;
END $$;
