//! Functions that make, read and change a `VARIANT`.

use std::collections::BTreeMap;

use firesteel_expr::kernel::{Prepared, Reader};
use firesteel_expr::prelude::*;
use firesteel_expr::variant::{MAX_DEPTH, Variant, View, Writer, from_variants, to_variants};
use firesteel_expr::{CastMode, can_cast};
use firesteel_types::{descend, quote_if_needed};

use crate::codec::malformed;
use crate::json::{Scanner, Syntax, parse_variant};
use crate::paths::{Step, parse_path};
use crate::scalars::merge_inferred;

/// How far past its end an array may be written to.
const MAX_PADDING: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Insert,
    Set,
    /// Sets only what is already there.
    Replace,
    Append,
}

pub(crate) fn definitions() -> Vec<Definition> {
    let mut definitions = vec![
        scalar("to_variant_object").doc("A struct, a map or an array as a variant.").arity(1..=1).bind(|call| {
            let from = call.type_of(0).clone();
            if !from.is_nested() || !can_cast(&DataType::Variant, &from.as_nullable(), CastMode::Ansi) {
                return Err(call.mismatch("CAST_WITHOUT_SUGGESTION"));
            }
            Ok(call.strict(VARIANT, Kernel::unary(move |array| to_variants(array, &from))))
        }),
        scalar("is_variant_null").doc("Whether a variant holds the variant null.").takes([VARIANT]).bind(|call| {
            Ok(call.lenient(BOOLEAN, false, kernel!(|variant: Option<View>| variant.is_some_and(View::is_null))))
        }),
        scalar("is_valid_variant")
            .doc("Whether a variant's bytes are well formed.")
            .takes([VARIANT])
            .returns(BOOLEAN)
            .kernel(kernel!(|variant: View| variant.decode().is_ok())),
        scalar("schema_of_variant")
            .doc("The type of a variant's value.")
            .takes([VARIANT])
            .returns(STRING)
            .kernel(kernel!(|variant: View| describe(&type_of(&variant.decode()?)))),
        scalar("schema_of_variants").takes([ARRAY]).bind(|call| {
            Ok(call.by_value(STRING, |row| {
                let merge_in = |merged, item| Ok(merge(&merged, &type_of(&decode(item)?)));
                let merged: Result<_> = row[0].as_items().unwrap_or_default().iter().try_fold(DataType::Null, merge_in);
                Ok(Value::String(describe(&merged?).into()))
            }))
        }),
        firesteel_expr::aggregate("schema_of_variant_agg")
            .doc("The type that holds the values of all the variants.")
            .takes([VARIANT])
            .bind(|call| call.invoke("schema_of_variants", vec![call.invoke("collect_list", call.args.clone())?])),
        generator("variant_explode")
            .doc("A row for each element or field of a variant.")
            .parameters(&["input"])
            .takes([VARIANT])
            .bind(explode),
        scalar("variant_delete")
            .doc("A variant without the parts at these paths.")
            .takes([VARIANT, STRING])
            .repeating()
            .bind(delete),
        scalar("variant_strip_nulls")
            .doc(
                "A variant without its null fields, and without its null elements unless the second argument is false.",
            )
            .takes([VARIANT, BOOLEAN])
            .defaults([true.into()])
            .bind(|call| {
                Ok(call.by_value(VARIANT, |row| {
                    Ok(strip_nulls(decode(&row[0])?, row[1].as_bool() == Some(true)).encode())
                }))
            }),
    ];
    let twins: [(_, _, _, fn(_, _) -> _); 5] = [
        ("parse_json", "try_parse_json", "JSON text as a variant.", parser),
        ("variant_get", "try_variant_get", "The part of a variant at a path, cast to a type.", getter),
        ("variant_insert", "try_variant_insert", "A variant with a new field or element at a path.", |name, fails| {
            changer(name, fails, Change::Insert)
        }),
        ("variant_set", "try_variant_set", "A variant with a value put at a path.", |name, fails| {
            changer(name, fails, Change::Set)
        }),
        (
            "variant_array_append",
            "try_variant_array_append",
            "A variant with a value added to the array at a path.",
            |name, fails| changer(name, fails, Change::Append),
        ),
    ];
    for (name, try_name, doc, define) in twins {
        definitions.extend([
            define(name, true).doc(doc),
            define(try_name, false).doc("Like the function without `try_`, but null where that fails."),
        ]);
    }
    definitions
}

fn decode(value: &Value) -> Result<Variant> {
    View::of(value).decode()
}

fn parser(name: &'static str, fails: bool) -> Definition {
    scalar(name).takes([STRING]).exact().bind(move |call| {
        let kernel = Kernel::unary(move |array| {
            let texts = array.as_string_view();
            Writer::collect(texts.len(), |row, writer| {
                let mut scanner = Scanner::new(texts.value(row), Syntax::default());
                match scanner.token().and_then(|token| parse_variant(&mut scanner, token, writer)) {
                    _ if texts.is_null(row) => Ok(false),
                    None if fails => Err(malformed(texts.value(row))),
                    parsed => Ok(parsed.is_some()),
                }
            })
        });
        Ok(call.strict(VARIANT, kernel).with_nullable(!fails || call.any_nullable()))
    })
}

fn plain_path(path: &str, condition: &'static str) -> Result<Vec<Step>> {
    let steps = parse_path(path).filter(|steps| !steps.contains(&Step::Each) && steps.len() <= MAX_DEPTH);
    steps.ok_or_else(|| error!(Runtime, condition, "'{path}' is no path such as `$.name[0]`."))
}

fn getter(name: &'static str, fails: bool) -> Definition {
    let title = |name: &str, args: &[String]| format!("{name}({})", args[..args.len().min(2)].join(", "));
    scalar(name).title(title).takes([VARIANT, STRING, STRING]).exact().optional(1).nullable().bind(move |call| {
        let to = match call.constant(2)?.as_str() {
            Some(spelling) => {
                firesteel_sql::parse_type_or_schema(spelling, call.settings)?.as_nullable().without_length_limits()
            }
            None => DataType::Variant,
        };
        if !can_cast(&DataType::Variant, &to, CastMode::Ansi) {
            return Err(call.mismatch("CAST_WITHOUT_SUGGESTION"));
        }
        let (paths, zone) =
            (call.prepared(1, |path| plain_path(path, "INVALID_VARIANT_GET_PATH")), call.settings.zone.clone());
        Ok(call.strict(
            to.clone(),
            Kernel::rows(move |arguments| {
                let spellings = Reader::<Option<&str>>::new(&arguments.vectors[1])?;
                from_variants(&arguments.array(0)?, &to, fails, &zone, |row, whole| {
                    let Some(path) = spellings.at(row) else { return Ok(None) };
                    Ok(paths.get(path)?.iter().try_fold(whole, |part, step| match step {
                        Step::Field(name) => part.field(name),
                        Step::Index(index) => part.element(*index),
                        Step::Each => None,
                    }))
                })
            }),
        ))
    })
}

fn explode(call: Call) -> Result<Expr> {
    let fields = [("pos", DataType::Int, false), ("key", DataType::String, true), ("value", DataType::Variant, false)];
    let row_type = DataType::structure(fields.map(|(name, data_type, nullable)| Field::new(name, data_type, nullable)));
    Ok(call.by_value(DataType::array(row_type, false), |row| {
        let parts: Vec<(Value, Variant)> = match decode(&row[0])? {
            Variant::Array(items) => items.into_iter().map(|item| (Value::Null, item)).collect(),
            Variant::Object(fields) => {
                fields.into_iter().map(|(name, value)| (Value::String(name.into()), value)).collect()
            }
            Variant::Scalar(_) => Vec::new(),
        };
        Ok(Value::Array(
            parts
                .into_iter()
                .zip(0..)
                .map(|((key, part), at)| Value::Struct(vec![Value::Int(at), key, part.encode()]))
                .collect(),
        ))
    }))
}

fn type_of(variant: &Variant) -> DataType {
    descend(|| match variant {
        Variant::Scalar(scalar) => scalar.data_type.clone(),
        Variant::Array(items) => {
            DataType::array(items.iter().fold(DataType::Null, |merged, item| merge(&merged, &type_of(item))), true)
        }
        Variant::Object(fields) => {
            DataType::structure(fields.iter().map(|(name, value)| Field::new(name.as_str(), type_of(value), true)))
        }
    })
}

fn merge(a: &DataType, b: &DataType) -> DataType {
    descend(|| match (a, b) {
        (DataType::Array(a, _), DataType::Array(b, _)) => DataType::array(merge(a, b), true),
        (DataType::Struct(a), DataType::Struct(b)) => {
            let mut fields = BTreeMap::new();
            for field in a.iter().chain(b.iter()) {
                let known = fields.entry(field.name.clone()).or_insert(DataType::Null);
                *known = merge(known, &field.data_type);
            }
            DataType::structure(fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)))
        }
        _ => match merge_inferred(a, b) {
            DataType::String if ![a, b].iter().all(|side| matches!(side, DataType::String | DataType::Null)) => {
                DataType::Variant
            }
            merged => merged,
        },
    })
}

fn describe(data_type: &DataType) -> String {
    descend(|| match data_type {
        DataType::Array(element, _) => format!("ARRAY<{}>", describe(element)),
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{}: {}", quote_if_needed(&field.name), describe(&field.data_type)))
                .collect();
            format!("OBJECT<{}>", fields.join(", "))
        }
        other => other.sql(),
    })
}

fn strip_nulls(variant: Variant, in_arrays: bool) -> Variant {
    let strip = |part| descend(|| strip_nulls(part, in_arrays));
    match variant {
        Variant::Array(items) => {
            Variant::Array(items.into_iter().filter(|item| !in_arrays || !item.is_null()).map(strip).collect())
        }
        Variant::Object(fields) => Variant::Object(
            fields
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name, strip(value)))
                .collect(),
        ),
        scalar => scalar,
    }
}

fn child<'a>(parent: &'a mut Variant, step: &Step) -> Option<&'a mut Variant> {
    match (parent, step) {
        (Variant::Object(fields), Step::Field(name)) => fields.get_mut(name),
        (Variant::Array(items), Step::Index(index)) => items.get_mut(*index),
        _ => None,
    }
}

fn delete(call: Call) -> Result<Expr> {
    let kernel = Kernel::values(DataType::Variant, |row| {
        if row[0].is_null() {
            return Ok(Value::Null);
        }
        let mut variant = decode(&row[0])?;
        for path in row[1..].iter().filter_map(Value::as_str) {
            let mut steps = plain_path(path, "INVALID_VARIANT_PATH")?;
            let last = steps
                .pop()
                .ok_or_else(|| error!(Runtime, "INVALID_VARIANT_PATH", "The whole variant cannot be deleted."))?;
            match (steps.iter().try_fold(&mut variant, child), last) {
                (Some(Variant::Object(fields)), Step::Field(name)) => _ = fields.remove(&name),
                (Some(Variant::Array(items)), Step::Index(index)) if index < items.len() => _ = items.remove(index),
                _ => {}
            }
        }
        Ok(variant.encode())
    });
    Ok(call.lenient(VARIANT, call.args[0].nullable(), kernel))
}

fn changer(name: &'static str, fails: bool, change: Change) -> Definition {
    let signature = match change {
        Change::Set => scalar(name).takes([VARIANT, STRING, ANY, BOOLEAN]).defaults([true.into()]),
        _ => scalar(name).takes([VARIANT, STRING, ANY]),
    };
    signature.exact().bind(move |mut call| {
        call.args[2] = call.cast(call.args[2].clone(), &DataType::Variant)?.with_nullable(call.args[2].nullable());
        let change = if call.constant(3)?.as_bool() == Some(false) { Change::Replace } else { change };
        let paths: Prepared<Vec<Step>> =
            call.prepared(1, move |path| match plain_path(path, "INVALID_VARIANT_PATH")? {
                steps if steps.is_empty() && change != Change::Append => {
                    bail!(Runtime, "INVALID_VARIANT_PATH", "`{name}` needs a path below `$`.")
                }
                steps => Ok(steps),
            });
        let changed = call.by_value(VARIANT, move |row| {
            let (mut variant, path) = (decode(&row[0])?, paths.get(row[1].as_str().unwrap_or_default())?);
            let outcome = apply(&mut variant, &path, decode(&row[2])?, change).map(|()| variant.encode());
            if fails { outcome } else { Ok(outcome.unwrap_or_default()) }
        });
        Ok(changed.with_nullable(!fails || call.any_nullable()))
    })
}

/// The value, inside the objects and arrays that a path to it needs.
fn nested(path: &[Step], value: Variant) -> Variant {
    path.iter().rev().fold(value, |inner, step| match step {
        Step::Field(name) => Variant::Object([(name.clone(), inner)].into()),
        Step::Index(index) => Variant::Array(std::iter::repeat_n(Variant::NULL, *index).chain([inner]).collect()),
        Step::Each => inner,
    })
}

fn apply(mut target: &mut Variant, mut path: &[Step], value: Variant, change: Change) -> Result<()> {
    let mismatch = || error!(Runtime, "VARIANT_PATH_TYPE_MISMATCH", "The path leads through a value of another kind.");
    let padding = |step: &Step| if let Step::Index(index) = step { *index } else { 0 };
    if path.iter().map(padding).fold(0, usize::saturating_add) > MAX_PADDING {
        bail!(Runtime, "VARIANT_SIZE_LIMIT", "An index in the path is too large.");
    }
    while let [step, rest @ ..] = path {
        let (exists, inserts_here) = (child(target, step).is_some(), change == Change::Insert && rest.is_empty());
        if exists && !inserts_here {
            (target, path) = (child(target, step).ok_or_else(mismatch)?, rest);
            continue;
        }
        match (target, step) {
            (Variant::Object(_), Step::Field(_)) | (Variant::Array(_), Step::Index(_))
                if matches!(change, Change::Replace | Change::Append) => {}
            (Variant::Object(_), Step::Field(name)) if exists => {
                bail!(Runtime, "VARIANT_DUPLICATE_KEY", "The field `{name}` is already there.")
            }
            (Variant::Object(fields), Step::Field(name)) => _ = fields.insert(name.clone(), nested(rest, value)),
            (Variant::Array(items), Step::Index(index)) => {
                items.resize(items.len().max(*index), Variant::NULL);
                items.insert(*index, nested(rest, value));
            }
            _ => return Err(mismatch()),
        }
        return Ok(());
    }
    match (target, change) {
        (Variant::Array(items), Change::Append) => items.push(value),
        (_, Change::Append) => return Err(mismatch()),
        (target, _) => *target = value,
    }
    Ok(())
}
