//! Sorts and shuffles arrays, and finds their extremes.

use std::cmp::Reverse;

use firesteel_expr::kernel::{Keys, Lists, natives};
use firesteel_expr::prelude::*;
use firesteel_expr::{Frame, Twister};

use crate::element_of;
use crate::lambdas::{LAMBDA_VARIABLE, apply, resolve};
use crate::picks::{Choice, null_test, pick_one};

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        extreme("array_min", false).doc("The smallest element that is not null."),
        extreme("array_max", true).doc("The largest element that is not null."),
        scalar("sort_array")
            .doc("An array in ascending or descending order, with nulls as the smallest.")
            .takes([ARRAY, BOOLEAN])
            .exact()
            .defaults([true.into()])
            .bind(|call| {
                let Some(ascending) = call.known(1) else { return Err(call.wrong_type(1, "a constant BOOLEAN")) };
                sorted(&call, ascending.as_bool() == Some(false), false)
            }),
        scalar("array_sort")
            .doc("An array in ascending order with nulls last, or in the order of a comparing function.")
            .title(|name, args| {
                format!(
                    "{name}({}{})",
                    args.join(", "),
                    if args.len() == 1 { default_comparator() } else { String::new() }
                )
            })
            .takes([ARRAY, ANY])
            .optional(1)
            .bind(|mut call| {
                if call.args.len() == 1 {
                    return sorted(&call, false, true);
                }
                let element = element_of(&call, 0);
                if resolve(&mut call, 1, &[element.clone(), element], 2)? != DataType::Int {
                    return Err(call.mismatch("UNEXPECTED_RETURN_TYPE"));
                }
                Ok(call.lenient(call.type_of(0).clone(), call.args[0].nullable(), Kernel::lazy(sort_by_lambda)))
            }),
        scalar("shuffle")
            .doc("An array in random order.")
            .title(|name, args| format!("{name}({})", args[..args.len().min(1)].concat()))
            .takes([ARRAY, LONG])
            .optional(1)
            .bind(|call| {
                Ok(call
                    .seeded(1, call.type_of(0).clone(), Twister::new, shuffle)?
                    .with_nullable(call.args[0].nullable()))
            }),
    ]
}

fn default_comparator() -> String {
    let nulls = "(IF(((_ IS NULL) AND (_ IS NULL)), 0, (IF((_ IS NULL), 1, (IF((_ IS NULL), -1, ";
    format!(", lambdafunction({nulls}(IF((_ < _), -1, (IF((_ > _), 1, 0)))))))))), _, _)").replace('_', LAMBDA_VARIABLE)
}

fn extreme(name: &'static str, largest: bool) -> Definition {
    scalar(name).takes([ARRAY]).nullable().bind(move |call| {
        call.expect_orderable(call.type_of(0))?;
        let kernel = Kernel::unary(move |array| {
            let lists = Lists::of(array)?;
            let (keys, is_null) = (Keys::of(&lists.items)?, null_test(&lists.items));
            pick_one(&lists.items, lists.rows(), None, |row| {
                let present = lists.range(row).filter(|at| !is_null(*at));
                Ok(if largest {
                    present.min_by_key(|at| Reverse(keys.at(*at)))
                } else {
                    present.min_by_key(|at| keys.at(*at))
                })
            })
        });
        Ok(call.strict(element_of(&call, 0).0, kernel))
    })
}

/// Lets `arrange` reorder the positions of each row's elements.
fn rearrange(
    lists: &Lists,
    nulls: Option<arrow::buffer::NullBuffer>,
    mut arrange: impl FnMut(&mut [u32]),
) -> Result<ArrayRef> {
    let choice = Choice::of(lists.rows(), nulls, |row, picks| {
        let start = picks.positions.len();
        picks.extend(lists.range(row));
        arrange(&mut picks.positions[start..]);
        Ok(())
    });
    choice?.arrays(&lists.items)
}

fn sorted(call: &Call, descending: bool, nulls_last: bool) -> Result<Expr> {
    call.expect_orderable(call.type_of(0))?;
    let kernel = Kernel::rows(move |arguments| {
        let lists = Lists::of(&arguments.array(0)?)?;
        let (keys, is_null) = (Keys::of(&lists.items)?, null_test(&lists.items));
        let key = |at: &u32| (nulls_last && is_null(*at as usize), keys.at(*at as usize));
        rearrange(&lists, arguments.nulls(), |positions| match descending {
            true => positions.sort_by_key(|at| Reverse(key(at))),
            false => positions.sort_by_key(key),
        })
    });
    Ok(call.strict(call.type_of(0).clone(), kernel))
}

fn shuffle(random: &mut Twister, arguments: &Arguments) -> Result<ArrayRef> {
    let lists = Lists::of(&arguments.array(0)?)?;
    rearrange(&lists, lists.nulls.clone(), |positions| {
        (0..positions.len()).for_each(|at| positions.swap(at, random.next_below(at as u32 + 1) as usize));
    })
}

/// Two sorted runs of one row, and where their next item goes.
struct Merge {
    row: u32,
    left: std::ops::Range<usize>,
    right: std::ops::Range<usize>,
    target: usize,
}

/// A merge sort in which all merges take their steps together, so that the lambda runs on many pairs at once.
fn sort_by_lambda(args: &[Expr], frame: &Frame) -> Result<ArrayRef> {
    let lists = Lists::of(&frame.array(&args[0])?)?;
    let mut order: Vec<u32> = (0..lists.items.len() as u32).collect();
    let longest = lists.offsets.lengths().max().unwrap_or(0);
    for width in (0..).map(|level| 1 << level).take_while(|width| *width < longest) {
        let merges_of = |row: usize| {
            let end = lists.range(row).end;
            let starts = lists.range(row).step_by(2 * width).filter(move |start| start + width < end);
            starts.map(move |at| Merge {
                row: row as u32,
                left: at..at + width,
                right: at + width..end.min(at + 2 * width),
                target: at,
            })
        };
        let (mut merges, runs): (Vec<Merge>, _) = ((0..lists.rows()).flat_map(merges_of).collect(), order.clone());
        while !merges.is_empty() {
            let heads = |side: fn(&Merge) -> usize| {
                let positions =
                    arrow::array::UInt32Array::from_iter_values(merges.iter().map(|merge| runs[side(merge)]));
                arrow::compute::take(&lists.items, &positions, None)
            };
            let pairs = [heads(|merge| merge.right.start)?, heads(|merge| merge.left.start)?];
            let verdicts = apply(&args[1], frame, merges.iter().map(|merge| merge.row).collect(), &pairs)?;
            if verdicts.null_count() > 0 {
                bail!(Runtime, "COMPARATOR_RETURNS_NULL", "The comparing function of `array_sort` gave NULL.");
            }
            let mut verdicts = natives::<i32>(&verdicts)?.iter();
            merges.retain_mut(|merge| {
                merge.advance(verdicts.next().is_some_and(|verdict| *verdict < 0), &runs, &mut order)
            });
        }
    }
    lists.with_elements(arrow::compute::take(&lists.items, &arrow::array::UInt32Array::from(order), None)?)
}

impl Merge {
    /// Moves one item, and tells whether there is more to compare.
    fn advance(&mut self, right_first: bool, runs: &[u32], order: &mut [u32]) -> bool {
        let taken = if right_first { self.right.next() } else { self.left.next() };
        let undecided = !self.left.is_empty() && !self.right.is_empty();
        let rest = self.left.clone().chain(self.right.clone()).take_while(|_| !undecided);
        for at in taken.into_iter().chain(rest) {
            order[self.target] = runs[at];
            self.target += 1;
        }
        undecided
    }
}
