//! Values to Avro's binary encoding.

use firesteel_expr::prelude::*;
use firesteel_types::Settings;

use super::schema::{AvroSchema, Form};

pub(super) type Writer = Box<dyn Fn(&Value, &mut Vec<u8>) -> Result<()> + Send + Sync>;

fn write_integer(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn write_bytes(bytes: &[u8], size: Option<usize>, out: &mut Vec<u8>) -> Option<()> {
    match size {
        None => write_integer(bytes.len() as i64, out),
        Some(size) => (size == bytes.len()).then_some(())?,
    }
    out.extend_from_slice(bytes);
    Some(())
}

fn write_decimal(value: i128, size: Option<usize>, out: &mut Vec<u8>) -> Option<()> {
    let least = (128 - (value ^ (value >> 127)).leading_zeros() as usize) / 8 + 1;
    let padding = size.unwrap_or(least).checked_sub(least).filter(|padding| *padding < 1 << 16)?;
    write_bytes(&[&vec![(value >> 127) as u8; padding], &value.to_be_bytes()[16 - least..]].concat(), size, out)
}

fn write_block<T>(items: &[T], out: &mut Vec<u8>, write: impl Fn(&T, &mut Vec<u8>) -> Result<()>) -> Result<()> {
    if !items.is_empty() {
        write_integer(items.len() as i64, out);
        items.iter().try_for_each(|item| write(item, out))?;
    }
    out.push(0);
    Ok(())
}

fn misfit(value: &Value) -> Error {
    match value {
        Value::Null => {
            error!(Runtime, "AVRO_CANNOT_WRITE_NULL_FIELD", "A value is null where the Avro schema allows none.")
        }
        _ => error!(
            Runtime,
            "AVRO_INCOMPATIBLE_WRITE",
            "A value is not among the symbols, or not of the size, that the Avro schema has."
        ),
    }
}

/// `write` gives nothing for a value that does not fit.
fn plain(write: impl Fn(&Value, &mut Vec<u8>) -> Option<()> + Send + Sync + 'static) -> Writer {
    Box::new(move |value, out| write(value, out).ok_or_else(|| misfit(value)))
}

/// Fails unless values of the type can be written by the schema.
pub(super) fn writer(from: &DataType, schema: &AvroSchema, settings: &Settings) -> Result<Writer> {
    let (from, to) = (&from.with_strings(&DataType::String), &schema.data_type);
    let is_small = matches!(from, DataType::Byte | DataType::Short | DataType::Date | DataType::YearMonth(..));
    let is_count = from.is_timestamp() || matches!(from, DataType::DayTime(..));
    Ok(match (&schema.form, from) {
        (Form::Union { branches, members }, _) => union_writer(from, branches, *members, settings)?,
        (Form::Null, DataType::Null) => plain(|_, _| Some(())),
        (Form::Boolean, DataType::Boolean) => plain(|value, out| value.as_bool().map(|flag| out.push(flag.into()))),
        (&Form::Integer(unit), _)
            if from == to || (is_small && *to == DataType::Int) || (is_count && *to == DataType::Long) =>
        {
            // Avro's plain `long` holds a timestamp as milliseconds.
            let unit = if from.is_timestamp() && from != to { 1000 } else { unit };
            plain(move |value, out| value.as_int().map(|count| write_integer(count.div_euclid(unit), out)))
        }
        (Form::Float, DataType::Float) => {
            plain(|value, out| value.as_float().map(|it| out.extend((it as f32).to_le_bytes())))
        }
        (Form::Double, DataType::Double) => plain(|value, out| value.as_float().map(|it| out.extend(it.to_le_bytes()))),
        (&Form::Bytes(size), DataType::Decimal(..)) if from == to => {
            plain(move |value, out| write_decimal(value.as_decimal()?, size, out))
        }
        (&Form::Bytes(size), _) if from == to => {
            plain(move |value, out| write_bytes(value.as_bytes().or(value.as_str().map(str::as_bytes))?, size, out))
        }
        (Form::Enum(symbols), DataType::String) => {
            let symbols = symbols.clone();
            plain(move |value, out| {
                symbols.iter().position(|symbol| value.as_str() == Some(symbol)).map(|at| write_integer(at as i64, out))
            })
        }
        (Form::Array(item), DataType::Array(element, _)) => {
            let write = writer(element, item, settings)?;
            Box::new(move |value, out| write_block(value.as_items().ok_or_else(|| misfit(value))?, out, &write))
        }
        (Form::Map(item), DataType::Map(key, element, _)) if **key == DataType::String => {
            let write = writer(element, item, settings)?;
            Box::new(move |value, out| {
                write_block(value.as_entries().ok_or_else(|| misfit(value))?, out, |(key, value), out| {
                    write_bytes(key.as_str().unwrap_or_default().as_bytes(), None, out);
                    write(value, out)
                })
            })
        }
        (Form::Record(parts), DataType::Struct(fields)) if let DataType::Struct(wanted) = to => {
            record_writer(fields, wanted, parts, settings)?
        }
        _ => return Err(incompatible(format_args!("{} cannot be written as its {}", from.sql(), to.sql()))),
    })
}

fn incompatible(reason: std::fmt::Arguments) -> Error {
    error!(Analysis, "AVRO_INCOMPATIBLE_WRITE", "The value does not fit the Avro schema: {reason}.")
}

/// Fields match by name. One that only the schema has must allow null.
fn record_writer(fields: &[Field], wanted: &[Field], parts: &[Arc<AvroSchema>], settings: &Settings) -> Result<Writer> {
    let place =
        |field: &Field, among: &[Field]| among.iter().position(|other| settings.names_match(&field.name, &other.name));
    if let Some(extra) = fields.iter().find(|field| place(field, wanted).is_none()) {
        return Err(incompatible(format_args!("it has no field `{}`", extra.name)));
    }
    let field_writer = |(field, part): (&Field, &Arc<AvroSchema>)| match place(field, fields) {
        Some(at) => Ok((Some(at), writer(&fields[at].data_type, part, settings)?)),
        None if part.nullable => Ok((None, writer(&DataType::Null, part, settings)?)),
        None => Err(incompatible(format_args!("it needs the field `{}`", field.name))),
    };
    let writers = wanted.iter().zip(parts).map(field_writer).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |value, out| {
        let values = value.as_items().ok_or_else(|| misfit(value))?;
        writers.iter().try_for_each(|(at, write)| write(at.map_or(&Value::Null, |at| &values[at]), out))
    }))
}

fn union_writer(from: &DataType, branches: &[Arc<AvroSchema>], members: bool, settings: &Settings) -> Result<Writer> {
    let null = branches.iter().position(|branch| branch.data_type == DataType::Null);
    let present: Vec<_> = branches.iter().enumerate().filter(|(at, _)| Some(*at) != null).collect();
    let writers = match from {
        DataType::Null => Vec::new(),
        DataType::Struct(fields) if members && fields.len() == present.len() => {
            let member = |(field, (at, branch)): (&Field, &(usize, &Arc<AvroSchema>))| {
                Ok((*at, writer(&field.data_type, branch, settings)?))
            };
            fields.iter().zip(&present).map(member).collect::<Result<_>>()?
        }
        _ if members => {
            return Err(incompatible(format_args!("its union needs a struct with a field for each member")));
        }
        _ => {
            let attempts = present.iter().map(|(at, branch)| Ok((*at, writer(from, branch, settings)?)));
            attempts.reduce(|first: Result<_>, next| first.or(next)).transpose()?.into_iter().collect()
        }
    };
    Ok(Box::new(move |value, out| {
        let choices = value.as_items().filter(|_| members).unwrap_or(std::slice::from_ref(value));
        match choices.iter().zip(&writers).find(|(choice, _)| !choice.is_null()) {
            Some((choice, (at, write))) => {
                write_integer(*at as i64, out);
                write(choice, out)
            }
            None => null.map(|at| write_integer(at as i64, out)).ok_or_else(|| misfit(&Value::Null)),
        }
    }))
}
