
-- TRUNCATE minds foreign keys even in a replica's session, and DELETE does not.
CREATE PROCEDURE pg_temp.empty(rel regclass, with_children bool) LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE own_rows text := CASE WHEN with_children THEN '' ELSE 'ONLY ' END || rel;
BEGIN
    EXECUTE 'TRUNCATE ' || own_rows;
EXCEPTION WHEN feature_not_supported THEN
    EXECUTE 'DELETE FROM ' || own_rows;
END $$;

-- The source converts between timestamp and timestamptz without a rewrite only in UTC.
CREATE PROCEDURE pg_temp.in_utc(statement text) LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
BEGIN
    EXECUTE statement;
END $$;

-- Moves a sequence on to the further of two values, and never back.
CREATE PROCEDURE pg_temp.advance(seq regclass, low bigint, high bigint) LANGUAGE plpgsql SET search_path = pg_catalog AS $$
BEGIN
    PERFORM setval(seqrelid, goal)
    FROM pg_sequence, LATERAL (SELECT CASE WHEN seqincrement > 0 THEN high ELSE low END AS goal) AS chosen
    WHERE seqrelid = seq AND goal BETWEEN seqmin AND seqmax
      AND sign(seqincrement::numeric) * (goal::numeric - coalesce(pg_sequence_last_value(seqrelid), seqstart)) >= 0;
END $$;
