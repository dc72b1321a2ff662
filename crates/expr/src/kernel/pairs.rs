//! Tight loops over two fixed-width arguments, which run over null slots too.

use arrow::buffer::BooleanBuffer;
use firesteel_types::Result;

use super::{Native, natives, primitives};
use crate::{Arguments, Kernel};

#[inline(always)]
fn zip<A: Native, B: Native, R>(arguments: &Arguments, mut op: impl FnMut(A, B) -> R) -> Result<Vec<R>> {
    let (left, right) = (&arguments.vectors[0], &arguments.vectors[1]);
    Ok(match (natives::<A>(&left.array)?, natives::<B>(&right.array)?) {
        (lefts, &[b]) if right.constant => lefts.iter().map(|a| op(*a, b)).collect(),
        (&[a], rights) if left.constant => rights.iter().map(|b| op(a, *b)).collect(),
        (lefts, rights) => lefts.iter().zip(rights).map(|(a, b)| op(*a, *b)).collect(),
    })
}

/// For an operation that is defined on all values.
pub fn total<A: Native, B: Native, R: Native>(op: impl Fn(A, B) -> R + Send + Sync + 'static) -> Kernel {
    Kernel::rows(move |arguments| Ok(primitives(zip(arguments, &op)?, arguments.nulls())))
}

/// `fast` gives a result and whether it is in doubt. If any is, `careful` computes the rows that are not null.
pub fn guarded<A: Native, B: Native, R: Native>(
    fast: impl Fn(A, B) -> (R, bool) + Send + Sync + 'static,
    careful: impl Fn(A, B) -> Result<Option<R>> + Send + Sync + 'static,
) -> Kernel {
    Kernel::rows(move |arguments| {
        let mut in_doubt = false;
        let values = zip(arguments, |a, b| {
            let (value, doubtful) = fast(a, b);
            in_doubt |= doubtful;
            value
        })?;
        match in_doubt {
            false => Ok(primitives(values, arguments.nulls())),
            true => crate::each_row!(arguments, |a: A, b: B| match fast(a, b) {
                (value, false) => Some(value),
                _ => careful(a, b)?,
            }),
        }
    })
}

/// Tests each pair of values.
pub fn test_pairs<T: Native>(arguments: &Arguments, test: impl Fn(T, T) -> bool) -> Result<BooleanBuffer> {
    let results = zip(arguments, test)?;
    Ok(BooleanBuffer::collect_bool(results.len(), |row| results[row]))
}
