//! `aggregate`: folds all arrays of a batch together, one position at a time.

use arrow::array::{UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use firesteel_expr::kernel::Lists;
use firesteel_expr::prelude::*;
use firesteel_expr::{Frame, can_up_cast};

use crate::element_of;
use crate::lambdas::{LAMBDA_VARIABLE, apply, cast_body, resolve};

pub(crate) fn definitions() -> Vec<Definition> {
    let title = |name: &str, args: &[String]| match args.len() {
        3 => format!("{name}({}, lambdafunction({LAMBDA_VARIABLE}, {LAMBDA_VARIABLE}))", args.join(", ")),
        _ => format!("{name}({})", args.join(", ")),
    };
    vec![
        scalar("aggregate")
            .aliases(&["reduce"])
            .doc("Folds an array into one value from a start, and applies a last function to it.")
            .title(title)
            .takes([ARRAY, ANY, ANY, ANY])
            .optional(1)
            .bind(bind),
    ]
}

fn bind(mut call: Call) -> Result<Expr> {
    let offered = [(call.type_of(1).as_nullable(), true), element_of(&call, 0)];
    let state = &offered[0].0;
    let merged = resolve(&mut call, 2, &offered, 2)?;
    if merged.to_arrow() != state.to_arrow() || !can_up_cast(&merged, state) {
        return Err(call.wrong_type(2, &state.sql()));
    }
    cast_body(&mut call, 2, state)?;
    if call.args.len() == 3 {
        return Ok(call.lenient(call.type_of(1).as_nullable(), true, Kernel::lazy(fold)));
    }
    let result = resolve(&mut call, 3, &offered[..1], 1)?;
    Ok(call.lenient(result, call.args[0].nullable() || call.args[3].nullable(), Kernel::lazy(fold)))
}

fn select(array: &ArrayRef, positions: impl IntoIterator<Item = usize>) -> Result<ArrayRef> {
    Ok(take(array, &UInt32Array::from_iter_values(positions.into_iter().map(|at| at as u32)), None)?)
}

fn fold(args: &[Expr], frame: &Frame) -> Result<ArrayRef> {
    let lists = Lists::of(&frame.array(&args[0])?)?;
    // Longest first, so that the rows still being folded are always a prefix.
    let mut rows: Vec<usize> = (0..lists.rows()).filter(|row| !lists.is_null(*row)).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(lists.range(*row).len()));
    let owners = |rows: &[usize]| rows.iter().map(|row| *row as u32).collect();
    let mut states = apply(&args[1], frame, owners(&rows), &[])?;
    let result = args.get(3).unwrap_or(&args[1]).data_type().to_arrow();
    let (mut finished, mut origins) = (vec![new_null_array(&result, 1)], vec![(0, 0); lists.rows()]);
    for position in 0.. {
        let done = rows.split_off(rows.partition_point(|row| lists.range(*row).len() > position));
        if !done.is_empty() {
            done.iter().enumerate().for_each(|(at, row)| origins[*row] = (finished.len(), at));
            let last = states.slice(rows.len(), done.len());
            finished.push(args.get(3).map_or(Ok(last.clone()), |finish| apply(finish, frame, owners(&done), &[last]))?);
        }
        if rows.is_empty() {
            break;
        }
        let elements = select(&lists.items, rows.iter().map(|row| lists.range(*row).start + position))?;
        states = apply(&args[2], frame, owners(&rows), &[states.slice(0, rows.len()), elements])?;
    }
    Ok(interleave(&finished.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &origins)?)
}
