-- Your triggers and checks see the search path that the session has now.
CREATE OR REPLACE FUNCTION pg_temp.run(statement text, OUT hit bigint) LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    EXECUTE statement;
    GET DIAGNOSTICS hit = ROW_COUNT;
END $$;
