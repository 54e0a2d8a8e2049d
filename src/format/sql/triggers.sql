-- What triggers, rules and cascades did is in the log too, so they must not fire again.
SET session_replication_role = 'replica';

-- Those that are enabled ALWAYS or REPLICA fire even so. No other session sees them off: they are on again before COMMIT.
CREATE OR REPLACE PROCEDURE pg_temp.triggers_off(rel regclass) LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE t record;
BEGIN
    FOR t IN
        SELECT 'TRIGGER' AS kind, tgname AS name, tgenabled AS state FROM pg_trigger
        WHERE tgrelid = rel AND tgenabled IN ('A', 'R')
        UNION ALL SELECT 'RULE', rulename, ev_enabled FROM pg_rewrite WHERE ev_class = rel AND ev_enabled IN ('A', 'R')
    LOOP
        EXECUTE format('ALTER TABLE ONLY %s DISABLE %s %I', rel, t.kind, t.name);
        PERFORM set_config('walrow.triggers_on', format('%sALTER TABLE ONLY %s ENABLE %s %s %I;',
            current_setting('walrow.triggers_on', true), rel, CASE t.state WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END,
            t.kind, t.name), true);
    END LOOP;
END $$;

-- A prepared transaction would keep the lock that ALTER TABLE took, and the script's next one would wait for ever.
CREATE OR REPLACE PROCEDURE pg_temp.triggers_on(prepares bool = false) LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE statements text := nullif(current_setting('walrow.triggers_on', true), '');
BEGIN
    IF statements IS NOT NULL AND prepares THEN
        RAISE 'a prepared transaction writes to a table whose triggers or rules would fire a second time'
            USING DETAIL = statements, HINT = 'Disable them on this database, or leave out --two-phase.';
    ELSIF statements IS NOT NULL THEN
        EXECUTE statements;
    END IF;
END $$;
