-- Reports a row that is left as it is.
SET LOCAL walrow.skipped = 0;
CREATE OR REPLACE PROCEDURE pg_temp.skip(what text, why text = 'it has changed since')
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    RAISE WARNING 'skipped %: %', what, why;
    PERFORM set_config('walrow.skipped', (current_setting('walrow.skipped')::bigint + 1)::text, true);
END $$;
