//! How each database spells names, values and types.

use firesteel_expr::calendar::MICROS_PER_MINUTE;
use firesteel_expr::text::write_timestamp;
use firesteel_types::{DataType, Field, Result, Zone, bail};
use serde::{Deserialize, Serialize};
use std::fmt::Write;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
}

impl Dialect {
    fn mark(self) -> char {
        if self == Self::Postgres { '"' } else { '`' }
    }

    pub fn name(self, name: &str) -> String {
        let mark = self.mark();
        format!("{mark}{}{mark}", name.replace(mark, &format!("{mark}{mark}")))
    }

    /// What qualifies a table's name, with its dot, and the rest as it was written.
    pub fn split_table(self, table: &str) -> (&str, &str) {
        let is_bare = |dot: &usize| table[..*dot].matches(self.mark()).count().is_multiple_of(2);
        table.split_at(table.rmatch_indices('.').map(|(dot, _)| dot).find(is_bare).map_or(0, |dot| dot + 1))
    }

    /// A connection to MySQL is always in the mode in which a backslash escapes.
    pub fn write_string(self, text: &str, out: &mut String) {
        out.push_str(if self == Self::Postgres { "E'" } else { "'" });
        if text.bytes().any(|byte| matches!(byte, b'\'' | b'\\')) {
            out.push_str(&text.replace('\\', "\\\\").replace('\'', "''"));
        } else {
            out.push_str(text);
        }
        out.push('\'');
    }

    pub fn string(self, text: &str) -> String {
        let mut out = String::new();
        self.write_string(text, &mut out);
        out
    }

    /// The machine's wall clock. PostgreSQL also gets its offset, which only a column with a zone heeds.
    pub fn write_instant(self, micros: i64, zone: &Zone, out: &mut String) {
        let clock = zone.to_local(micros);
        write_timestamp(clock, out);
        match (self, clock - micros) {
            (Self::MySql, _) => {}
            (Self::Postgres, 0) => out.push('Z'),
            (Self::Postgres, offset) => {
                let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / MICROS_PER_MINUTE);
                _ = write!(out, "{sign}{:02}:{:02}:{:02}", minutes / 60, minutes % 60, offset.abs() / 1_000_000 % 60);
            }
        }
    }

    pub fn column_type(self, field: &Field, is_key: bool) -> Result<String> {
        use DataType::*;
        let either = |postgres: &str, mysql: &str| if self == Self::Postgres { postgres } else { mysql }.to_owned();
        Ok(match &field.data_type {
            Boolean => either("BOOLEAN", "BIT(1)"),
            Byte => either("SMALLINT", "TINYINT"),
            Short => "SMALLINT".into(),
            Int => "INTEGER".into(),
            Long => "BIGINT".into(),
            Float => either("FLOAT4", "FLOAT"),
            Double => "DOUBLE PRECISION".into(),
            Decimal(precision, scale) => format!("DECIMAL({precision},{scale})"),
            // MySQL indexes no long text, and by default takes `a` and `A` for one key.
            String | Collated(_) if is_key => either("TEXT", "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
            String | Collated(_) => either("TEXT", "LONGTEXT CHARACTER SET utf8mb4"),
            Char(length) => format!("CHAR({length})"),
            Varchar(length) => format!("VARCHAR({length})"),
            Binary => either("BYTEA", if is_key { "VARBINARY(255)" } else { "LONGBLOB" }),
            Date => "DATE".into(),
            Timestamp => either("TIMESTAMP WITH TIME ZONE", "DATETIME(6)"),
            TimestampNtz => either("TIMESTAMP", "DATETIME(6)"),
            Array(element, _) if self == Self::Postgres && !element.is_nested() => {
                self.column_type(&Field::new(field.name.clone(), (**element).clone(), true), false)? + "[]"
            }
            other => bail!(
                Analysis,
                "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
                "The database cannot hold the column `{}` of type {}.",
                field.name,
                other.sql()
            ),
        })
    }
}
