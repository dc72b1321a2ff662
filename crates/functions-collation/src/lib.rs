//! Functions on strings that have a collation.
//!
//! No other function knows of collations. A call with a collated argument comes here first, and is bound by what its
//! function does with strings: passes them on, makes new ones, compares them, or searches in them. A function that
//! is not listed is refused, so that none can compare by bytes unnoticed.

mod case;
mod compare;
mod derive;
mod icu;
mod search;

use firesteel_expr::prelude::*;
use firesteel_expr::{COLLATED_CALL, Function};
use firesteel_types::Collation;

/// These hand strings on, inside containers or to lambdas, or need only their types.
const PASSING: &str = "aggregate any_value arrays_zip array_size collate collation collation_key collect_list count exists explode \
    filter first flatten forall get_array_field get_field inline isnotnull isnull keep_nulls_of last lag lead map_entries map_filter \
    map_keys map_values named_struct nth_value posexplode reverse shuffle size slice transform transform_values typeof zip_with";
/// These make their result's strings from their arguments', whose collation it takes.
const DERIVING: &str = "array array_append array_compact array_insert array_join array_prepend array_repeat coalesce concat \
    concat_ws elt format_string if initcap left lower lpad make_valid_utf8 mask nvl nvl2 overlay repeat right rpad sentences \
    stack substring try_validate_utf8 upper validate_utf8 when";
/// These read the characters alone.
const READING: &str = "ascii base64 bit_length crc32 decode encode format_number from_csv from_json get_json_object hash hex is_valid_utf8 length \
    levenshtein luhn_check md5 octet_length parse_json sha1 sha2 soundex to_binary to_csv to_date to_json to_number to_pretty_string \
    to_timestamp try_to_binary try_to_number unbase64 unhex unix_timestamp xxhash64";

fn listed(list: &str, call: &Call) -> bool {
    list.split_whitespace().any(|name| (call.lookup)(name).is_some_and(|definition| definition.name == call.name))
}

fn plain(expr: &Expr) -> Expr {
    expr.relabel(expr.data_type().with_strings(&DataType::String), expr.nullable())
}

fn with_type(expr: Expr, string: &DataType) -> Expr {
    expr.relabel(expr.data_type().with_strings(string), expr.nullable())
}

/// Binds the function as it is, to its arguments without their collations.
fn bind_plainly(mut call: Call) -> Result<Expr> {
    call.args = call.args.iter().map(plain).collect();
    call.bind_as_it_is()
}

fn bind_collated(mut call: Call) -> Result<Expr> {
    call.order.iter_mut().for_each(|key| key.expr = compare::key(&key.expr));
    if matches!(call.name, "min_by" | "max_by") && !call.distinct && call.args.len() > 1 {
        call.args[1] = compare::key(&call.args[1]);
        return call.bind_as_it_is();
    }
    let indexes_array = matches!(call.name, "get_item" | "element_at" | "try_element_at" | "get")
        && matches!(call.type_of(0), DataType::Array(..));
    let only_ordered = !call.args.iter().any(|arg| arg.data_type().has_collation());
    if indexes_array || only_ordered || (listed(PASSING, &call) && (!call.distinct || call.name == "count")) {
        return call.bind_as_it_is();
    }
    let string = derive::common_string(&call)?;
    if listed(READING, &call) {
        return bind_plainly(call);
    }
    if let DataType::Collated(collation) = string
        && let Some(changed) = case::bind(&call, collation)?
    {
        return Ok(with_type(changed, &string));
    }
    let collation = match string {
        DataType::Collated(collation) if !listed(DERIVING, &call) && (call.name != "listagg" || call.distinct) => {
            collation
        }
        _ => return Ok(with_type(bind_plainly(call)?, &string)),
    };
    if collation == Collation::INDETERMINATE {
        bail!(
            Analysis,
            "INDETERMINATE_COLLATION_IN_EXPRESSION",
            "The arguments of `{}` have different collations. Choose one with COLLATE.",
            call.name
        );
    }
    let only_literals = call.args.iter().all(|arg| !arg.data_type().has_collation() || arg.as_literal().is_some());
    call.args = call.args.into_iter().map(|arg| with_type(arg, &string)).collect();
    match compare::bind(&call, collation)?
        .map_or_else(|| search::bind(&mut call, collation), |bound| Ok(Some(bound)))?
    {
        Some(bound) => Ok(with_type(bound, &string)),
        // In a view with a default collation, patterns and names of units have it too.
        None if only_literals => Ok(with_type(bind_plainly(call)?, &string)),
        None => Err(unsupported!("`{}` on strings with the collation {collation}", call.name)),
    }
}

pub fn definitions() -> Vec<Definition> {
    vec![
        scalar(COLLATED_CALL).bind(bind_collated),
        scalar("collation_key").arity(1..=1).bind(|call| Ok(compare::key(&call.args[0]))),
        scalar("collate").doc("The string, compared by the named collation from here on.").arity(2..=2).bind(
            |mut call| {
                call.args[0] = plain(&call.args[0]);
                call.expect(0, STRING)?;
                let string = DataType::collated(call.constant(1)?.as_str().unwrap_or_default())?;
                Ok(Function::new("collate", (), Kernel::unary(|strings| Ok(strings.clone())))
                    .strict()
                    .apply(vec![call.args.swap_remove(0)], string))
            },
        ),
        scalar("collation").doc("The full name of a string's collation.").arity(1..=1).bind(|call| {
            match call.type_of(0) {
                DataType::Collated(collation) => Ok(Expr::literal(format!("SYSTEM.BUILTIN.{collation}"))),
                DataType::String | DataType::Null => Ok(Expr::literal("SYSTEM.BUILTIN.UTF8_BINARY")),
                _ => Err(call.wrong_type(0, "STRING")),
            }
        }),
    ]
}

pub use derive::common_type_of;
