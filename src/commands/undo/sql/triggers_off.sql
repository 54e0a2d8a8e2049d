-- If your role may not do all this, run walrow undo with --keep-triggers. Constraints are checked at the end.
DO $$ DECLARE t record; BEGIN
    FOR t IN SELECT rel FROM pg_temp.walrow_tables LOOP
        CALL pg_temp.triggers_off(t.rel);
    END LOOP;
END $$;
