-- Reports a row that is left as it is, wholly or in part. `sides` has the first four columns of this table, if it is wanted.
CREATE TEMP TABLE walrow_conflicts ("table" text, change text, before text, after text, reason text) ON COMMIT DROP;
CREATE OR REPLACE PROCEDURE pg_temp.report(message text, why text, sides text[])
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    RAISE WARNING '%: %', message, why;
    IF sides IS NOT NULL THEN
        INSERT INTO pg_temp.walrow_conflicts VALUES (sides[1], sides[2], sides[3], sides[4], why);
    END IF;
END $$;

SET LOCAL walrow.skipped = 0;
CREATE OR REPLACE PROCEDURE pg_temp.skip(what text, why text = 'it has changed since', sides text[] = NULL)
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
    CALL pg_temp.report('skipped ' || what, why, sides);
    PERFORM set_config('walrow.skipped', (current_setting('walrow.skipped')::bigint + 1)::text, true);
END $$;
