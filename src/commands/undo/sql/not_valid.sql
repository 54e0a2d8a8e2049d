-- Older rows need not meet a constraint that is NOT VALID, but a row that goes back would have to. So such constraints,
-- of these tables and of their columns' domains, are dropped and made again before COMMIT, if this role owns them.
CREATE TEMP TABLE walrow_lifted (n serial, statements text) ON COMMIT DROP;

CREATE OR REPLACE PROCEDURE pg_temp.lift_not_valid(keeps_triggers bool)
LANGUAGE plpgsql SET search_path = pg_catalog SET DateStyle = ISO AS $$
DECLARE c record; tables oid[]; types oid[];
BEGIN
    IF NOT EXISTS (SELECT FROM pg_constraint WHERE NOT convalidated) THEN
        RETURN;
    END IF;
    WITH RECURSIVE up (rel) AS (
        SELECT rel::oid FROM pg_temp.walrow_tables WHERE inserts OR updates <> '{}'
        UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = rel)
    SELECT array_agg(rel) INTO tables FROM up;
    WITH RECURSIVE parts (id) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = ANY (tables)
        UNION SELECT part FROM parts JOIN pg_type ON oid = id, LATERAL (
            SELECT refobjid FROM pg_depend WHERE (classid, objid, refclassid) = ('pg_type'::regclass, id, 'pg_type'::regclass)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) AS p (part))
    SELECT array_agg(id) INTO types FROM parts;
    -- One at a time, since a table may have a constraint of its own that it also inherits.
    LOOP
        SELECT k.*, CASE contypid WHEN 0 THEN 'TABLE ' || conrelid::regclass ELSE 'DOMAIN ' || contypid::regtype END AS object
        INTO c FROM pg_constraint k LEFT JOIN pg_class r ON r.oid = conrelid LEFT JOIN pg_type t ON t.oid = contypid
        WHERE NOT convalidated AND coninhcount = 0 AND pg_has_role(coalesce(relowner, typowner), 'USAGE')
            AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'
            AND (contype IN ('c', 'n') AND (conrelid = ANY (tables) OR contypid = ANY (types))
                OR keeps_triggers AND k.oid IN (SELECT id FROM pg_temp.walrow_keys));
        EXIT WHEN NOT FOUND;
        WITH RECURSIVE heirs (rel) AS (SELECT c.conrelid UNION SELECT inhrelid FROM heirs JOIN pg_inherits ON inhparent = rel)
        INSERT INTO pg_temp.walrow_lifted (statements)
        SELECT format('ALTER %s ADD CONSTRAINT %I %s;', c.object, c.conname, pg_get_constraintdef(c.oid)) || string_agg(concat(
            CASE WHEN convalidated THEN format('ALTER TABLE %s VALIDATE CONSTRAINT %I;', conrelid::regclass, conname) END,
            format('COMMENT ON CONSTRAINT %I ON %s IS ', conname, CASE contypid WHEN 0 THEN conrelid::regclass::text ELSE c.object END)
                || quote_literal(obj_description(pg_constraint.oid, 'pg_constraint')) || ';'), '')
        FROM heirs JOIN pg_constraint ON (conrelid, contypid, conname) = (rel, c.contypid, c.conname);
        EXECUTE format('ALTER %s DROP CONSTRAINT %I', c.object, c.conname);
    END LOOP;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.restore_not_valid()
LANGUAGE plpgsql SET search_path = pg_catalog SET DateStyle = ISO AS $$
DECLARE statements text;
BEGIN
    FOR statements IN SELECT l.statements FROM pg_temp.walrow_lifted l ORDER BY n DESC LOOP
        EXECUTE statements;
    END LOOP;
END $$;
