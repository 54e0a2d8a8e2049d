//! A table as Debezium shows it, and its rows and keys as JSON objects.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::schema::{self, Schemas};
use super::value::Converter;
use super::{Debezium, Mapping, Topic, name};
use crate::catalog::{Column, Relation, View};
use crate::output::Printed;
use crate::rows::{Datum, PrintError, Row, Value};

thread_local!(static BUFFERS: RefCell<([Vec<u8>; 2], Converter)> = RefCell::default());

const REMEDY: &str = "use -o lossless to get such columns as text";

struct Field {
    column: usize,
    /// A JSON string.
    name: String,
    mapping: Mapping,
    is_optional: bool,
    /// Whether it has been said that a value did not fit, and that one was not in the log.
    has_warned: [AtomicBool; 2],
}

pub(super) struct Shape {
    pub topic: Topic,
    /// `schema.table`, for warnings.
    name: String,
    fields: Vec<Field>,
    /// Indexes into `fields`.
    key: Vec<usize>,
    has_warned_of_delete: AtomicBool,
}

/// A row, and another that may have the out-of-line values that it lacks.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    pub row: Row<'a>,
    pub earlier: Option<Row<'a>>,
}

impl<'a> Image<'a> {
    fn get(self, column: usize) -> Value<'a> {
        match (self.row.get(column), self.earlier.map(|row| row.get(column))) {
            (Value::Unchanged, Some(known @ Value::Datum(_))) => known,
            (value, _) => value,
        }
    }
}

impl Shape {
    pub fn new(format: &Debezium, relation: &Relation, view: &View<'_>) -> Self {
        let Debezium { options, session, .. } = format;
        let field = |(index, column): (usize, &Column)| {
            let is_key = relation.key().contains(&index);
            if column.is_generated() && !is_key && (!options.lossless || column.is_virtual()) {
                return None;
            }
            let mapping = Mapping::of(column.type_oid(), column.type_modifier(), view, options);
            let name = name(column.name(), session);
            // Rows could not be told apart without all of their key.
            let Some(mapping) = mapping.or(is_key.then_some(Mapping::String(None))) else {
                let warning = format!("column {name} of {relation} is left out: Debezium has no type for it; {REMEDY}");
                format.warnings.add(warning);
                return None;
            };
            let is_optional = !is_key && (options.lossless || !column.attribute.attnotnull);
            Some(Field { column: index, name, mapping, is_optional, has_warned: Default::default() })
        };
        let fields: Vec<Field> = relation.columns.iter().enumerate().filter_map(field).collect();
        let place = |&column| fields.iter().position(|field| field.column == column);
        let key: Vec<usize> = relation.key().iter().filter_map(place).collect();

        let topic = options.topics.of_table(relation, session);
        let schemas = options.schemas.then(|| {
            let describe = |field: &Field| {
                schema::field(&field.name, &schema::of_type(&field.mapping, field.is_optional, session))
            };
            let row: Vec<_> = fields.iter().map(describe).collect();
            let key: Vec<_> = key.iter().map(|&index| row[index].as_str()).collect();
            Schemas::of_table(&topic, &key.join(","), &row.join(","))
        });
        let topic = Topic::new(topic, [relation.schema(), relation.name()], schemas, session);
        Self { topic, name: relation.to_string(), fields, key, has_warned_of_delete: AtomicBool::new(false) }
    }

    pub fn warn_of_anonymous_delete(&self, format: &Debezium) {
        if !self.has_warned_of_delete.swap(true, Relaxed) {
            let table = &self.name;
            format.warnings.add(format!(
                "deletes from {table} do not say which row; give it a replica identity, or use --old-rows"
            ));
        }
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn key(&self, format: &Debezium, image: Image<'_>, out: &mut Vec<u8>) -> Printed {
        self.object(format, self.key.iter().map(|&index| &self.fields[index]), image, false, out)
    }

    pub fn row(&self, format: &Debezium, image: Option<Image<'_>>, is_old: bool, out: &mut Vec<u8>) -> Printed {
        let Some(image) = image else {
            out.extend_from_slice(b"null");
            return Ok(());
        };
        self.object(format, self.fields.iter(), image, is_old, out)
    }

    pub fn is_key_changed(&self, old: Row<'_>, new: Row<'_>) -> Result<bool, PrintError> {
        BUFFERS.with_borrow_mut(|([before, after], _)| {
            for column in self.key.iter().map(|&index| self.fields[index].column) {
                if let (Value::Datum(old), Value::Datum(new)) = (old.get(column), new.get(column))
                    && text(old, before)? != text(new, after)?
                {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    fn object<'a>(
        &self,
        format: &Debezium,
        fields: impl Iterator<Item = &'a Field>,
        image: Image<'_>,
        is_old: bool,
        out: &mut Vec<u8>,
    ) -> Printed {
        out.push(b'{');
        for (nth, field) in fields.enumerate() {
            out.extend_from_slice(&b","[usize::from(nth == 0)..]);
            out.extend_from_slice(field.name.as_bytes());
            out.push(b':');
            let substitute = match image.get(field.column) {
                Value::Datum(datum) if convert(datum, &field.mapping, format, out)? => continue,
                Value::Datum(_) => self.nulled(format, field, 0),
                Value::Null => "null",
                Value::Unknown if is_old && field.is_optional => "null",
                Value::Unknown if is_old => field.mapping.zero(),
                Value::Unknown | Value::Unchanged => {
                    field.mapping.placeholder().unwrap_or_else(|| self.nulled(format, field, 1))
                }
            };
            out.extend_from_slice(substitute.as_bytes());
        }
        out.push(b'}');
        Ok(())
    }

    #[cold]
    fn nulled(&self, format: &Debezium, field: &Field, cause: usize) -> &'static str {
        const CAUSES: [&str; 2] = [
            "that Debezium's type for it cannot hold, such as NaN or an array of two dimensions,",
            "that are not in the log, and for which Debezium's type has no placeholder,",
        ];
        if !field.has_warned[cause].swap(true, Relaxed) {
            let (column, table, cause) = (&field.name, &self.name, CAUSES[cause]);
            format.warnings.add(format!("values of column {column} of {table} {cause} are written as NULL; {REMEDY}"));
        }
        "null"
    }
}

fn text<'a>(datum: Datum<'_>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], PrintError> {
    buffer.clear();
    datum.text(buffer)?;
    Ok(buffer)
}

/// Appends the value and returns true, unless the mapping cannot hold it.
fn convert(datum: Datum<'_>, mapping: &Mapping, format: &Debezium, out: &mut Vec<u8>) -> Result<bool, PrintError> {
    if let Mapping::Integer(_) = mapping {
        return datum.text(out).map(|()| true);
    }
    BUFFERS.with_borrow_mut(|([buffer, _], converter)| {
        let start = out.len();
        let fits = converter.write(mapping, text(datum, buffer)?, &format.session, out).is_some();
        if !fits {
            out.truncate(start);
        }
        Ok(fits)
    })
}
