\set ON_ERROR_ROLLBACK off
\set QUIET on

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_min_messages = warning;
SET LOCAL statement_timeout = 0;
SET LOCAL work_mem = '64MB';
SET LOCAL jit = off;

CREATE OR REPLACE PROCEDURE pg_temp.expect_database(wanted name) LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    IF current_database() <> wanted THEN
        RAISE WARNING 'this undo was written for database %, and is running in %', wanted, current_database();
    END IF;
END $$;

-- Stops the script, with nothing changed, unless a statement found its rows as the accident left them.
CREATE OR REPLACE PROCEDURE pg_temp.expect(wanted bigint, hit bigint, what text)
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    IF hit <> wanted THEN
        RAISE no_data_found USING MESSAGE = format('%s has changed since: found %s of %s rows', what, hit, wanted),
            HINT = 'Nothing is undone. Undo the later changes too, or run walrow undo with --skip-conflicts.';
    END IF;
END $$;

-- The tables that are written to, each with its partitions, and what is done to them.
CREATE TEMP TABLE walrow_tables (rel regclass PRIMARY KEY, root regclass, inserts bool, deletes bool, updates name[])
    ON COMMIT DROP;
CREATE OR REPLACE PROCEDURE pg_temp.add_table(root regclass, inserts bool, deletes bool, updates name[])
LANGUAGE sql SET search_path = pg_catalog AS $$
    WITH RECURSIVE tree (rel) AS (
        SELECT root::oid
        UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = rel
        WHERE (SELECT relispartition FROM pg_class WHERE oid = inhrelid))
    INSERT INTO pg_temp.walrow_tables SELECT rel, root, inserts, deletes, updates FROM tree
$$;
