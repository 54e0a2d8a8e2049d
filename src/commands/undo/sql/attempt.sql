-- Runs a statement for one row, and skips it if the row has changed or its key has been taken.
CREATE OR REPLACE PROCEDURE pg_temp.attempt(statement text, what text, sides text[] = NULL) LANGUAGE plpgsql AS $$
DECLARE hit bigint;
BEGIN
    EXECUTE statement;
    GET DIAGNOSTICS hit = ROW_COUNT;
    CALL pg_temp.expect(1, hit, what);
EXCEPTION
    WHEN no_data_found THEN CALL pg_temp.skip(what, sides => sides);
    WHEN unique_violation OR exclusion_violation THEN CALL pg_temp.skip(what, SQLERRM, sides);
END $$;
