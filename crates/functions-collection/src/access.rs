//! Makes structs, and reads one field, element or value.

use arrow::buffer::NullBuffer;
use firesteel_expr::kernel::{Keys, Lists, Reader, field_of, primitives, with_nulls};
use firesteel_expr::prelude::*;
use firesteel_expr::{Widening, common_type};
use firesteel_types::arrow::struct_array;
use foldhash::HashMap;

use crate::picks::{Operand, pick_one};
use crate::{element_of, entry_of};

const ARRAY_OR_MAP: Param = Param::OneOf(&[ARRAY, MAP]);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Zero,
    /// From 1 at the start, or from -1 at the end.
    One,
}

pub(crate) fn definitions() -> Vec<Definition> {
    let item = |name, origin, may_fail: bool| {
        scalar(name).takes([ARRAY_OR_MAP, ANY]).bind(move |call| match call.type_of(0) {
            DataType::Array(..) => element(may_fail && call.settings.ansi, call, origin),
            _ => map_value(call),
        })
    };
    let size = |name, param, may_be_legacy: bool| {
        scalar(name).takes([param]).bind(move |call| {
            let legacy = may_be_legacy && !call.settings.ansi && call.settings.flag("spark.sql.legacy.sizeOfNull");
            let size = call.strict(INT, Kernel::unary(sizes));
            Ok(if legacy { Expr::coalesce(vec![size, Expr::literal(-1)]) } else { size })
        })
    };
    vec![
        scalar("named_struct").doc("A struct from names and values in turn.").bind(named_struct),
        scalar("get_field").takes([STRUCT, INT]).bind(get_field),
        scalar("get_array_field").takes([ARRAY, INT]).bind(|call| {
            let ((element, nulls), ordinal) = (element_of(&call, 0), call.constant(1)?.as_int().unwrap_or(0) as usize);
            let field = field_at(&element, ordinal)?;
            let kernel = Kernel::rows(move |arguments| {
                let lists = Lists::of(&arguments.array(0)?)?;
                lists.with_elements(field_of(lists.items.as_struct(), ordinal)?)
            });
            Ok(call.strict(DataType::array(field.data_type.clone(), nulls || field.nullable), kernel))
        }),
        scalar("keep_nulls_of").arity(2..=2).bind(|call| {
            let kernel = Kernel::rows(|arguments| {
                with_nulls(&arguments.array(1)?, arguments.vectors[0].nulls(arguments.rows).as_ref())
            });
            Ok(call.strict(call.type_of(1).clone(), kernel))
        }),
        item("get_item", Origin::Zero, true).title(|_, args| format!("{}]", args.join("["))),
        item("element_at", Origin::One, true)
            .doc("An array's element, counted from 1 or back from -1, or a map's value."),
        item("try_element_at", Origin::One, false).doc("Like `element_at`, but null for an index out of range."),
        scalar("get").doc("An array's element, counted from 0, or null for an index out of range.").arity(2..=2).bind(
            |mut call| match call.type_of(0) {
                DataType::Array(..) => call.expect(1, INT).and_then(|()| element(false, call, Origin::Zero)),
                _ => Err(call.wrong_type(0, "ARRAY")),
            },
        ),
        size("size", ARRAY_OR_MAP, true).doc("The number of elements or entries."),
        size("cardinality", ARRAY_OR_MAP, true).doc("The number of elements or entries."),
        size("array_size", ARRAY, false).doc("The number of elements."),
    ]
}

fn sizes(array: &ArrayRef) -> Result<ArrayRef> {
    let offsets = array.as_list_opt::<i32>().map_or_else(|| array.as_map().offsets(), |lists| lists.offsets());
    Ok(primitives(offsets.lengths().map(|length| length as i32).collect(), array.nulls().cloned()))
}

fn named_struct(mut call: Call) -> Result<Expr> {
    if !call.args.len().is_multiple_of(2) {
        bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`named_struct` takes names and values in pairs.");
    }
    let field = |at: usize| match call.known(at).filter(|_| *call.type_of(at) == DataType::String) {
        Some(Value::String(name)) => Ok(Field::new(name, call.type_of(at + 1).clone(), call.args[at + 1].nullable())),
        Some(_) => Err(call.mismatch("UNEXPECTED_NULL")),
        None => Err(call.mismatch("CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING")),
    };
    let result = DataType::Struct((0..call.args.len()).step_by(2).map(field).collect::<Result<_>>()?);
    call.args = call.args.into_iter().skip(1).step_by(2).collect();
    let kernel = Kernel::rows(|arguments| {
        let columns = arguments.vectors.iter().map(|vector| vector.expand(arguments.rows));
        struct_array(columns.collect::<Result<_>>()?, None, arguments.rows)
    });
    Ok(call.lenient(result, false, kernel))
}

fn field_at(structure: &DataType, ordinal: usize) -> Result<&Field> {
    let field = if let DataType::Struct(fields) = structure { fields.get(ordinal) } else { None };
    field.ok_or_else(|| internal!("{structure} has no field {ordinal}."))
}

fn get_field(call: Call) -> Result<Expr> {
    let ordinal = call.constant(1)?.as_int().unwrap_or(0) as usize;
    let field = field_at(call.type_of(0), ordinal)?;
    let nullable = field.nullable || call.args[0].nullable();
    if let Some(("named_struct", values)) = call.args[0].as_call() {
        return Ok(values[ordinal].relabel(field.data_type.clone(), nullable));
    }
    let kernel = Kernel::rows(move |arguments| field_of(arguments.array(0)?.as_struct(), ordinal));
    Ok(call.strict(field.data_type.clone(), kernel).with_nullable(nullable))
}

fn element(fails: bool, mut call: Call, origin: Origin) -> Result<Expr> {
    call.expect(1, if origin == Origin::Zero && *call.type_of(1) != DataType::String { INTEGRAL } else { INT })?;
    call.cast_argument(1, &DataType::Long)?;
    let locate = move |index: i64, length: usize| {
        let from_start = match (origin, index) {
            (Origin::Zero, _) => index,
            (_, 0) => {
                bail!(Runtime, "INVALID_INDEX_OF_ZERO", "There is no element 0: the first is 1, and the last is -1.")
            }
            (_, 1..) => index - 1,
            _ => length as i64 + index,
        };
        Ok(usize::try_from(from_start).ok().filter(|position| *position < length))
    };
    let (element, contains_null) = element_of(&call, 0);
    let may_be_null = match (call.known(1).and_then(|index| index.as_int()), call.args[0].as_call()) {
        (Some(index), Some(("array", items))) => {
            locate(index, items.len()).ok().flatten().is_none_or(|at| items[at].nullable())
        }
        (Some(_), _) => true,
        _ => contains_null || !fails,
    };
    let kernel = Kernel::rows(move |arguments| {
        let (arrays, indices) = (Operand::new(&arguments.vectors[0])?, Reader::<i64>::new(&arguments.vectors[1])?);
        pick_one(&arrays.lists.items, arguments.rows, arguments.nulls(), |row| {
            let (range, index) = (arrays.range(row), indices.at(row));
            match locate(index, range.len())? {
                None if fails => Err(error!(
                    IndexOutOfBounds,
                    if origin == Origin::Zero { "INVALID_ARRAY_INDEX" } else { "INVALID_ARRAY_INDEX_IN_ELEMENT_AT" },
                    "The index {index} is outside an array of {} elements. `try_element_at` gives NULL instead.",
                    range.len()
                )),
                position => Ok(position.map(|position| range.start + position)),
            }
        })
    });
    Ok(call.strict(element, kernel).with_nullable(may_be_null || call.any_nullable()))
}

fn map_value(mut call: Call) -> Result<Expr> {
    let (key, value, nulls) = entry_of(&call, 0);
    let common = match common_type(&key, call.type_of(1), Widening::Decimals, call.settings) {
        None if call.name == "get_item"
            && firesteel_expr::is_atomic(&key)
            && firesteel_expr::is_atomic(call.type_of(1)) =>
        {
            key
        }
        common => common.ok_or_else(|| call.mismatch("MAP_FUNCTION_DIFF_TYPES"))?,
    };
    call.expect_orderable(&common)?;
    call.cast_argument(0, &DataType::map(common.clone(), value.clone(), nulls))?;
    call.cast_argument(1, &common)?;
    let kernel = Kernel::rows(|arguments| {
        look_up(&arguments.vectors[0], &arguments.vectors[1], arguments.rows, arguments.nulls())
    });
    Ok(call.strict(value, kernel).with_nullable(true))
}

fn look_up(maps: &Vector, wanted: &Vector, rows: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let operand = Operand::new(maps)?;
    let (keys, wanted_keys) = (Keys::of(&operand.lists.items)?, Keys::of(&wanted.array)?);
    let table: Option<HashMap<_, usize>> =
        maps.constant.then(|| operand.range(0).rev().map(|at| (keys.at(at), at)).collect());
    pick_one(&operand.lists.values, rows, nulls, |row| {
        let key = wanted_keys.at(wanted.index(row));
        Ok(table
            .as_ref()
            .map_or_else(|| operand.range(row).find(|at| keys.at(*at) == key), |table| table.get(&key).copied()))
    })
}
