//! The shape of the source: each part uses only those before it in `lib.rs`, and the engine's files form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each file below `folder` with its code, without comments.
fn files(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| {
        if path.is_dir() {
            return files(&path);
        }
        let text = fs::read_to_string(&path).unwrap();
        vec![(path, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))]
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_none_or(|extension| extension == "rs")).flat_map(read).collect()
}

/// The name after each `prefix`, which is empty if a brace or a star follows.
fn names_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(prefix)
        .skip(1)
        .map(|rest| rest.split(|char: char| !char.is_alphanumeric() && char != '_').next().unwrap())
}

/// The modules that are in a cycle, or lead to one.
fn cyclic<'a>(mut uses: BTreeMap<&'a str, BTreeSet<&'a str>>) -> Vec<&'a str> {
    while let Some(&leaf) = uses.keys().find(|name| uses[*name].iter().all(|used| !uses.contains_key(used))) {
        uses.remove(leaf);
    }
    uses.into_keys().collect()
}

#[test]
fn each_part_uses_only_those_before_it() {
    let lib = fs::read_to_string(source().join("lib.rs")).unwrap();
    let parts: Vec<_> = names_after(&lib, "\nmod ").collect();
    assert!(parts.len() > 10, "{parts:?}");
    for (rank, part) in parts.iter().enumerate() {
        for (path, code) in files(&source().join(part)) {
            let code = code.replace("$crate::", "");
            for used in names_after(&code, "crate::") {
                assert!(parts[..=rank].contains(&used), "{} uses crate::{used}", path.display());
            }
        }
    }
    let manual = fs::read_to_string(source().join("../docs/architecture.md")).unwrap();
    let table = manual.split("| part |").nth(1).unwrap().split("\n\n").next().unwrap();
    assert_eq!(names_after(table, "\n| `").collect::<Vec<_>>(), parts);
}

#[test]
fn no_files_of_decode_or_plan_use_each_other_in_a_cycle() {
    assert_eq!(cyclic([("a", ["b"].into()), ("b", ["a", "c"].into()), ("c", [].into())].into()), ["a", "b"]);
    for part in ["decode", "plan"] {
        let (files, own) = (files(&source().join(part)), format!("crate::{part}"));
        let mut uses = BTreeMap::new();
        for (path, code) in &files {
            let name = path.file_stem().unwrap().to_str().unwrap();
            // Either would hide an edge.
            assert!(path.parent().unwrap().ends_with(part) && !code.contains(&own), "{}", path.display());
            uses.insert(name, names_after(code, "super::").collect::<BTreeSet<_>>());
        }
        for (name, used) in &uses {
            assert!(
                used.iter().all(|used| uses.contains_key(used)),
                "{part}/{name}.rs has to name the files that it uses"
            );
        }
        assert_eq!(cyclic(uses), [""; 0], "in {part}");
    }
}

#[test]
fn the_files_that_the_architecture_names_are_there() {
    let manual = fs::read_to_string(source().join("../docs/architecture.md")).unwrap();
    let named: Vec<_> = manual.split('`').filter(|word| word.ends_with(".rs") && !word.starts_with("tests/")).collect();
    assert!(named.len() > 20, "{named:?}");
    named.iter().for_each(|file| assert!(source().join(file).is_file(), "{file}"));
}
