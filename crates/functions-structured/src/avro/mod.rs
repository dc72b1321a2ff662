//! Single values in Avro's binary encoding, as messages in Kafka hold them. Files share only the schemas.

mod decode;
mod encode;
mod schema;

use firesteel_expr::kernel::collect;
use firesteel_expr::prelude::*;
use firesteel_types::arrow::{array_of, value_at};

pub use schema::AvroSchema;

use crate::records::{converter, options, over_first};

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        converter("from_avro", "Reads bytes by an Avro schema, which is given as JSON.", 2).bind(from_avro),
        converter("to_avro", "Writes a value as Avro, by its own type or by a schema in JSON.", 1).bind(to_avro),
        converter("schema_of_avro", "The type that an Avro schema stands for, as DDL.", 1).bind(|call| {
            refuse_options(&call, 1)?;
            Ok(Expr::literal(given_schema(&call, 0)?.data_type.sql()))
        }),
    ]
}

fn misused(call: &Call, what: &str) -> Error {
    error!(Analysis, "DATATYPE_MISMATCH.TYPE_CHECK_FAILURE_WITH_HINT", "`{}` takes {what}.", call.name)
}

fn given_schema(call: &Call, argument: usize) -> Result<Arc<AvroSchema>> {
    let Some(Value::String(text)) = call.known(argument) else {
        return Err(misused(call, "its schema as a constant string"));
    };
    AvroSchema::parse(&serde_json::from_str(&text).map_err(schema::invalid)?)
}

fn refuse_options(call: &Call, argument: usize) -> Result<crate::Options> {
    let options = match call.args.get(argument).map(Expr::data_type) {
        None | Some(DataType::Null) => crate::Options::default(),
        Some(DataType::Map(..)) => options(call, argument)?,
        Some(_) => return Err(misused(call, "its options as a constant map")),
    };
    options.refuse(&["avroSchema", "recursiveFieldMaxDepth", "enableStableIdentifiersForUnionType"])?;
    if options.get("datetimeRebaseMode").is_some_and(|mode| !mode.eq_ignore_ascii_case("CORRECTED")) {
        return Err(unsupported!("the option `datetimeRebaseMode` of `{}`", call.name));
    }
    Ok(options)
}

fn from_avro(mut call: Call) -> Result<Expr> {
    let (schema, options) = (given_schema(&call, 1)?, refuse_options(&call, 2)?);
    call.expect(0, BINARY)?;
    let for_malformed = match (options.get("mode").unwrap_or("FAILFAST").to_uppercase().as_str(), &schema.data_type) {
        ("FAILFAST", _) => None,
        ("PERMISSIVE", DataType::Struct(fields)) => Some(Value::Struct(vec![Value::Null; fields.len()])),
        ("PERMISSIVE", _) => Some(Value::Null),
        (mode, _) => {
            bail!(Analysis, "PARSE_MODE_UNSUPPORTED", "The mode of `from_avro` is FAILFAST or PERMISSIVE, not {mode}.")
        }
    };
    let result = if for_malformed.is_some() { schema.data_type.as_nullable() } else { schema.data_type.clone() };
    Ok(over_first(&call, result.clone(), move |messages| {
        let read = |message: Option<&[u8]>| {
            let Some(message) = message else { return Ok(Value::Null) };
            decode::read(&schema, message).or_else(|| for_malformed.clone()).ok_or_else(|| {
                error!(
                    Runtime,
                    "MALFORMED_AVRO_MESSAGE",
                    "A message does not fit the Avro schema. Set the option `mode` to PERMISSIVE to get nulls instead."
                )
            })
        };
        array_of(&messages.as_binary_view().iter().map(read).collect::<Result<Vec<_>>>()?, &result)
    }))
}

fn to_avro(call: Call) -> Result<Expr> {
    let value = &call.args[0];
    let schema = match call.args.get(1).map(Expr::data_type) {
        None | Some(DataType::Null) => AvroSchema::parse(&schema::json_for(value.data_type(), value.nullable())?)?,
        Some(_) => given_schema(&call, 1)?,
    };
    let write = encode::writer(value.data_type(), &schema, call.settings)?;
    let bound = over_first(&call, DataType::Binary, move |values| {
        collect(values.len(), None, values.logical_nulls(), |row| {
            let mut message = Vec::new();
            write(&value_at(values, row), &mut message).map(|()| Some(message))
        })
    });
    Ok(bound.with_nullable(value.nullable()))
}
