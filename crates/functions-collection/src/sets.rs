//! Searches arrays, and treats them as sets. Results keep the order of first appearance.

use firesteel_expr::kernel::{Key, Keys, collect};
use firesteel_expr::prelude::*;
use firesteel_expr::{Widening, common_type};
use foldhash::HashSet;

use crate::picks::{Choice, Operand, null_test, pool};
use crate::{element_of, unify_with_elements};

/// Up to this many keys, searching a list is faster than hashing.
const FEW: usize = 16;

/// The keys met in one row.
#[derive(Default)]
struct Seen<'a> {
    few: Vec<Key<'a>>,
    more: HashSet<Key<'a>>,
}

impl<'a> Seen<'a> {
    fn clear(&mut self) {
        self.few.clear();
        if self.more.capacity() > 0 {
            self.more = HashSet::default();
        }
    }

    #[inline]
    fn contains(&self, key: Key<'a>) -> bool {
        self.few.contains(&key) || (!self.more.is_empty() && self.more.contains(&key))
    }

    /// Whether the key is new.
    #[inline]
    fn insert(&mut self, key: Key<'a>) -> bool {
        match self.few.contains(&key) {
            true => false,
            false if self.few.len() == FEW => self.more.insert(key),
            false => {
                self.few.push(key);
                true
            }
        }
    }

    fn refill(&mut self, keys: impl Iterator<Item = Key<'a>>) {
        self.clear();
        keys.for_each(|key| _ = self.insert(key));
    }
}

/// The arrays of the first argument, and a test of whether an item equals the second.
struct Search<'a> {
    arrays: Operand,
    items: Keys,
    wanted: (Keys, &'a Vector),
}

impl<'a> Search<'a> {
    fn new(arguments: &Arguments<'a>) -> Result<Self> {
        let (arrays, wanted) = (Operand::new(&arguments.vectors[0])?, &arguments.vectors[1]);
        Ok(Self { items: Keys::of(&arrays.lists.items)?, arrays, wanted: (Keys::of(&wanted.array)?, wanted) })
    }

    fn wanted(&self, row: usize) -> Key<'_> {
        self.wanted.0.at(self.wanted.1.index(row))
    }

    fn position(&self, row: usize) -> Option<usize> {
        self.arrays.range(row).position(|at| self.items.at(at) == self.wanted(row))
    }
}

fn search(name: &'static str, widening: Widening, bind: fn(&Call) -> Expr) -> Definition {
    scalar(name).arity(2..=2).bind(move |mut call| {
        if name != "array_remove" && (0..2).any(|side| *call.type_of(side) == DataType::Null) {
            return Err(call.mismatch("NULL_TYPE"));
        }
        call.expect(0, ARRAY)?;
        let element = unify_with_elements(&mut call, 1, widening)?;
        call.expect_orderable(&element).map(|()| bind(&call))
    })
}

/// Casts two arrays to one element type.
fn pair(name: &'static str, bind: fn(&Call, DataType, [bool; 2]) -> Expr) -> Definition {
    scalar(name).arity(2..=2).bind(move |mut call| {
        let [(left, left_nulls), (right, right_nulls)] = [0, 1].map(|side| element_of(&call, side));
        let arrays = (0..2).all(|side| ARRAY.accepts(call.type_of(side)));
        let element = common_type(&left, &right, Widening::Tight, call.settings).filter(|_| arrays);
        let element = element.ok_or_else(|| call.mismatch("BINARY_ARRAY_DIFF_TYPES"))?;
        call.expect_orderable(&element)?;
        (0..2).try_for_each(|side| call.cast_argument(side, &DataType::array(element.clone(), true)))?;
        Ok(bind(&call, element, [left_nulls, right_nulls]))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        search("array_contains", Widening::Decimals, |call| {
            call.strict(BOOLEAN, Kernel::rows(contains)).with_nullable(call.any_nullable() || element_of(call, 0).1)
        })
        .doc("Whether an array holds a value."),
        search("array_position", Widening::Tight, |call| {
            call.strict(
                LONG,
                Kernel::rows(|arguments| {
                    let search = Search::new(arguments)?;
                    collect(arguments.rows, None, arguments.nulls(), |row| {
                        Ok(search.position(row).map_or(0, |at| at as i64 + 1))
                    })
                }),
            )
        })
        .doc("Where a value first is in an array, counted from 1, or 0."),
        search("array_remove", Widening::Tight, |call| call.strict(call.type_of(0).clone(), Kernel::rows(remove)))
            .doc("An array without the elements that equal a value."),
        scalar("array_binary_search").takes([ARRAY, ANY]).bind(|mut call| {
            unify_with_elements(&mut call, 1, Widening::Tight)?;
            Ok(call.by_value(INT, |row| {
                let found = row[0].as_items().unwrap_or_default().binary_search(&row[1]);
                Ok(Value::Int(found.map_or_else(|missing| !(missing as i64), |at| at as i64)))
            }))
        }),
        scalar("array_distinct").doc("An array without repeated elements.").takes([ARRAY]).bind(|call| {
            call.expect_orderable(call.type_of(0))?;
            Ok(call.strict(call.type_of(0).clone(), distinct(None)))
        }),
        pair("array_union", |call, element, [left, right]| {
            call.strict(DataType::array(element, left || right), distinct(None))
        })
        .doc("The distinct elements of either array."),
        pair("array_intersect", |call, element, [left, right]| {
            call.strict(DataType::array(element, left && right), distinct(Some(true)))
        })
        .doc("The distinct elements of both arrays."),
        pair("array_except", |call, element, [left, _]| {
            call.strict(DataType::array(element, left), distinct(Some(false)))
        })
        .doc("The distinct elements of the first array that the second lacks."),
        pair("arrays_overlap", |call, _, [left, right]| {
            call.strict(BOOLEAN, Kernel::rows(overlap)).with_nullable(call.any_nullable() || left || right)
        })
        .doc("Whether two arrays share an element."),
    ]
}

fn contains(arguments: &Arguments) -> Result<ArrayRef> {
    let search = Search::new(arguments)?;
    let is_null = null_test(&search.arrays.lists.items);
    collect(arguments.rows, None, arguments.nulls(), |row| {
        let found = search.position(row).is_some();
        Ok((found || !search.arrays.range(row).any(&is_null)).then_some(found))
    })
}

fn remove(arguments: &Arguments) -> Result<ArrayRef> {
    let search = Search::new(arguments)?;
    let choice = Choice::of(arguments.rows, arguments.nulls(), |row, picks| {
        picks.extend(search.arrays.range(row).filter(|at| search.items.at(*at) != search.wanted(row)));
        Ok(())
    });
    choice?.arrays(&search.arrays.lists.items)
}

/// The distinct elements of all arguments, or those of the first that are, or are not, `in_second`.
fn distinct(in_second: Option<bool>) -> Kernel {
    Kernel::rows(move |arguments| {
        let (operands, items) = pool(arguments.vectors)?;
        let keys = Keys::of(&items)?;
        let (mut seen, mut second) = (Seen::default(), Seen::default());
        let sources = &operands[..if in_second.is_some() { 1 } else { operands.len() }];
        let choice = Choice::of(arguments.rows, arguments.nulls(), |row, picks| {
            seen.clear();
            if in_second.is_some() {
                second.refill(operands[1].range(row).map(|at| keys.at(at)));
            }
            let mut is_kept = |key| in_second.is_none_or(|wanted| second.contains(key) == wanted) && seen.insert(key);
            sources.iter().for_each(|operand| picks.extend(operand.range(row).filter(|at| is_kept(keys.at(*at)))));
            Ok(())
        });
        choice?.arrays(&items)
    })
}

fn overlap(arguments: &Arguments) -> Result<ArrayRef> {
    let (operands, items) = pool(arguments.vectors)?;
    let (keys, is_null) = (Keys::of(&items)?, null_test(&items));
    let mut seen = Seen::default();
    collect(arguments.rows, None, arguments.nulls(), |row| {
        let (left, right) = (operands[0].range(row), operands[1].range(row));
        seen.refill(left.clone().filter(|at| !is_null(*at)).map(|at| keys.at(at)));
        let found = right.clone().any(|at| seen.contains(keys.at(at)));
        Ok((found || left.is_empty() || right.is_empty() || !left.chain(right).any(&is_null)).then_some(found))
    })
}
