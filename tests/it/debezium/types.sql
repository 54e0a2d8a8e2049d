CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('sad', 'so, so');
CREATE DOMAIN price AS numeric(8, 3); CREATE DOMAIN word AS varchar(9); CREATE DOMAIN stamp AS timestamp(2);
CREATE TYPE pair AS (a int, b text);
CREATE TABLE numbers (id int PRIMARY KEY, b bool, i2 int2, i8 int8, o oid, f4 float4, f8 float8, n numeric(12, 2), n0 numeric(40),
    nv numeric, m money, p price);
CREATE TABLE times (id int PRIMARY KEY, d date, t time, t3 time(3), tz timetz, ts timestamp, ts0 timestamp(0), ts4 timestamp(4),
    tstz timestamptz, tstz0 timestamptz(0), i interval, s stamp);
CREATE TABLE texts (id int PRIMARY KEY, t text, v varchar(9), c char(4), one "char", n name, ci citext, w word, j json, jb jsonb, x xml,
    u uuid, by bytea, e mood, h hstore, l ltree, ip inet, net cidr, mac macaddr, mac8 macaddr8, r int4range, nr numrange,
    tr tsrange, tzr tstzrange, dr daterange, r8 int8range, b1 bit, b12 bit(12), vb varbit(20), vbn varbit, pt point, tv tsvector);
CREATE TABLE arrays (id int PRIMARY KEY, b bool[], i2 int2[], i4 int4[], i8 int8[], f4 float4[], f8 float8[], n numeric(6, 2)[],
    nv numeric[], t text[], v varchar(5)[], c char(2)[], d date[], tm time[], tz timetz[], ts timestamp[], ts0 timestamp(0)[], tstz timestamptz[],
    u uuid[], jb jsonb[], j json[], e mood[], ip inet[], r int4range[], o oid[], by bytea[]);
CREATE TABLE unmapped (id int PRIMARY KEY, p pair, b box, l pg_lsn, q tsquery, i interval[], m money[], pts point[],
    w word[], x xml[], r regclass, nm name[], h hstore[], l2 ltree[], ci citext[]);
CREATE TABLE required (b text, a int, t text NOT NULL, i int8 NOT NULL, ok bool NOT NULL, f float8 NOT NULL, n numeric(5, 2) NOT NULL,
    nv numeric NOT NULL, d date NOT NULL, ts timestamp NOT NULL, tstz timestamptz NOT NULL, tz timetz NOT NULL, tm time NOT NULL, iv interval NOT NULL,
    u uuid NOT NULL, j jsonb NOT NULL, by bytea NOT NULL, e mood NOT NULL, arr int[] NOT NULL, m money NOT NULL, h hstore NOT NULL, bits bit(9) NOT NULL,
    pt point NOT NULL, free text, PRIMARY KEY (a, b));
CREATE TABLE big (id int PRIMARY KEY, n int, t text, by bytea, j jsonb, ta text[], ia int[], la int8[], ua uuid[], h hstore);
ALTER TABLE big ALTER t SET STORAGE EXTERNAL, ALTER by SET STORAGE EXTERNAL, ALTER j SET STORAGE EXTERNAL, ALTER ta SET STORAGE EXTERNAL,
    ALTER ia SET STORAGE EXTERNAL, ALTER la SET STORAGE EXTERNAL, ALTER ua SET STORAGE EXTERNAL, ALTER h SET STORAGE EXTERNAL;
CREATE TABLE whole (id int PRIMARY KEY, n int, t text); ALTER TABLE whole REPLICA IDENTITY FULL, ALTER t SET STORAGE EXTERNAL;
CREATE TABLE keyless (a int, b text); ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE TABLE unique_only (code text NOT NULL UNIQUE, n int); ALTER TABLE unique_only REPLICA IDENTITY USING INDEX unique_only_code_key;
CREATE TABLE "Odd name-é" (id int PRIMARY KEY, "a b" int, twice int GENERATED ALWAYS AS (id * 2) STORED);
CREATE PUBLICATION dbz FOR ALL TABLES;
-- start
INSERT INTO numbers VALUES (1, true, -32768, 9223372036854775807, 4294967295, 1.5, 1e100, 12.5, 1e39, 1.500, 12.34, 1.5),
    (2, false, 0, -1, 0, 'NaN', '-Infinity', -1.28, -128, -0.000000000000000000000000129, -0.01, 0),
    (3, NULL, NULL, NULL, NULL, 0.1, 0.1, 1.28, -32769, 1e20, 0, NULL), (4, NULL, NULL, NULL, NULL, NULL, NULL, 'NaN', 0, 'NaN', NULL, NULL),
    (5, NULL, NULL, NULL, NULL, NULL, NULL, 0, 255, 0.00, NULL, NULL);
INSERT INTO times VALUES (1, '2024-03-01', '10:00:00.123456', '10:00:00.123', '10:00:00.5+02', '2024-03-01 10:00:00.123456', '2024-03-01 10:00',
        '2024-03-01 10:00:00.1234', '2024-03-01 10:00:00.12+02', '2024-03-01 10:00+02', '1 year 2 mons 3 days 04:05:06.789', '2024-03-01 10:00:00.12'),
    (2, '1969-12-31', '24:00', '00:00', '01:00-11:30', '1969-12-31 23:59:59.999999', '1500-01-01', NULL, '1900-01-01 00:00Z', NULL, '-1 mons -00:00:00.000001', NULL),
    (3, 'infinity', NULL, NULL, '00:30+05', 'infinity', 'infinity', '-infinity', 'infinity', '-infinity', '0', NULL),
    (4, '-infinity', NULL, NULL, '24:00+00', '-infinity', '-infinity', NULL, '0044-03-15 12:00Z BC', '12345-01-01Z', '100 years', NULL),
    (5, '0044-03-15 BC', NULL, NULL, NULL, '0044-03-15 12:00 BC', '12345-01-01', NULL, '2024-03-01 10:00:00.000001Z', '0001-01-01Z', NULL, NULL);
INSERT INTO texts VALUES (1, E'é "q"\n\\', 'v', 'c', 'x', 'nm', 'Ci', 'w', '{"b": 1,  "a": 2}', '{"b": 1,  "a": [null]}', '<a>b</a>',
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff10', 'so, so', 'a=>1, "b c"=>NULL, "q\""=>é', 'a.b', '10.0.0.1/8', '10.0.0.0/8', '08:00:2b:01:02:03',
    '08:00:2b:01:02:03:04:05', '[1,5]', '(1.5,)', '[2024-01-01,2024-02-01)', '[2024-01-01Z,)', 'empty', '[1,2)', '1', '101000000011', '1000000001', '00101', '(1.5,-2)', 'a:1 b');
INSERT INTO texts (id, t, by, h, b1, b12, vb, vbn) VALUES (2, '', '', '', '0', '000000000000', '', '000000001'), (3, NULL, NULL, NULL, NULL, '000000000001', '1', '1');
INSERT INTO arrays VALUES (1, '{t,f,NULL}', '{1}', '{1,NULL}', '{1}', '{1.5}', '{1.5,NaN}', '{1.5,NULL}', '{1.50,-3}', '{"a b",NULL,"NULL","\"\\",é,""}', '{v}', '{c}',
    '{2024-03-01}', '{10:00:00.123}', '{10:00:00+02}', '{"2024-03-01 10:00:00.123456"}', '{"2024-03-01 10:00"}', '{"2024-03-01 10:00:00.12+02"}', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}',
    ARRAY['{"a": 1}'::jsonb], ARRAY['[1]'::json], '{sad,"so, so"}', '{10.0.0.1}', '{"[1,2)"}', '{7}', ARRAY['\x01'::bytea]);
INSERT INTO arrays (id, i4, t) VALUES (2, '{}', '[0:1]={a,b}'), (3, '{{1,2},{3,4}}', NULL);
INSERT INTO unmapped VALUES (1, (1, 'a'), '(1,1),(0,0)', '0/1', 'a & b', '{1 day}', '{1}', ARRAY[point(1, 2)], '{w}', '{<a/>}', 'pg_class', '{n}',
    ARRAY['a=>1'::hstore], '{a.b}', '{Ci}');
INSERT INTO required VALUES ('k', 1, 't', 1, true, 1, 1, 1, '2024-03-01', '2024-03-01', '2024-03-01Z', '10:00Z', '10:00', '1 day', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
    '1', '\x01', 'sad', '{1}', 1, 'a=>1', '100000001', '(1,2)', 'f');
UPDATE required SET i = 2; UPDATE required SET a = 2; DELETE FROM required;
INSERT INTO big SELECT 1, 1, repeat('t', 3000), repeat('b', 3000)::bytea, to_jsonb(repeat('j', 3000)), ARRAY[repeat('a', 3000)], array_fill(1, '{700}'),
    array_fill(1::int8, '{400}'), array_fill('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, '{200}'), hstore('k', repeat('h', 3000));
UPDATE big SET n = 2; UPDATE big SET id = 2;
INSERT INTO whole VALUES (1, 1, repeat('t', 3000)); UPDATE whole SET n = 2; UPDATE whole SET id = 2; DELETE FROM whole;
INSERT INTO keyless VALUES (1, 'a'); UPDATE keyless SET a = 2; DELETE FROM keyless;
INSERT INTO unique_only VALUES ('a', 1); UPDATE unique_only SET code = 'b'; DELETE FROM unique_only;
INSERT INTO "Odd name-é" VALUES (1, 2);
BEGIN; SAVEPOINT s; INSERT INTO whole VALUES (7); TRUNCATE whole, keyless; SELECT pg_logical_emit_message(true, 'p', 'é'); COMMIT;
SELECT pg_logical_emit_message(false, 'end', '\xff'::bytea);
INSERT INTO keyless VALUES (0); -- Only a commit flushes the message.
