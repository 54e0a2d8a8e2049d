//! Names in values and of types, under each search path.

use super::assert_same_forms;
use crate::support::Cluster;

#[test]
fn object_references_are_qualified_and_quoted_as_on_the_server() {
    let script = r#"
        SET search_path = public; CREATE SCHEMA "Other"; CREATE SCHEMA postgres;
        CREATE TABLE twin (); CREATE TABLE "Other".twin (); CREATE TABLE postgres.mine (); CREATE TABLE public.pg_class ();
        CREATE TYPE "Other".int4 AS ENUM (); CREATE DOMAIN public.text AS int; CREATE DOMAIN "select" AS int;
        CREATE FUNCTION public.f(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE FUNCTION "Other".f(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE FUNCTION "Other".f(varchar[], "select") RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE FUNCTION public.now() RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE OPERATOR public.!!! (function = public.f, rightarg = int);
        CREATE OPERATOR "Other".+ (function = int4pl, leftarg = int, rightarg = int);
        CREATE TEXT SEARCH CONFIGURATION "Other".english (copy = simple);
        CREATE TEXT SEARCH DICTIONARY public.simple (template = simple);
        CREATE COLLATION "Other"."C" (locale = 'C');
        CREATE TABLE t (c regclass, t regtype, p regproc, ps regprocedure, o regoper, os regoperator, n regnamespace,
                        r regrole, tc regconfig, td regdictionary, a regclass[], d public.text, e "Other".int4[], s "select");
        CREATE TABLE acl (a aclitem);
        CREATE PUBLICATION everything FOR ALL TABLES;
        CREATE VIEW oids AS SELECT oid FROM (
            SELECT oid FROM pg_class UNION SELECT oid FROM pg_type UNION SELECT oid FROM pg_proc UNION SELECT oid FROM pg_operator
            UNION SELECT oid FROM pg_ts_config UNION SELECT oid FROM pg_ts_dict UNION SELECT oid FROM pg_collation
            UNION SELECT oid FROM pg_namespace UNION SELECT 0 UNION SELECT 4000000000::oid) every
        WHERE oid < 30 OR oid > 16383 OR oid IN (114, 551, 950, 1042, 1186, 1259, 1299, 1560, 3748, 3765) OR oid::int8 % 23 = 0;
        -- start
        INSERT INTO t SELECT oid, oid, oid, oid, oid, oid, oid, oid, oid, oid, ARRAY[oid] FROM oids;
        INSERT INTO acl SELECT unnest(acldefault(kind, 10)) FROM unnest('{r,s,d,f,n,F}'::"char"[]) kind;
        INSERT INTO acl VALUES (makeaclitem(0, 10, 'SELECT', false)), (makeaclitem(4000000000, 10, 'UPDATE', true));
        SELECT current_setting('server_version_num')::int >= 130000 AS has_regcollation \gset
        \if :has_regcollation
            CREATE TABLE public.collations (c regcollation); INSERT INTO collations SELECT oid FROM oids;
        \endif"#;
    for pg in Cluster::each_major() {
        let wal = pg.record(script);
        assert_same_forms(&wal, &[]);
        for settings in [
            &["search_path=\"$user\", PUBLIC", "role=postgres"][..],
            &["search_path=\"Other\",missing,public,pg_catalog"],
            &["search_path=public, \"Other\"", "quote_all_identifiers=on"],
        ] {
            wal.assert_same_with("test_decoding", &[], settings, &[]);
        }
    }
}

#[test]
fn unusual_role_names_are_quoted_as_on_the_server() {
    let wal = Cluster::newest().record(
        r#"CREATE TABLE t (a aclitem[], r regrole);
           CREATE ROLE "Types_1"; CREATE ROLE "types ""2"""; CREATE ROLE "typés";
           INSERT INTO t SELECT acldefault('r', oid), oid FROM pg_roles WHERE rolname ILIKE 'typ%';"#,
    );
    wal.assert_same("test_decoding", &[]);
}

#[test]
fn each_major_quotes_its_own_keywords() {
    let words = Cluster::newest().query("SELECT string_agg(format('\"%s\" int', word), ',') FROM pg_get_keywords()");
    for pg in Cluster::each_major() {
        pg.record(&format!("CREATE TABLE t ({words}); INSERT INTO t DEFAULT VALUES;"))
            .assert_same("test_decoding", &[]);
    }
}
