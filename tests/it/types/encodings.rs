//! Every server encoding, and the client encodings that it converts to.

use super::assert_same_forms;
use crate::support::database::Database;
use crate::support::{Case, Cluster};

/// Compares a sample of the characters of `encoding` in each client encoding that the server can convert it to.
fn check_conversions(pg: &Cluster, encoding: &str) {
    let candidates = match encoding {
        "UTF8" => {
            r"SELECT convert_to(chr(n), 'UTF8') FROM generate_series(128, 200000) n
              WHERE (n < 256 OR n < 4000 AND n % 3 = 0 OR n % 397 = 0) AND n NOT BETWEEN 55296 AND 57343
              UNION ALL SELECT unnest(ARRAY['\xe3818be3829a', '\xe3818b']::bytea[])"
        }
        _ => {
            r"SELECT decode(lead || to_hex(n), 'hex') FROM generate_series(128, 255) n,
              unnest(string_to_array(',81,82,83,84,8b,8e,a1,a4,c5,8fb0,91b0,92b0,93b0,95c5,8ea2a1', ',')) lead"
        }
    };
    let clients = pg.query(&format!(
        "SELECT lower(pg_encoding_to_char(contoencoding)) FROM pg_conversion
         WHERE conforencoding = pg_char_to_encoding('{encoding}')"
    ));
    let each = |sql: &str| clients.lines().map(|client| sql.replace("CLIENT", client)).collect::<String>();
    let (tables, calls) = (
        each("CREATE TABLE t_CLIENT (a text); CREATE PUBLICATION CLIENT FOR TABLE t_CLIENT;"),
        each("INSERT INTO t_CLIENT VALUES (convertible('CLIENT'));"),
    );
    let script = format!(
        "SET client_encoding = SQL_ASCII; {tables}
         CREATE FUNCTION convertible(client name) RETURNS text LANGUAGE plpgsql AS $$
         DECLARE bytes bytea; accepted text := '';
         BEGIN
             FOR bytes IN {candidates} LOOP
                 BEGIN
                     PERFORM convert(bytes, '{encoding}', client);
                     accepted := accepted || convert_from(bytes, '{encoding}') || repeat('x', get_byte(bytes, 0) % 2);
                 EXCEPTION WHEN data_exception THEN END;
             END LOOP;
             ASSERT octet_length(accepted) > 20, client;
             RETURN accepted;
         END $$;
         -- start
         {calls}"
    );
    let wal = Case::new(&script).record_in(Database::create(pg, &format!("ENCODING '{encoding}'")));
    for client in clients.lines() {
        let (publication, setting) = (format!("publication_names={client}"), format!("client_encoding={client}"));
        wal.assert_same_with("pgoutput", &[&publication], &[&setting], &[]);
    }
}

#[test]
fn each_server_encoding_converts_for_each_client_as_on_the_server() {
    // A cluster of its own, since every new database adds a checkpoint and WAL for the other tests to wait on.
    let pg = Cluster::builder(Cluster::newest().major).start();
    // A client that speaks UTF-8 cannot connect to a MULE_INTERNAL database.
    let encodings = pg.query("SELECT pg_encoding_to_char(n) FROM generate_series(1, 34) n WHERE n <> 7");
    encodings.lines().for_each(|encoding| check_conversions(&pg, encoding));
}

#[test]
fn text_inside_binary_forms_is_converted_for_the_client() {
    let script = r#"
        CREATE TYPE mood AS ENUM ('é'); CREATE TYPE pair AS (a name, b varchar[]);
        CREATE TABLE t (m mood, p pair, j json, b jsonb, jp jsonpath, v tsvector, q tsquery, c char(3));
        -- start
        INSERT INTO t VALUES ('é', '(ü,{ß})', '"ñ"', '{"ñ": "é"}', '$."é"', 'é:1 ü', 'é & ü', 'ç');"#;
    for (server, client) in [("LATIN1", "UTF8"), ("UTF8", "WIN1252")] {
        let database = Database::create(&Cluster::newest(), &format!("ENCODING '{server}'"));
        assert_same_forms(&Case::new(script).published().record_in(database), &[&format!("client_encoding={client}")]);
    }
}
