-- What triggers and cascades did is in the log too, so they must not fire again. Constraints are checked at the end.
-- If your role may not do this, run walrow undo with --keep-triggers.
SET LOCAL session_replication_role = replica;
CREATE TEMP TABLE walrow_triggers ON COMMIT DROP AS
    SELECT rel, kind, name, state FROM pg_temp.walrow_tables JOIN (
        SELECT tgrelid, 'TRIGGER', tgname, tgenabled FROM pg_trigger
        UNION ALL SELECT ev_class, 'RULE', rulename, ev_enabled FROM pg_rewrite
    ) AS t (rel, kind, name, state) USING (rel) WHERE state IN ('A', 'R');
SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', rel::regclass, kind, name) FROM pg_temp.walrow_triggers \gexec
