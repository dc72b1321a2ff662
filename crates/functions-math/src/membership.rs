//! `IN`: a hash set for constants, and a chain of comparisons otherwise.

use std::hash::Hash;

use arrow::array::BooleanArray;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use firesteel_expr::kernel::{Input, Keys, Native, natives};
use firesteel_expr::prelude::*;
use firesteel_expr::wider_type;
use firesteel_types::arrow::array_of;
use foldhash::HashSet;

use crate::comparison::{narrowed, same_shape};

/// Up to this many members, comparing with each is faster than hashing.
const FEW: usize = 8;

type Finder = Box<dyn Fn(&ArrayRef) -> Result<BooleanBuffer> + Send + Sync>;

pub(crate) fn definitions() -> Vec<Definition> {
    let title = |_: &str, args: &[String]| match args {
        [value, list @ ..] => format!("({value} IN ({}))", list.join(", ")),
        [] => String::new(),
    };
    vec![
        scalar("in")
            .doc("Whether the first value equals one of the others.")
            .title(title)
            .arity(1..=usize::MAX)
            .bind(bind),
    ]
}

fn bind(mut call: Call) -> Result<Expr> {
    let (own, nullable) = (call.type_of(0).clone(), call.any_nullable());
    let types: Vec<DataType> = call.args.iter().map(|arg| arg.data_type().clone()).collect();
    let common = if types.iter().all(|other| same_shape(&own, other)) { Some(own.as_nullable()) } else { None };
    let common =
        common.or_else(|| wider_type(&types, call.settings)).ok_or_else(|| call.mismatch("DATA_DIFF_TYPES"))?;
    call.expect_orderable(&common)?;
    match call.args[1..].iter().map(|member| narrowed(&call, member, &own, &common)).collect::<Option<Vec<_>>>() {
        Some(members) => _ = call.args.splice(1.., members),
        None => (0..types.len()).try_for_each(|argument| call.cast_argument(argument, &common))?,
    }
    let members = (1..types.len()).map(|argument| call.known(argument)).collect::<Option<Vec<_>>>();
    let Some(members) = members.filter(|members| members.len() > 1) else {
        let equals = |member: &Expr| call.invoke("=", vec![call.args[0].clone(), member.clone()]);
        return Ok(Expr::any(call.args[1..].iter().map(equals).collect::<Result<Vec<_>>>()?));
    };
    let has_null = members.iter().any(Value::is_null);
    let find = finder(&array_of(members.iter().filter(|member| !member.is_null()), call.type_of(0))?)?;
    let kernel = Kernel::lazy(move |args, frame| {
        let values = frame.array(&args[0])?;
        let found = find(&values)?;
        let decided = has_null.then(|| NullBuffer::new(found.clone()));
        Ok(Arc::new(BooleanArray::new(found, NullBuffer::union(values.logical_nulls().as_ref(), decided.as_ref()))))
    });
    Ok(if has_null { call.lenient(BOOLEAN, true, kernel) } else { call.strict(BOOLEAN, kernel) }
        .with_nullable(nullable))
}

fn find_among<T: Copy + Hash + Eq>(members: &HashSet<T>, values: &[T]) -> BooleanBuffer {
    if members.len() > FEW {
        return BooleanBuffer::collect_bool(values.len(), |row| members.contains(&values[row]));
    }
    let members: Vec<T> = members.iter().copied().collect();
    BooleanBuffer::collect_bool(values.len(), |row| {
        members.iter().fold(false, |found, member| found | (*member == values[row]))
    })
}

fn fixed_width_finder<T: Native + Hash + Eq>(members: &ArrayRef) -> Result<Finder> {
    let members: HashSet<T> = natives(members)?.iter().copied().collect();
    Ok(Box::new(move |values| Ok(find_among(&members, natives(values)?))))
}

fn finder(members: &ArrayRef) -> Result<Finder> {
    let arrow_type = members.data_type();
    match (arrow_type.primitive_width().filter(|_| !arrow_type.is_floating()), members.as_string_view_opt()) {
        (Some(1), _) => fixed_width_finder::<i8>(members),
        (Some(2), _) => fixed_width_finder::<i16>(members),
        (Some(4), _) => fixed_width_finder::<i32>(members),
        (Some(8), _) => fixed_width_finder::<i64>(members),
        (Some(16), _) => fixed_width_finder::<i128>(members),
        // A short string's view holds all of it.
        (_, Some(texts)) if texts.lengths().all(|length| length <= 12) => {
            let members: HashSet<u128> = texts.views().iter().copied().collect();
            Ok(Box::new(move |values| Ok(find_among(&members, values.as_string_view().views()))))
        }
        (_, Some(texts)) => {
            let members: HashSet<String> = texts.iter().flatten().map(String::from).collect();
            Ok(Box::new(move |values| {
                let texts = <&str>::source(values)?;
                Ok(BooleanBuffer::collect_bool(texts.len(), |row| members.contains(texts.value(row))))
            }))
        }
        _ => {
            let keys = Keys::of(members)?;
            let members: HashSet<Vec<u8>> = (0..members.len()).map(|index| keys.at(index).to_vec()).collect();
            Ok(Box::new(move |values| {
                let keys = Keys::of(values)?;
                Ok(BooleanBuffer::collect_bool(values.len(), |row| members.contains(&keys.at(row).to_vec())))
            }))
        }
    }
}
