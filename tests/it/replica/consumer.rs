//! A plain consumer of `json`: it applies each event as docs/formats.md says, and fails on one that does not fit.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

type Row = Map<String, Value>;

#[derive(Default)]
pub struct Mirror(BTreeMap<String, Vec<Row>>);

fn name(of: &Value) -> String {
    format!("{}.{}", of["schema"].as_str().unwrap(), of["table"].as_str().unwrap())
}

fn columns(table: &Value) -> impl Iterator<Item = &Value> {
    table["columns"].as_array().unwrap().iter()
}

/// A row of the table as it was, for the table as it is.
fn altered(row: &Row, event: &Value) -> Row {
    let value = |column: &Value| match columns(&event["before"]).find(|old| old["number"] == column["number"]) {
        None => column["missing_value"].clone(),
        Some(old) => {
            let (value, mut renamed) =
                (&row[old["name"].as_str().unwrap()], event["renamed_labels"].as_array().into_iter().flatten());
            renamed
                .find(|it| it["column"] == column["name"] && it["from"] == *value)
                .map_or(value, |it| &it["to"])
                .clone()
        }
    };
    columns(&event["after"]).map(|column| (column["name"].as_str().unwrap().into(), value(column))).collect()
}

impl Mirror {
    pub fn of(lines: &[u8]) -> Self {
        let (mut mirror, mut last) = (Self::default(), String::new());
        for line in String::from_utf8_lossy(lines).lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            let position = event["position"].as_str().unwrap();
            assert!(*last < *position, "{position} comes after {last}: {line:.300}");
            position.clone_into(&mut last);
            mirror.apply(&event);
        }
        mirror
    }

    fn apply(&mut self, event: &Value) {
        assert!(event["rewritten"] != true || event["rows_follow"] == true, "the rows are not given: {event}");
        let (operation, table) = (event["op"].as_str().unwrap(), name(event));
        if operation == "rename_table" {
            let rows = self.0.remove(&name(&event["before"])).unwrap_or_default();
            assert!(self.0.insert(table, rows).is_none_or(|rows| rows.is_empty()), "the name is taken: {event}");
            return;
        }
        let rows = self.0.entry(table).or_default();
        let object = |field: &str| event[field].as_object();
        let find = |rows: &[Row]| {
            let known = object("old").or(object("key")).unwrap();
            let is_it = |row: &Row| known.iter().all(|(column, value)| row.get(column) == Some(value));
            rows.iter().position(is_it).unwrap_or_else(|| panic!("there is no row for {event}"))
        };
        match operation {
            "read" | "insert" => rows.push(object("new").unwrap().clone()),
            "update" => {
                let at = find(rows);
                rows[at].extend(object("new").unwrap().clone());
            }
            "delete" => drop(rows.remove(find(rows))),
            "truncate" | "create_table" | "drop_table" => rows.clear(),
            "alter_table" if event["rewritten"] == true => rows.clear(),
            "alter_table" => rows.iter_mut().for_each(|row| *row = altered(row, event)),
            _ => panic!("{event}"),
        }
    }

    /// As [`super::rows`] gives them.
    pub fn rows(&self, table: &str) -> Vec<String> {
        let text = |value: &Value| match value {
            Value::Null | Value::String(_) => value.clone(),
            Value::Bool(is_true) => if *is_true { "t" } else { "f" }.into(),
            _ => value.to_string().into(),
        };
        let line = |row: &Row| {
            Value::Object(row.iter().map(|(name, value)| (name.clone(), text(value))).collect()).to_string()
        };
        let mut rows: Vec<_> = self.0.get(table).into_iter().flatten().map(line).collect();
        rows.sort();
        rows
    }
}
