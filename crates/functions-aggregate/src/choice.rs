//! Aggregates that choose one of their rows: the least, the greatest, the first or the last.

use std::marker::PhantomData;
use std::ops::Range;

use arrow::array::{BinaryViewArray, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType, Int64Type};
use firesteel_expr::aggregate;
use firesteel_expr::prelude::*;

use crate::binding::function_for_plans;
use crate::binding::{bound, first_only, flag};
use crate::collect::top_values;
use crate::fold::{Fold, column_of, natives, slide};
use crate::totals::{Combine, bits, wide};
use crate::{Accumulator, Aggregate, Groups, compact, comparable_rows, footprint};

pub(crate) fn definitions() -> Vec<Definition> {
    let extreme = |name, doc, rule| aggregate(name).doc(doc).arity(1..=1).bind(move |call| extreme(&call, rule));
    let by_key = |name, doc, rule| {
        aggregate(name).doc(doc).takes([ANY, ANY, INT]).optional(1).bind(move |call| by_key(&call, rule))
    };
    let by_place = |name, doc, rule| {
        aggregate(name).doc(doc).arity(1..=2).title(first_only).bind(move |call| {
            let skips_nulls = call.ignore_nulls || flag(&call, 1)?;
            choose(&call, call.args[..1].to_vec(), rule, skips_nulls)
        })
    };
    vec![
        extreme("min", "The least value.", Rule::Least),
        extreme("max", "The greatest value.", Rule::Greatest),
        by_key(
            "min_by",
            "The value in the row with the least key, or an array of those in the k such rows.",
            Rule::Least,
        ),
        by_key(
            "max_by",
            "The value in the row with the greatest key, or an array of those in the k such rows.",
            Rule::Greatest,
        ),
        by_place("first", "The first value, or the first that is not null.", Rule::First).aliases(&["first_value"]),
        by_place("last", "The last value, or the last that is not null.", Rule::Last).aliases(&["last_value"]),
        by_place("any_value", "Some value, or some value that is not null.", Rule::First),
    ]
}

fn extreme(call: &Call, rule: Rule) -> Result<Expr> {
    fn of<T: Ordinal>(data_type: &DataType, rule: Rule) -> Aggregate {
        Extreme::<T> {
            flip: if rule == Rule::Least { 0 } else { -1 },
            data_type: data_type.clone(),
            stored: PhantomData,
        }
        .aggregate()
    }
    let data_type = call.type_of(0);
    call.expect_orderable(data_type)?;
    let aggregate = match (data_type, data_type.to_arrow().primitive_width()) {
        (DataType::Boolean, _) => return bits(call, if rule == Rule::Least { Combine::And } else { Combine::Or }),
        (DataType::Float, _) => of::<f32>(data_type, rule),
        (DataType::Double, _) => of::<f64>(data_type, rule),
        (_, Some(1)) => of::<i8>(data_type, rule),
        (_, Some(2)) => of::<i16>(data_type, rule),
        (_, Some(4)) => of::<i32>(data_type, rule),
        (_, Some(8)) => of::<i64>(data_type, rule),
        (_, Some(_)) => of::<i128>(data_type, rule),
        (_, None) => return choose(call, call.args.clone(), rule, true),
    };
    bound(call, call.args.clone(), data_type.clone(), aggregate)
}

fn by_key(call: &Call, rule: Rule) -> Result<Expr> {
    call.expect_orderable(call.type_of(1))?;
    if call.args.len() == 3 {
        top_values(call, rule == Rule::Greatest)
    } else {
        choose(call, call.args.clone(), rule, true)
    }
}

fn choose(call: &Call, args: Vec<Expr>, rule: Rule, skips_nulls: bool) -> Result<Expr> {
    let aggregate = choosing(&args, rule, skips_nulls);
    bound(call, args, call.type_of(0).clone(), aggregate)
}

pub(crate) fn first_for_plans() -> Definition {
    scalar("first of a level").arity(1..=1).bind(|call| choose(&call, call.args.clone(), Rule::First, false))
}

/// `first`, for plans that the operators make themselves.
pub fn first_of(value: Expr) -> Result<Expr> {
    let plain = value.relabel(value.data_type().with_strings(&DataType::String), true);
    let data_type = value.data_type().clone();
    Ok(function_for_plans(&first_for_plans(), vec![plain])?.apply(vec![value], data_type).with_nullable(true))
}

fn choosing(args: &[Expr], rule: Rule, skips_nulls: bool) -> Aggregate {
    let types: Vec<ArrowType> = args.iter().map(|arg| arg.data_type().to_arrow()).collect();
    let ordered = args.len() > 1 || !rule.has_key();
    let start = move || Choice {
        rule,
        skips_nulls,
        chunks: vec![types.iter().map(|data_type| new_null_array(data_type, 1)).collect()],
        places: Vec::new(),
        keys: Vec::new(),
        held_rows: 0,
        bytes: 0,
    };
    Aggregate::new(start).ordered(ordered)
}

/// A stored value as an integer in the same order.
trait Ordinal: ArrowNativeType {
    fn ordinal(self) -> i128;
    fn of_ordinal(ordinal: i128) -> Self;
}

macro_rules! ordinals {
    ($($integer:ty),+; $($float:ty => $bits:ty),+) => {
        $(impl Ordinal for $integer {
            fn ordinal(self) -> i128 {
                self.into()
            }

            fn of_ordinal(ordinal: i128) -> Self {
                ordinal as Self
            }
        })+
        $(impl Ordinal for $float {
            fn ordinal(self) -> i128 {
                let bits = if self.is_nan() { Self::NAN } else { self }.to_bits() as $bits;
                (if bits < 0 { bits ^ <$bits>::MAX } else { bits }).into()
            }

            fn of_ordinal(ordinal: i128) -> Self {
                Self::from_bits((ordinal as $bits ^ if ordinal < 0 { <$bits>::MAX } else { 0 }) as _)
            }
        })+
    };
}

ordinals!(i8, i16, i32, i64, i128; f32 => i32, f64 => i64);

/// The least ordinal, with all bits flipped when the greatest is wanted.
#[derive(Clone)]
struct Extreme<T> {
    flip: i128,
    data_type: DataType,
    stored: PhantomData<T>,
}

#[inline]
fn keep_less(state: &mut [i64; 3], ordinal: i128) {
    if state[2] == 0 || ordinal < wide(state) {
        *state = [ordinal as i64, (ordinal >> 64) as i64, 1];
    }
}

impl<T: Ordinal> Fold<3> for Extreme<T> {
    type Word = Int64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut [i64; 3], usize) {
        let (values, flip) = (natives::<T>(&args[0]), self.flip);
        move |state, row| keep_less(state, values[row].ordinal() ^ flip)
    }

    fn merge(&self, state: &mut [i64; 3], later: &[i64; 3]) {
        if later[2] != 0 {
            keep_less(state, wide(later));
        }
    }

    fn finish(&self, states: &[[i64; 3]]) -> Result<ArrayRef> {
        column_of(
            states.iter().map(|state| Ok((state[2] != 0).then(|| T::of_ordinal(wide(state) ^ self.flip)))),
            &self.data_type,
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    First,
    Last,
    Least,
    Greatest,
}

impl Rule {
    fn has_key(self) -> bool {
        matches!(self, Self::Least | Self::Greatest)
    }

    /// Whether a later row takes the place of an earlier one. As in Spark, it does when their keys tie.
    #[inline]
    fn prefers(self, later: &[u8], earlier: &[u8]) -> bool {
        match self {
            Self::First => false,
            Self::Last => true,
            Self::Least => later <= earlier,
            Self::Greatest => later >= earlier,
        }
    }
}

/// Keeps the chosen rows of any type as they came, in chunks. The first argument is the value, and the last the key.
struct Choice {
    rule: Rule,
    /// Whether a row whose last argument is null cannot be chosen.
    skips_nulls: bool,
    /// The first chunk is a row of nulls, for the groups that have chosen nothing.
    chunks: Vec<Vec<ArrayRef>>,
    places: Vec<(u32, u32)>,
    keys: Vec<Vec<u8>>,
    held_rows: usize,
    bytes: usize,
}

/// The bytes by which keys compare.
fn key_bytes(key: &ArrayRef) -> Result<BinaryViewArray> {
    Ok(match key.data_type() {
        ArrowType::Utf8View => key.as_string_view().clone().to_binary_view(),
        ArrowType::BinaryView => key.as_binary_view().clone(),
        _ => BinaryViewArray::from(&comparable_rows(std::slice::from_ref(key), &[])?.try_into_binary()?),
    })
}

impl Choice {
    fn offer(
        &mut self,
        args: &[ArrayRef],
        groups: Groups,
        eligible: Option<&arrow::buffer::BooleanBuffer>,
    ) -> Result<()> {
        self.places.resize(groups.count, (0, 0));
        let keys = self.rule.has_key().then(|| key_bytes(&args[args.len() - 1])).transpose()?;
        self.keys.resize_with(if keys.is_some() { groups.count } else { 0 }, Vec::new);
        let (chunk, mut chosen) = (self.chunks.len() as u32, Vec::new());
        for (row, id) in
            groups.ids.iter().enumerate().filter(|(row, _)| eligible.is_none_or(|eligible| eligible.value(*row)))
        {
            let place = &mut self.places[*id as usize];
            match &keys {
                None if place.0 != 0 && self.rule == Rule::First => continue,
                None => {}
                Some(keys) if place.0 != 0 && !self.rule.prefers(keys.value(row), &self.keys[*id as usize]) => continue,
                Some(keys) => keys.value(row).clone_into(&mut self.keys[*id as usize]),
            }
            if place.0 == chunk {
                chosen[place.1 as usize] = row as u32;
            } else {
                *place = (chunk, chosen.len() as u32);
                chosen.push(row as u32);
            }
        }
        if !chosen.is_empty() {
            let chosen = UInt32Array::from(chosen);
            self.hold(args.iter().map(|arg| Ok(take(arg, &chosen, None)?)).collect::<Result<_>>()?)?;
        }
        if self.held_rows > 2 * groups.count + 1024 {
            let current = self.gather()?;
            self.chunks.truncate(1);
            (self.held_rows, self.bytes) = (0, 0);
            self.hold(current)?;
            self.places
                .iter_mut()
                .enumerate()
                .filter(|(_, place)| place.0 != 0)
                .for_each(|(group, place)| *place = (1, group as u32));
        }
        Ok(())
    }

    fn hold(&mut self, chunk: Vec<ArrayRef>) -> Result<()> {
        self.held_rows += chunk[0].len();
        self.bytes += chunk.iter().map(|column| footprint(column)).sum::<usize>();
        self.chunks.push(chunk.iter().map(compact).collect::<Result<_>>()?);
        Ok(())
    }

    fn gather(&self) -> Result<Vec<ArrayRef>> {
        let places: Vec<(usize, usize)> =
            self.places.iter().map(|(chunk, row)| (*chunk as usize, *row as usize)).collect();
        let column = |index: usize| {
            interleave(&self.chunks.iter().map(|chunk| chunk[index].as_ref()).collect::<Vec<_>>(), &places)
        };
        Ok((0..self.chunks[0].len()).map(column).collect::<Result<_, _>>()?)
    }

    fn eligible(&self, args: &[ArrayRef]) -> Option<arrow::buffer::BooleanBuffer> {
        args[args.len() - 1].logical_nulls().filter(|_| self.skips_nulls).map(|valid| valid.into_inner())
    }

    fn choose_in(&self, args: &[ArrayRef], frames: &[Range<u32>]) -> Result<ArrayRef> {
        let (eligible, keys) =
            (self.eligible(args), self.rule.has_key().then(|| key_bytes(&args[args.len() - 1])).transpose()?);
        let key = |row: u32| keys.as_ref().map_or(&[][..], |keys| keys.value(row as usize));
        let merge = |best: &mut Option<u32>, later: &Option<u32>| {
            if later.is_some_and(|later| best.is_none_or(|best| self.rule.prefers(key(later), key(best)))) {
                *best = *later;
            }
        };
        let add = |best: &mut Option<u32>, row| {
            merge(best, &eligible.as_ref().is_none_or(|eligible| eligible.value(row)).then_some(row as u32))
        };
        Ok(take(&args[0], &UInt32Array::from(slide(frames, None, add, merge)), None)?)
    }
}

impl Accumulator for Choice {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        self.offer(args, groups, self.eligible(args).as_ref())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        let (args, has_chosen) = state.split_at(state.len() - 1);
        self.offer(args, groups, Some(has_chosen[0].as_boolean().values()))
    }

    fn state(mut self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.places.resize(count, (0, 0));
        let mut columns = self.gather()?;
        columns.push(Arc::new(BooleanArray::new(self.places.iter().map(|place| place.0 != 0).collect(), None)));
        Ok(columns)
    }

    fn finish(self: Box<Self>, count: usize) -> Result<ArrayRef> {
        Ok(self.state(count)?.swap_remove(0))
    }

    fn bytes(&self) -> usize {
        self.bytes + 8 * self.places.len() + 48 * self.keys.len()
    }

    fn slide(&self, args: &[ArrayRef], frames: &[Range<u32>]) -> Option<Result<ArrayRef>> {
        let Some((chunk @ 1.., row)) = self.places.first() else { return Some(self.choose_in(args, frames)) };
        // What was chosen so far becomes one more row in front.
        let extended = |(held, arg): (&ArrayRef, &ArrayRef)| Ok(concat(&[&held.slice(*row as usize, 1), arg])?);
        let args = self.chunks[*chunk as usize].iter().zip(args).map(extended).collect::<Result<Vec<_>>>();
        Some(
            args.and_then(|args| {
                self.choose_in(&args, &frames.iter().map(|frame| 0..frame.end + 1).collect::<Vec<_>>())
            }),
        )
    }
}
