-- Every kind of heap record, and some of most other resource managers.
CREATE TABLE parcel (id int PRIMARY KEY, head text, grams int, tail text) WITH (fillfactor = 70);
CREATE TABLE crate (id int, side text) PARTITION BY LIST (side);
CREATE TABLE crate_left PARTITION OF crate FOR VALUES IN ('left');
CREATE TABLE crate_right PARTITION OF crate FOR VALUES IN ('right');
CREATE TABLE small (id int PRIMARY KEY, note text);
CREATE TABLE indexed (id serial, words int[], place point, name text);
CREATE INDEX ON indexed USING gin (words);
CREATE INDEX ON indexed USING gist (place);
CREATE INDEX ON indexed USING spgist (name);
CREATE INDEX ON indexed USING hash (id);
CREATE INDEX ON indexed USING brin (id);

-- The first index slips in a rival row after ON CONFLICT has looked for one, so the insert has to be taken back.
CREATE TABLE race (id int, is_first bool);
CREATE FUNCTION rival(id int) RETURNS int LANGUAGE sql AS 'INSERT INTO race VALUES (id, false) RETURNING id';
CREATE FUNCTION slip(id int, is_first bool) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN CASE WHEN is_first THEN rival(id) END; END';
CREATE INDEX ON race (slip(id, is_first));
CREATE UNIQUE INDEX ON race (id);
INSERT INTO race VALUES (1, true) ON CONFLICT (id) DO NOTHING;

INSERT INTO parcel SELECT i, repeat('h', 40), i, repeat('t', 40) FROM generate_series(1, 200) i;
COPY parcel FROM PROGRAM 'seq 201 400 | sed "s/$/,a,1,b/"' (FORMAT csv);
INSERT INTO indexed (words, place, name) SELECT ARRAY[i], point(i, i), i FROM generate_series(1, 250) i;
CHECKPOINT;
UPDATE parcel SET grams = -grams WHERE id % 10 = 0;
UPDATE parcel SET id = id + 1000 WHERE id % 10 = 1;
UPDATE parcel SET head = repeat('longer', 150) WHERE id % 10 = 2;
UPDATE parcel SET head = NULL WHERE id = 3;
UPDATE parcel SET tail = (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) i) WHERE id = 13;
DELETE FROM parcel WHERE id % 10 = 4 OR id = 13;
INSERT INTO parcel VALUES (5, 'a', 1, 'b'), (5000, 'a', 1, 'b') ON CONFLICT (id) DO UPDATE SET grams = 0;
INSERT INTO crate VALUES (1, 'left'), (2, 'left');
UPDATE crate SET side = 'right' WHERE id = 1;

SELECT FROM parcel WHERE id = 6 FOR KEY SHARE;
SELECT FROM parcel WHERE id = 16 FOR SHARE;
SELECT FROM parcel WHERE id = 26 FOR NO KEY UPDATE;
SELECT FROM parcel WHERE id = 36 FOR UPDATE;
BEGIN; UPDATE parcel SET grams = 0 WHERE id = 46; ROLLBACK;
SELECT FROM parcel WHERE id = 46 FOR SHARE;
-- on other
BEGIN;
SELECT FROM parcel WHERE id IN (7, 27) FOR KEY SHARE;
UPDATE parcel SET grams = 1 WHERE id = 17;
-- on main
SELECT FROM parcel WHERE id = 7 FOR SHARE;
SELECT FROM parcel WHERE id = 17 FOR KEY SHARE;
UPDATE parcel SET grams = 2 WHERE id = 27;
-- on other
COMMIT;
-- on main

INSERT INTO small VALUES (1, 'one'), (2, 'two'), (3, 'three');
UPDATE small SET note = 'first' WHERE id = 1;
DELETE FROM small WHERE id = 2;
VACUUM (FREEZE) small, parcel;
SELECT FROM small WHERE id = 3 FOR SHARE;
UPDATE parcel SET grams = 9 WHERE id % 10 = 8;
ANALYZE parcel;

BEGIN; SAVEPOINT s; INSERT INTO crate VALUES (3, 'left'); PREPARE TRANSACTION 'a "gid"';
COMMIT PREPARED 'a "gid"';
SELECT pg_logical_emit_message(true, 'prefix', '\xff0a'::bytea), pg_create_restore_point(E'two\nlines');
SELECT pg_replication_origin_create('elsewhere'), pg_replication_origin_advance('elsewhere', '1/2');
TRUNCATE crate;
CREATE DATABASE brief; DROP DATABASE brief;
