//! The functions that read, write and describe JSON and CSV, on the codecs that files use.

use arrow::buffer::NullBuffer;
use firesteel_expr::kernel::collect_written;
use firesteel_expr::prelude::*;
use firesteel_types::arrow::struct_array;

use crate::codec::{Mode, Tolerance, malformed};
use crate::columns::{Column, Store};
use crate::json::{Scanner, Shape};
use crate::{Codec, Csv, Decoder, Json, Options};

/// Titles show neither the schema nor the options.
pub(crate) fn converter(name: &'static str, doc: &'static str, arguments: usize) -> Definition {
    scalar(name)
        .doc(doc)
        .arity(arguments..=arguments + 1)
        .title(|name, args| format!("{name}({})", args[..args.len().min(1)].concat()))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        converter("from_json", "Reads JSON as a struct, an array or a map of the given schema.", 2).bind(from_json),
        converter("from_csv", "Reads a CSV record as a struct of the given schema.", 2).bind(from_csv),
        converter("to_json", "Writes a struct, an array, a map or a variant as JSON.", 1).bind(|call| {
            if !call.type_of(0).is_nested() && *call.type_of(0) != DataType::Variant {
                return Err(call.mismatch("INVALID_JSON_SCHEMA"));
            }
            let (json, data_type) = (Json::new(&options(&call, 1)?, call.settings)?, call.type_of(0).clone());
            Ok(over_first(&call, DataType::String, move |array| {
                write_rows(array, json.laid_out(json.printer(array, &data_type)?))
            }))
        }),
        converter("to_csv", "Writes a struct as a CSV record.", 1).bind(|call| {
            let (csv, fields) = (Csv::new(&options(&call, 1)?, call.settings)?, struct_argument(&call)?);
            Ok(over_first(&call, DataType::String, move |array| {
                write_rows(array, csv.row_writer(&fields, array.as_struct().columns())?)
            }))
        }),
        converter("schema_of_json", "The schema of a constant JSON text, as DDL.", 1).bind(|call| {
            let (json, text) = (Json::new(&options(&call, 1)?, call.settings)?, sample(&call)?);
            let shape = json.shape_of(&mut Scanner::new(&text, json.syntax));
            let shape = shape.or(text.trim().is_empty().then_some(Shape::UNKNOWN)).ok_or_else(|| malformed(&text))?;
            let empty = || match shape {
                Shape::Object(..) => DataType::structure([]),
                Shape::Array(_) => DataType::array(DataType::structure([]), true),
                Shape::Plain(_) => DataType::String,
            };
            Ok(Expr::literal(json.type_of(&shape).unwrap_or_else(empty).sql()))
        }),
        converter("schema_of_csv", "The schema of a constant CSV record, as DDL.", 1).bind(|call| {
            let forced = [("inferSchema".into(), "true".into()), ("header".into(), "false".into())];
            let (csv, text) = (
                Csv::new(&Options::new(&[options(&call, 1)?.pairs(), forced.into()].concat()), call.settings)?,
                sample(&call)?,
            );
            let mut inference = csv.inference(text.as_bytes());
            inference.push(text.as_bytes())?;
            Ok(Expr::literal(DataType::structure(inference.finish()).sql()))
        }),
    ]
}

pub(crate) fn options(call: &Call, argument: usize) -> Result<Options> {
    let Some(given) = call.args.get(argument) else { return Ok(Options::default()) };
    let Some(Value::Map(entries)) = given.constant()? else {
        bail!(Analysis, "INVALID_OPTIONS.NON_MAP_FUNCTION", "The options of `{}` must be a constant map.", call.name)
    };
    let pair = |(name, value): &(Value, Value)| Some((name.as_str()?.into(), value.as_str()?.into()));
    let is_typed = !matches!(given.data_type(), DataType::Map(key, ..) if **key == DataType::Null);
    match entries.iter().map(pair).collect::<Option<Vec<_>>>().filter(|_| is_typed) {
        Some(pairs) => Ok(Options::new(&pairs)),
        None => bail!(Analysis, "INVALID_OPTIONS.NON_STRING_TYPE", "The options of `{}` must be strings.", call.name),
    }
}

/// The type that the second argument spells, in DDL or in JSON.
pub(crate) fn schema(call: &Call) -> Result<DataType> {
    let Some(Value::String(text)) = call.args[1].constant()? else {
        bail!(Analysis, "INVALID_SCHEMA.NON_STRING_LITERAL", "The schema of `{}` must be a constant string.", call.name)
    };
    let schema = match serde_json::from_str(&text) {
        Ok(json @ (serde_json::Value::Object(_) | serde_json::Value::String(_))) => DataType::from_json(&json)?,
        _ => firesteel_sql::parse_type_or_schema(&text, call.settings).map_err(|cause| match cause.condition() {
            "UNSUPPORTED_DATATYPE" => error!(Parse, "PARSE_SYNTAX_ERROR", "{}", cause.message()).at(cause.span()),
            _ => cause,
        })?,
    };
    Ok(schema.as_nullable().without_length_limits())
}

pub(crate) fn struct_schema(call: &Call) -> Result<Arc<[Field]>> {
    match schema(call)? {
        DataType::Struct(fields) => Ok(fields),
        other => bail!(
            Analysis,
            "INVALID_SCHEMA.NON_STRUCT_TYPE",
            "The schema of `{}` must be a struct, not {}.",
            call.name,
            other.sql()
        ),
    }
}

pub(crate) fn struct_argument(call: &Call) -> Result<Arc<[Field]>> {
    if let DataType::Struct(fields) = call.type_of(0) { Ok(fields.clone()) } else { Err(call.wrong_type(0, "STRUCT")) }
}

/// The constant text that a schema is inferred from.
pub(crate) fn sample(call: &Call) -> Result<Arc<str>> {
    match call.constant(0)? {
        Value::String(text) => Ok(text),
        Value::Null => Err(call.mismatch("UNEXPECTED_NULL")),
        _ => Err(call.wrong_type(0, "STRING")),
    }
}

pub(crate) fn check_mode(call: &Call, tolerance: &Tolerance) -> Result<()> {
    if tolerance.mode == Mode::DropMalformed {
        bail!(
            Analysis,
            "PARSE_MODE_UNSUPPORTED",
            "`{}` cannot drop rows: its mode is PERMISSIVE or FAILFAST.",
            call.name
        );
    }
    Ok(())
}

/// The call with just its first argument, since the others are constants that the kernel has taken in.
pub(crate) fn over_first(
    call: &Call,
    result: DataType,
    run: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    call.function(Kernel::unary(run)).strict().apply(call.args[..1].to_vec(), result).with_nullable(true)
}

pub(crate) fn write_rows(array: &ArrayRef, mut write: impl FnMut(usize, &mut String)) -> Result<ArrayRef> {
    collect_written(array.len(), array.logical_nulls(), |row, out| {
        write(row, out);
        Ok(())
    })
}

fn from_csv(mut call: Call) -> Result<Expr> {
    call.expect(0, STRING)?;
    let (fields, csv) = (struct_schema(&call)?, Csv::new(&options(&call, 2)?, call.settings)?);
    let (result, all): (_, Vec<usize>) = (DataType::Struct(fields.clone()), (0..fields.len()).collect());
    check_mode(&call, &csv.tolerance).and(csv.rows(&fields, &all))?;
    let bound = over_first(&call, result, move |array| {
        let mut rows = csv.rows(&fields, &all)?;
        array
            .as_string_view()
            .iter()
            .try_for_each(|text| if let Some(text) = text { rows.push_row(text) } else { rows.push_null() })?;
        struct_array(rows.finish()?, array.nulls().cloned(), array.len())
    });
    Ok(bound.with_nullable(call.args[0].nullable()))
}

fn from_json(mut call: Call) -> Result<Expr> {
    call.expect(0, STRING)?;
    let (result, mut json) = (schema(&call)?, Json::new(&options(&call, 2)?, call.settings)?);
    json.verbatim = false;
    if !result.is_nested() && result != DataType::Variant {
        return Err(call.mismatch("INVALID_JSON_SCHEMA"));
    }
    if result.contains(&|part| matches!(part, DataType::Map(key, ..) if **key != DataType::String)) {
        return Err(call.mismatch("INVALID_JSON_MAP_KEY_TYPE"));
    }
    check_mode(&call, &json.tolerance).and(json.scalars.check_reading(&result))?;
    Ok(over_first(&call, result.clone(), move |array| {
        let texts = array.as_string_view().iter().map(|text| text.filter(|text| !json.ignores(text.as_bytes())));
        let DataType::Struct(fields) = &result else { return read_values(&json, texts, &result) };
        let mut rows = json.rows(&fields.iter().collect::<Vec<_>>())?;
        let present = texts.map(|text| {
            text.map(|text| rows.push_object(text))
                .unwrap_or_else(|| rows.table.end_row("", true))
                .map(|()| text.is_some())
        });
        let nulls = NullBuffer::from(present.collect::<Result<Vec<bool>>>()?);
        struct_array(rows.finish()?, Some(nulls), array.len())
    }))
}

fn read_values<'a>(
    json: &Json,
    texts: impl Iterator<Item = Option<&'a str>>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let mut column = Column::new(data_type);
    let holds_structs = matches!(data_type, DataType::Array(element, _) if STRUCT.accepts(element));
    for (row, text) in texts.enumerate() {
        if let Some(text) = text {
            let mut scanner = Scanner::new(text, json.syntax);
            let fit = match &mut column.store {
                // A lone object counts as an array of one.
                Store::Lists(_, items) if holds_structs && scanner.peek() == Some(b'{') => {
                    json.read(&mut scanner, &mut items[0]).inspect(|_| column.commit())
                }
                _ => json.read(&mut scanner, &mut column),
            };
            if fit != Some(crate::json::Fit::Whole) && json.tolerance.mode == Mode::FailFast {
                return Err(malformed(text));
            }
            if fit.is_none() {
                column.truncate(row);
            }
        }
        column.pad(row + 1);
    }
    column.finish()
}
