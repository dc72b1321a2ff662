//! Data types and the columns of a schema.

use firesteel_types::{DataType, DayTimeUnit, Field, MAX_PRECISION, Result, YearMonthUnit, bail, unsupported};
use serde_json::{Map, Value as Json};

use crate::lexer::Kind;
use crate::parser::Parser;

/// The key in a field's metadata under which its default value is kept, as SQL text.
pub const DEFAULT_KEY: &str = "CURRENT_DEFAULT";
/// The property of a database, table or view that holds its default collation.
pub const COLLATION_KEY: &str = "collation";

impl Parser<'_> {
    pub fn data_type(&mut self) -> Result<DataType> {
        self.nested(|parser| match parser.keyword().as_str() {
            "ARRAY" | "MAP" | "STRUCT" => parser.nested_type(),
            _ => parser.simple_type(),
        })
    }

    fn nested_type(&mut self) -> Result<DataType> {
        let (start, name) = (self.at, self.keyword());
        self.advance();
        if name == "STRUCT" && self.eat_any(&["<>", "< >"]) {
            return Ok(DataType::structure([]));
        }
        if !self.eat("<") {
            let message = format!("{name} needs the types of its parts, as in {name}<..>.");
            return Err(self.refuse(start, "INCOMPLETE_TYPE_DEFINITION", &message));
        }
        let parsed = match name.as_str() {
            "ARRAY" => DataType::array(self.data_type()?, true),
            "STRUCT" => DataType::structure(self.list(|parser| parser.field(true))?),
            _ => {
                let key = self.data_type()?;
                self.expect(",")?;
                DataType::map(key, self.data_type()?, true)
            }
        };
        self.expect(">").map(|()| parsed)
    }

    fn simple_type(&mut self) -> Result<DataType> {
        let (start, name) = (self.at, self.identifier()?.to_ascii_uppercase());
        if name == "INTERVAL" {
            return Ok(self.interval_units()?.unwrap_or(DataType::CalendarInterval));
        }
        let sizes: Vec<u32> = if self.is("(") { self.enclosed_list(Self::integer)? } else { Vec::new() };
        let parsed = match (name.as_str(), sizes.as_slice()) {
            ("VOID", []) => DataType::Null,
            ("BOOLEAN", []) => DataType::Boolean,
            ("TINYINT" | "BYTE", []) => DataType::Byte,
            ("SMALLINT" | "SHORT", []) => DataType::Short,
            ("INT" | "INTEGER", []) => DataType::Int,
            ("BIGINT" | "LONG", []) => DataType::Long,
            ("FLOAT" | "REAL", []) => DataType::Float,
            ("DOUBLE", []) => DataType::Double,
            ("DECIMAL" | "DEC" | "NUMERIC", []) => DataType::Decimal(10, 0),
            ("DECIMAL" | "DEC" | "NUMERIC", &[precision]) => decimal(precision.into(), 0)?,
            ("DECIMAL" | "DEC" | "NUMERIC", &[precision, scale]) => decimal(precision.into(), scale.into())?,
            ("STRING", []) => DataType::String,
            ("CHAR" | "CHARACTER", &[length]) => DataType::Char(length),
            ("VARCHAR", &[length]) => DataType::Varchar(length),
            ("CHAR" | "CHARACTER" | "VARCHAR", []) => {
                return Err(self.refuse(
                    start,
                    "DATATYPE_MISSING_SIZE",
                    &format!("{name} needs a length, as in {name}(10)."),
                ));
            }
            ("BINARY", []) => DataType::Binary,
            ("DATE", []) => DataType::Date,
            ("TIME", []) => DataType::Time(6),
            ("TIME", &[precision @ 0..=9]) => DataType::Time(precision as u8),
            ("TIME", [_]) => return Err(self.refuse(start, "UNSUPPORTED_TIME_PRECISION", "TIME has 0 to 9 digits.")),
            ("TIMESTAMP", []) if self.eat("WITHOUT TIME ZONE") => DataType::TimestampNtz,
            ("TIMESTAMP", []) if self.eat("WITH LOCAL TIME ZONE") => DataType::Timestamp,
            ("TIMESTAMP", []) => self.settings.timestamp_type(),
            ("TIMESTAMP_LTZ", []) => DataType::Timestamp,
            ("TIMESTAMP_NTZ", []) => DataType::TimestampNtz,
            ("VARIANT", []) => DataType::Variant,
            _ => {
                return Err(self.refuse(
                    start,
                    "UNSUPPORTED_DATATYPE",
                    &format!("There is no data type {name} of this form."),
                ));
            }
        };
        match parsed {
            DataType::Time(_) => drop(self.eat("WITHOUT TIME ZONE")),
            DataType::String if self.eat("COLLATE") => return DataType::collated(&self.name()?.join(".")),
            DataType::String => return Ok(self.context.string.clone()),
            DataType::Char(_) | DataType::Varchar(_) => {
                let declared = self.after("COLLATE", |parser| DataType::collated(&parser.name()?.join(".")))?;
                if declared.as_ref().unwrap_or(&self.context.string).has_collation() {
                    return Err(unsupported!("a collation on CHAR and VARCHAR"));
                }
            }
            _ => {}
        }
        Ok(parsed)
    }

    /// The name after `DEFAULT COLLATION`, as a property.
    pub fn default_collation(&mut self) -> Result<(String, String)> {
        let name = self.name()?.join(".");
        DataType::collated(&name)?;
        Ok((COLLATION_KEY.into(), name))
    }

    /// `DAY` or `DAY TO SECOND`, if that comes next.
    pub fn interval_units(&mut self) -> Result<Option<DataType>> {
        const UNITS: [(&str, usize); 6] =
            [("YEAR", 0), ("MONTH", 1), ("DAY", 2), ("HOUR", 3), ("MINUTE", 4), ("SECOND", 5)];
        let start = self.at;
        let Some(first) = self.choose(&UNITS) else { return Ok(None) };
        let last = self.after("TO", |parser| parser.choose(&UNITS).ok_or_else(|| parser.expected("a unit of time")))?;
        match (first, last.unwrap_or(first)) {
            (first, end) if last.is_some() && (end <= first || (first < 2) != (end < 2)) => {
                let message = format!("No interval runs from {} to {}.", UNITS[first].0, UNITS[end].0);
                Err(self.refuse(start, "INVALID_INTERVAL_FORMAT.UNSUPPORTED_FROM_TO_EXPRESSION", &message))
            }
            (first @ 0..2, last) => Ok(Some(DataType::YearMonth(YearMonthUnit::ALL[first], YearMonthUnit::ALL[last]))),
            (first, last) => Ok(Some(DataType::DayTime(DayTimeUnit::ALL[first - 2], DayTimeUnit::ALL[last - 2]))),
        }
    }

    /// A name, a type and the options after them. A comment or a default goes into the metadata.
    pub fn field(&mut self, in_struct: bool) -> Result<Field> {
        let name = self.strict_identifier()?;
        if in_struct {
            self.eat(":");
        }
        let mut field = Field::new(name, self.data_type()?, true);
        let mut metadata = Map::new();
        loop {
            if self.eat("NOT NULL") {
                field.nullable = false;
            } else if self.eat("COMMENT") {
                metadata.insert("comment".into(), self.string()?.into());
            } else if !in_struct && self.eat("DEFAULT") {
                metadata.insert(DEFAULT_KEY.into(), self.with_text(Self::expression)?.1.into());
            } else if !in_struct && self.is_any_at(0, &["GENERATED", "PRIMARY KEY", "UNIQUE", "CHECK", "REFERENCES"]) {
                return Err(unsupported!("{} on a column", self.keyword()));
            } else {
                break;
            }
        }
        field.metadata = (!metadata.is_empty()).then(|| Json::Object(metadata).to_string().into());
        Ok(field)
    }

    /// A type such as `array<int>`, or columns such as `a INT, b STRING`.
    pub fn type_or_schema(&mut self) -> Result<DataType> {
        let only_a_type = self.kind(1) == Kind::End
            || self.is_any_at(1, &["<", "<>", "(", "COLLATE", "WITHOUT", "WITH"])
            || (self.is("INTERVAL") && self.is_any_at(1, &["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"]));
        if only_a_type { self.data_type() } else { Ok(DataType::structure(self.list(|parser| parser.field(true))?)) }
    }
}

pub(crate) fn decimal(precision: i64, scale: i64) -> Result<DataType> {
    if precision > MAX_PRECISION.into() {
        bail!(
            Arithmetic,
            "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION",
            "A decimal has at most 38 digits, not {precision}."
        );
    }
    if scale > precision {
        bail!(
            Analysis,
            "_LEGACY_ERROR_TEMP_1228",
            "A decimal's scale, {scale}, cannot be over its precision, {precision}."
        );
    }
    Ok(DataType::Decimal(precision as u8, scale as i8))
}
