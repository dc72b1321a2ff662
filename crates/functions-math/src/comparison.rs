//! Comparisons, in Spark's order: NaN equals itself and is the largest number, and the two zeros are equal.

use std::cmp::Ordering;

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{cmp, zip::zip};
use firesteel_expr::kernel::{Keys, Native, test_pairs};
use firesteel_expr::prelude::*;
use firesteel_expr::{CastMode, Widening, can_up_cast, cast, common_type, decimal, is_atomic};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Test {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

pub(crate) fn definitions() -> Vec<Definition> {
    let comparison = |name, doc, test| {
        scalar(name).doc(doc).infix(name).arity(2..=2).bind(move |mut call| {
            cast_operands(&mut call, test)?;
            Ok(call.strict(BOOLEAN, Kernel::rows(move |arguments| Ok(Arc::new(compare(arguments, test)?)))))
        })
    };
    vec![
        comparison("=", "Whether two values are equal.", Test::Equal).aliases(&["=="]),
        comparison("<", "Whether the first value is less than the second.", Test::Less),
        comparison("<=", "Whether the first value is at most the second.", Test::LessOrEqual),
        comparison(">", "Whether the first value is greater than the second.", Test::Greater),
        comparison(">=", "Whether the first value is at least the second.", Test::GreaterOrEqual),
        scalar("!=")
            .aliases(&["<>"])
            .doc("Whether two values differ.")
            .title(|_, args| format!("(NOT ({}))", args.join(" = ")))
            .arity(2..=2)
            .bind(|call| call.invoke("not", vec![call.invoke("=", call.args.clone())?])),
        scalar("<=>").doc("Whether two values are equal or both null.").infix("<=>").arity(2..=2).bind(|mut call| {
            cast_operands(&mut call, Test::Equal)?;
            Ok(call.lenient(BOOLEAN, false, Kernel::rows(equal_or_both_null)))
        }),
        scalar("equal_null")
            .doc("Whether two values are equal or both null.")
            .arity(2..=2)
            .bind(|call| call.invoke("<=>", call.args.clone())),
        scalar("between")
            .doc("Whether a value lies between two others, or equals one.")
            .parameters(&["input", "lower", "upper"])
            .arity(3..=3)
            .bind(|call| {
                let bound = |name, at: usize| call.invoke(name, vec![call.args[0].clone(), call.args[at].clone()]);
                Ok(Expr::all([bound(">=", 1)?, bound("<=", 2)?]))
            }),
        extreme("greatest", Test::Greater).doc("The largest of the values that are not null."),
        extreme("least", Test::Less).doc("The smallest of the values that are not null."),
    ]
}

/// The constant as a value of a narrower exact type, if it is one. Comparing in that type spares the column a cast.
pub(crate) fn narrowed(call: &Call, constant: &Expr, narrow: &DataType, common: &DataType) -> Option<Expr> {
    let exact = |data_type| decimal::digits_of(data_type).is_some();
    if !constant.is_foldable() || narrow == common || !exact(narrow) || !exact(common) || !can_up_cast(narrow, common) {
        return None;
    }
    let convert = |expr: &Expr, to| cast(expr.clone(), to, CastMode::Try, call.settings).ok()?.constant().ok()?;
    let literal =
        Expr::literal(Literal::new(convert(constant, narrow).filter(|value| !value.is_null())?, narrow.clone()));
    (convert(&literal, common)? == convert(constant, common)?).then(|| literal.with_nullable(constant.nullable()))
}

/// Whether two types differ only in names and nullability.
pub(crate) fn same_shape(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (DataType::Array(a, _), DataType::Array(b, _)) => same_shape(a, b),
        (DataType::Struct(a), DataType::Struct(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| same_shape(&a.data_type, &b.data_type))
        }
        _ => a == b,
    }
}

fn cast_operands(call: &mut Call, test: Test) -> Result<()> {
    use DataType::*;
    if call.args.iter().any(|arg| arg.as_literal().is_some() && arg.data_type().is_integral()) {
        crate::decimals::cast_operands(call)?;
    }
    let (left, right, ansi) = (call.type_of(0), call.type_of(1), call.settings.ansi);
    let common = match (left, right) {
        _ if same_shape(left, right) => Some(left.clone()),
        (String, Decimal(..)) | (Decimal(..), String) => Some(Double),
        (String, other) | (other, String) if !ansi && is_atomic(other) && !other.is_ansi_interval() => {
            Some(other.clone())
        }
        (Boolean, number) | (number, Boolean) if !ansi && test == Test::Equal && number.is_numeric() => {
            Some(if number.is_floating() {
                Double
            } else {
                decimal::wider((1, 0), decimal::digits_of(number).unwrap_or((1, 0)))
            })
        }
        _ if left.is_nested() || left.is_ansi_interval() || right.is_ansi_interval() => {
            common_type(left, right, Widening::Tight, call.settings)
        }
        _ => common_type(left, right, Widening::Strings, call.settings),
    };
    let common = common.ok_or_else(|| call.mismatch("BINARY_OP_DIFF_TYPES"))?;
    call.expect_orderable(&common)?;
    for side in [0, 1].into_iter().filter(|side| !call.args[1 - side].is_foldable()) {
        if let Some(literal) = narrowed(call, &call.args[side], call.type_of(1 - side), &common) {
            call.args[side] = literal;
            return Ok(());
        }
    }
    (0..2).try_for_each(|side| call.cast_argument(side, &common))
}

fn compare_floats<T: Native + num_traits::Float>(arguments: &Arguments, test: Test) -> Result<BooleanBuffer> {
    let at_most = |a: T, b: T| (a <= b) | b.is_nan();
    Ok(match test {
        Test::Equal => test_pairs(arguments, |a: T, b: T| (a == b) | (a.is_nan() & b.is_nan()))?,
        Test::LessOrEqual => test_pairs(arguments, at_most)?,
        Test::Greater => !&test_pairs(arguments, at_most)?,
        Test::GreaterOrEqual => test_pairs(arguments, |a, b| at_most(b, a))?,
        Test::Less => !&test_pairs(arguments, |a, b| at_most(b, a))?,
    })
}

fn compare(arguments: &Arguments, test: Test) -> Result<BooleanArray> {
    use arrow::datatypes::DataType::{Float32, Float64, List, Null, Struct};
    let (left, right) = (&arguments.vectors[0], &arguments.vectors[1]);
    let values = match (left.array.data_type(), test) {
        (Float32, _) => compare_floats::<f32>(arguments, test)?,
        (Float64, _) => compare_floats::<f64>(arguments, test)?,
        (List(_) | Struct(_) | Null, _) => {
            let holds =
                [Ordering::is_eq, Ordering::is_lt, Ordering::is_le, Ordering::is_gt, Ordering::is_ge][test as usize];
            let (a, b) = (Keys::of(&left.array)?, Keys::of(&right.array)?);
            BooleanBuffer::collect_bool(arguments.rows, |row| holds(a.at(left.index(row)).cmp(&b.at(right.index(row)))))
        }
        _ => return Ok([cmp::eq, cmp::lt, cmp::lt_eq, cmp::gt, cmp::gt_eq][test as usize](left, right)?),
    };
    Ok(BooleanArray::new(values, arguments.nulls()))
}

fn present(vector: &Vector, rows: usize) -> BooleanBuffer {
    vector.nulls(rows).map_or_else(|| BooleanBuffer::new_set(rows), |nulls| nulls.into_inner())
}

fn equal_or_both_null(arguments: &Arguments) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|side| present(&arguments.vectors[side], arguments.rows));
    let equal = compare(arguments, Test::Equal)?.values() & &(&left & &right);
    Ok(Arc::new(BooleanArray::new(&equal | &!&(&left | &right), None)))
}

fn extreme(name: &'static str, beats: Test) -> Definition {
    let kernel = Kernel::rows(move |arguments| {
        let rows = arguments.rows;
        arguments.vectors[1..].iter().try_fold(arguments.array(0)?, |best, next| {
            let pair = [next.clone(), Vector::of(best)];
            let wins = compare(&Arguments { vectors: &pair, ..*arguments }, beats)?;
            let taken = &(wins.values() | &!&present(&pair[1], rows)) & &present(next, rows);
            Ok(zip(&BooleanArray::new(taken, None), next, &pair[1])?)
        })
    });
    scalar(name).arity(2..=usize::MAX).bind(move |mut call| {
        let widen = |common, arg: &Expr| common_type(&common, arg.data_type(), Widening::Decimals, call.settings);
        let common =
            call.args.iter().try_fold(DataType::Null, widen).ok_or_else(|| call.mismatch("DATA_DIFF_TYPES"))?;
        call.expect_orderable(&common)?;
        (0..call.args.len()).try_for_each(|argument| call.cast_argument(argument, &common))?;
        Ok(call.lenient(common, call.args.iter().all(Expr::nullable), kernel.clone()))
    })
}
