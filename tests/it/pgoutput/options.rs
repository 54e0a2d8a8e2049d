//! Which options each major takes.

use super::{bare, refusal, server_error};
use crate::support::{Case, Cluster, Run, majors};

const SCRIPT: &str = "CREATE TABLE t (a int);\n-- start\nINSERT INTO t VALUES (1);";

#[test]
fn options_are_accepted_and_refused_as_by_that_major() {
    let choices = [
        "0",
        "1",
        "2",
        "3",
        "4",
        "5",
        "one",
        "1 binary=ON",
        "1 binary=yes",
        "1 binary=on binary=on",
        "1 messages=false",
        "1 colour=on",
        "1 streaming=off",
        "1 streaming=on",
        "2 streaming=on",
        "3 streaming=parallel",
        "4 streaming=Parallel",
        "2 two_phase=on",
        "2 two_phase=off",
        "1 origin=NONE",
        "1 origin=some",
    ];
    for major in majors() {
        let wal = Case::new(SCRIPT).published().record(major);
        for choice in choices {
            let choice = format!("publication_names=everything proto_version={choice}");
            let options: Vec<_> = choice.split(' ').collect();
            match server_error(&wal, &options) {
                None => {
                    assert_eq!(bare(&wal, &options).bytes(), wal.server("pgoutput", &options), "{choice} on {major}")
                }
                Some(_) => {
                    assert!(refusal(&mut bare(&wal, &options)).contains("of format pgoutput"), "{choice} on {major}")
                }
            }
        }
    }
}

#[test]
fn the_version_defaults_to_what_the_options_need() {
    for pg in Cluster::since(16) {
        let wal = Case::new(SCRIPT).published().record(pg.major);
        assert_eq!(bare(&wal, &["streaming=parallel", "two_phase"]).bytes(), wal.server("pgoutput", &[]));
    }
}

#[test]
fn publication_names_are_a_list_of_identifiers() {
    let long = "é".repeat(40);
    let wal = Cluster::newest().record(&format!(
        r#"CREATE TABLE t (a int); CREATE TABLE u (a int); CREATE TABLE v (a int);
        CREATE PUBLICATION lower FOR TABLE t; CREATE PUBLICATION "A, ""B" FOR TABLE u; CREATE PUBLICATION {long} FOR TABLE v;
        -- start
        INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); INSERT INTO v VALUES (1);"#
    ));
    wal.assert_same("pgoutput", &[&format!(r#"publication_names= LOWER ,"A, ""B",{long}"#)]);
    assert!(refusal(&mut bare(&wal, &["publication_names=a b"])).contains("commas"));
}
