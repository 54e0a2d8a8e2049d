\set ON_ERROR_ROLLBACK off
\set QUIET on

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_min_messages = warning;
SET LOCAL statement_timeout = 0;
SET LOCAL work_mem = '64MB';
SET LOCAL jit = off;

-- Stops the script, with nothing changed, unless a statement found its rows as the accident left them.
CREATE OR REPLACE PROCEDURE pg_temp.expect(wanted bigint, hit bigint, what text) LANGUAGE plpgsql AS $$ BEGIN
    IF hit <> wanted THEN
        RAISE no_data_found USING MESSAGE = format('%s has changed since: found %s of %s rows', what, hit, wanted),
            HINT = 'Nothing is undone. Undo the later changes too, or run walrow undo with --skip-conflicts.';
    END IF;
END $$;
