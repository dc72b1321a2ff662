//! Percentiles and histograms.
//!
//! `approx_percentile` gives the exact nearest rank, which is within every accuracy that can be asked of it.

use std::ops::Range;

use arrow::compute::cast;
use arrow::datatypes::{DataType as ArrowType, Float64Type, Int64Type};
use firesteel_expr::prelude::*;
use firesteel_expr::{aggregate, decimal};
use firesteel_types::arrow::value_at;

use crate::binding::{bound, given, only_key, out_of_range, whole_number};
use crate::fold::natives;
use crate::gather::{each_group, gathering};
use crate::normalize;

const MEASURABLE: Param = Param::OneOf(&[NUMERIC, Param::YearMonth, Param::DayTime]);
const RANKABLE: Param =
    Param::OneOf(&[NUMERIC, DATE, TIMESTAMP, TIMESTAMP_NTZ, TIME, Param::YearMonth, Param::DayTime]);

pub(crate) fn definitions() -> Vec<Definition> {
    let within_group = |name, doc, discrete| {
        aggregate(name).doc(doc).arity(1..=1).bind(move |mut call| {
            let key = only_key(&call)?;
            call.args = vec![key.expr, call.args[0].clone()];
            call.expect(0, MEASURABLE)?;
            percentile(&call, discrete, key.descending)
        })
    };
    vec![
        aggregate("percentile")
            .doc("The exact percentile, or an array of them, with each value counted as often as its frequency says.")
            .takes([MEASURABLE, ANY, INTEGRAL])
            .defaults([1i64.into()])
            .bind(|call| percentile(&call, false, false)),
        aggregate("median").doc("The median.").takes([MEASURABLE]).bind(|mut call| {
            call.args.push(Expr::literal(0.5));
            percentile(&call, false, false)
        }),
        within_group("percentile_cont", "The percentile, interpolated between values.", false),
        within_group("percentile_disc", "The first value whose cumulative share reaches the percentage.", true),
        aggregate("approx_percentile")
            .aliases(&["percentile_approx"])
            .doc("The value at a percentile's rank, or an array of them.")
            .takes([RANKABLE, ANY, INTEGRAL])
            .defaults([10_000.into()])
            .bind(nearest_rank),
        aggregate("histogram_numeric")
            .doc("A histogram with this many bins, as their centres and heights.")
            .takes([RANKABLE, INT])
            .bind(histogram),
    ]
}

#[derive(Clone)]
struct Shares {
    shares: Vec<f64>,
    is_array: bool,
}

impl Shares {
    fn of(call: &Call) -> Result<Self> {
        let (given_type, share) = (call.type_of(1), DataType::Double);
        let is_array = matches!(given_type, DataType::Array(..));
        let element = if let DataType::Array(element, _) = given_type { element } else { given_type };
        DOUBLE.implicit_type(element, call.settings).ok_or_else(|| call.wrong_type(1, "DOUBLE or ARRAY<DOUBLE>"))?;
        given(call, 1)?;
        let value = call
            .cast(call.args[1].clone(), &if is_array { DataType::array(share, true) } else { share })?
            .constant()?
            .unwrap_or_default();
        let shares = value.as_items().unwrap_or(std::slice::from_ref(&value)).iter();
        let shares = shares
            .map(|share| Some(share.as_float().unwrap_or(0.0)).filter(|share| (0.0..=1.0).contains(share)))
            .collect::<Option<_>>();
        Ok(Self { shares: shares.ok_or_else(|| out_of_range(call, "percentage", "from 0 to 1"))?, is_array })
    }

    fn result_type(&self, element: DataType) -> DataType {
        if self.is_array { DataType::array(element, false) } else { element }
    }

    fn value(&self, is_empty: bool, mut at: impl FnMut(f64) -> Value) -> Value {
        match self.is_array {
            _ if is_empty || self.shares.is_empty() => Value::Null,
            true => Value::Array(self.shares.iter().map(|share| at(*share)).collect()),
            false => at(self.shares[0]),
        }
    }
}

/// Numbers as they are, and dates, times and intervals as they are stored.
fn doubles(values: &ArrayRef) -> Result<Vec<f64>> {
    Ok(match (values.data_type(), values.data_type().primitive_width()) {
        (ArrowType::Decimal128(_, scale), _) => {
            natives::<i128>(values).iter().map(|value| decimal::to_double(*value, *scale)).collect()
        }
        (number, _) if number.is_numeric() => {
            normalize(&cast(values, &ArrowType::Float64)?)?.as_primitive::<Float64Type>().values().to_vec()
        }
        (_, Some(4)) => natives::<i32>(values).iter().map(|value| f64::from(*value)).collect(),
        _ => natives::<i64>(values).iter().map(|value| *value as f64).collect(),
    })
}

fn from_double(value: f64, data_type: &DataType) -> Value {
    match data_type {
        DataType::Float | DataType::Double => Value::Float(value),
        DataType::Decimal(precision, scale) => {
            decimal::from_double(value, *precision, *scale).map_or(Value::Null, Value::Decimal)
        }
        _ => Value::Int(value as i64),
    }
}

/// A group's values in order, each with how many there are up to and including it.
fn cumulate(values: &[f64], frequencies: Option<&[i64]>, descending: bool) -> Result<Vec<(f64, i64)>> {
    let mut counted: Vec<(f64, i64)> =
        values.iter().enumerate().map(|(row, value)| (*value, frequencies.map_or(1, |all| all[row]))).collect();
    if let Some((_, frequency)) = counted.iter().find(|(_, frequency)| *frequency < 0) {
        bail!(
            IllegalArgument,
            "NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION",
            "A frequency cannot be negative, but one is {frequency}."
        );
    }
    counted.retain(|(_, frequency)| *frequency > 0);
    counted.sort_unstable_by(|a, b| if descending { b.0.total_cmp(&a.0) } else { a.0.total_cmp(&b.0) });
    (1..counted.len()).for_each(|index| counted[index].1 = counted[index].1.saturating_add(counted[index - 1].1));
    Ok(counted)
}

fn percentile(call: &Call, discrete: bool, descending: bool) -> Result<Expr> {
    let shares = Shares::of(call)?;
    let element = match call.type_of(0) {
        DataType::YearMonth(..) => DataType::YEAR_TO_MONTH,
        DataType::DayTime(..) => DataType::DAY_TO_SECOND,
        _ => DataType::Double,
    };
    let mut args = vec![call.args[0].clone()];
    if call.args.len() > 2 && call.known(2) != Some(Value::Int(1)) {
        args.push(Expr::coalesce(vec![call.cast(call.args[2].clone(), &DataType::Long)?, Expr::literal(0i64)]));
    }
    let result = shares.result_type(element.clone());
    let finish = each_group(&result, move |columns| {
        let (values, shares, element) = (doubles(&columns[0])?, shares.clone(), element.clone());
        Ok(move |rows: Range<usize>| {
            let frequencies =
                columns.get(1).map(|frequencies| &frequencies.as_primitive::<Int64Type>().values()[rows.clone()]);
            let counted = cumulate(&values[rows], frequencies, descending)?;
            let total = counted.last().map_or(0.0, |(_, total)| *total as f64);
            let at = |rank: f64| {
                counted[counted.partition_point(|(_, count)| *count as f64 <= rank).min(counted.len() - 1)].0
            };
            Ok(shares.value(counted.is_empty(), |share| {
                let position = if discrete { (share * total).ceil().max(1.0) - 1.0 } else { (total - 1.0) * share };
                let (below, above) = (position.floor(), position.ceil());
                let (low, high) = (at(below), at(above));
                from_double(if low == high { low } else { low + (position - below) * (high - low) }, &element)
            }))
        })
    });
    let aggregate = gathering(&args, Some(0), finish);
    bound(call, args, result, aggregate)
}

fn nearest_rank(call: Call) -> Result<Expr> {
    let (shares, args) = (Shares::of(&call)?, call.args[..1].to_vec());
    let error = 1.0 / whole_number(&call, 2, "accuracy", 1..=i32::MAX.into())? as f64;
    let result = shares.result_type(call.type_of(0).clone());
    let finish = each_group(&result, move |columns| {
        let (values, shares) = (doubles(&columns[0])?, shares.clone());
        Ok(move |rows: Range<usize>| {
            let mut numbered: Vec<(f64, usize)> = rows.map(|row| (values[row], row)).collect();
            Ok(shares.value(numbered.is_empty(), |share| {
                let share = if share <= error {
                    0.0
                } else if share >= 1.0 - error {
                    1.0
                } else {
                    share
                };
                let rank = ((share * numbered.len() as f64).ceil() as usize).max(1);
                value_at(&columns[0], numbered.select_nth_unstable_by(rank - 1, |a, b| a.0.total_cmp(&b.0)).1.1)
            }))
        })
    });
    let aggregate = gathering(&args, Some(0), finish);
    bound(&call, args, result, aggregate)
}

/// What Spark seeds its choice among equally near bins with.
const TIE_SEED: u64 = 31183;

/// The sequence of `java.util.Random.nextDouble`.
fn java_doubles(seed: u64) -> impl FnMut() -> f64 {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    let mut state = seed ^ MULTIPLIER;
    let mut bits = move |count: u32| {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        state >> (48 - count)
    };
    move || (bits(26) << 27 | bits(27)) as f64 / (1u64 << 53) as f64
}

/// The later of the two nearest bins.
fn nearest_pair(bins: &[(f64, f64)], random: &mut dyn FnMut() -> f64) -> usize {
    let (gap, mut ties) = (|place: usize| bins[place].0 - bins[place - 1].0, 1.0);
    (2..bins.len()).fold(1, |best, place| {
        if gap(place) == gap(best) {
            ties += 1.0;
            return if random() <= 1.0 / ties { place } else { best };
        }
        if gap(place) < gap(best) {
            ties = 1.0;
            return place;
        }
        best
    })
}

/// Ben-Haim and Tom-Tov's streaming histogram: each value is a bin, and the two nearest merge when there are too many.
fn histogram(call: Call) -> Result<Expr> {
    let (most, element, args) = (
        whole_number(&call, 1, "number of bins", 2..=i32::MAX.into())?,
        call.type_of(0).clone(),
        call.args[..1].to_vec(),
    );
    let bin = DataType::structure([Field::new("x", element.clone(), true), Field::new("y", DataType::Double, true)]);
    let result = DataType::array(bin, true);
    let finish = each_group(&result, move |columns| {
        let (values, element) = (doubles(&columns[0])?, element.clone());
        Ok(move |rows: Range<usize>| {
            let (mut bins, mut random) = (Vec::<(f64, f64)>::new(), java_doubles(TIE_SEED));
            for value in &values[rows] {
                match bins.binary_search_by(|(centre, _)| centre.total_cmp(value)) {
                    Ok(place) => bins[place].1 += 1.0,
                    Err(place) => bins.insert(place, (*value, 1.0)),
                }
                if bins.len() > most {
                    let place = nearest_pair(&bins, &mut random);
                    let ((right, weight), (left, other)) = (bins.remove(place), bins[place - 1]);
                    let height = weight + other;
                    bins[place - 1] = (left * (other / height) + right / height * weight, height);
                }
            }
            let bin = |(centre, height): &(f64, f64)| {
                Value::Struct(vec![from_double(*centre, &element), Value::Float(*height)])
            };
            Ok(if bins.is_empty() { Value::Null } else { Value::Array(bins.iter().map(bin).collect()) })
        })
    });
    let aggregate = gathering(&args, Some(0), finish).ordered(true);
    bound(&call, args, result, aggregate)
}
