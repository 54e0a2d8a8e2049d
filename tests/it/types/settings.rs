//! The settings that shape values.

use walrow::{SettingError, Settings};

use super::built_in::{FLOATS, INTERVALS, SHAPES, TIMES};
use super::{Sample, record};
use crate::support::Cluster;

#[track_caller]
fn check_each(pg: &Cluster, samples: &[Sample], count: usize, choices: &[&[&str]]) {
    let wal = record(pg, "", samples, count);
    for settings in choices {
        wal.assert_same_with("test_decoding", &["include-timestamp"], settings, &[]);
    }
}

#[test]
fn each_date_style_matches_the_server() {
    let choices: &[&[&str]] = &[
        &["DateStyle=SQL"],
        &["datestyle=sql, european", "TimeZone=America/New_York"],
        &["DateStyle=Postgres, YMD", "TimeZone=Asia/Kathmandu"],
        &["DateStyle=DMY", "DateStyle=Postgres", "TimeZone=-3.5"],
        &["DateStyle=German", "TimeZone=europe/berlin"],
    ];
    for pg in Cluster::each_major() {
        check_each(&pg, TIMES, 60, choices);
    }
}

#[test]
fn each_way_to_write_a_time_zone_matches_the_server() {
    let wal = record(&Cluster::newest(), "", &TIMES[4..], 600);
    let zones = "America/Los_Angeles Australia/Lord_Howe Europe/Dublin Asia/Kolkata Etc/GMT+5 GMT utc 0 5.75 -11 \
                 utc+3 +05:30 <+07>-7 abc5def AAA-1BBB-3,M3.5.0,M10.5.0/3 x3y,J300/1:30,60 INTERVAL'-08:30'";
    for zone in zones.split(' ') {
        for style in ["DateStyle=ISO", "DateStyle=SQL"] {
            wal.assert_same_with("test_decoding", &["include-timestamp"], &[&format!("TimeZone={zone}"), style], &[]);
        }
    }
}

#[test]
fn each_interval_style_matches_the_server() {
    let choices: &[&[&str]] =
        &[&["IntervalStyle=postgres_verbose"], &["IntervalStyle=sql_standard"], &["intervalstyle=ISO_8601"]];
    for pg in Cluster::each_major() {
        check_each(&pg, INTERVALS, 300, choices);
    }
}

#[test]
fn floats_are_rounded_by_extra_float_digits_as_on_the_server() {
    let wal = record(&Cluster::newest(), "", &[FLOATS, SHAPES].concat(), 200);
    for digits in [-15, -14, -9, -5, -3, 0, 3] {
        wal.assert_same_with("test_decoding", &[], &[&format!("extra_float_digits={digits}")], &[]);
    }
}

#[test]
fn escaped_bytea_matches_the_server() {
    check_each(&Cluster::newest(), &[("bytea", 12, &["\\x`bytes4*``|5c|27|7f|20`"])], 100, &[&["bytea_output=escape"]]);
}

#[test]
fn money_follows_lc_monetary_as_on_the_server_needs_locales() {
    let wal = record(&Cluster::newest(), "", &[("money", 12, &["=`int8`::numeric / 100"])], 100);
    for locale in ["de_DE", "de_CH", "ja_JP", "nl_NL", "en_HK", "ar_KW", "da_DK", "he_IL"] {
        wal.assert_same_with("test_decoding", &[], &[&format!("lc_monetary={locale}.UTF-8")], &[]);
    }
}

#[test]
fn a_setting_that_the_server_refuses_is_refused_with_a_remedy() {
    let pg = Cluster::newest();
    let refused = [
        ("DateStyle", "ISO, SQL"),
        ("DateStyle", "iso,"),
        ("TimeZone", "Mars/Olympus"),
        ("TimeZone", "999"),
        ("TimeZone", ""),
        ("IntervalStyle", "iso"),
        ("extra_float_digits", "4"),
        ("bytea_output", "base64"),
        ("lc_monetary", "xx_XX.UTF-8"),
        ("search_path", "a b"),
        ("search_path", "\"a"),
        ("quote_all_identifiers", "o"),
        ("client_encoding", "UTF16"),
    ];
    for (name, value) in refused {
        let sql = format!("SELECT set_config('{name}', '{value}', false)");
        assert!(!pg.psql("postgres").args(["-c", &sql]).output().unwrap().status.success(), "{sql}");
        let error = Settings::default().set(name, value).unwrap_err();
        assert!(matches!(&error, SettingError::Invalid { name: named, .. } if *named == name), "{error}");
    }
    let error = Settings::default().set("work_mem", "1MB").unwrap_err().to_string();
    assert!(error.contains("work_mem") && error.contains("TimeZone"), "{error}");
}
