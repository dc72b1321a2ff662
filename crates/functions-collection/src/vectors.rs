//! Norms and distances of arrays of floats. A vector with a null element gives null.

use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Reader, collect, natives, primitives};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::list_array;

use crate::element_of;
use crate::picks::Operand;

fn expect_vector(call: &Call, argument: usize) -> Result<()> {
    if element_of(call, argument).0 == DataType::Float {
        Ok(())
    } else {
        Err(call.wrong_type(argument, "ARRAY<FLOAT>"))
    }
}

fn floats(operand: &Operand, row: usize) -> Result<Option<&[f32]>> {
    let (items, range) = (&operand.lists.items, operand.range(row));
    let complete = items.null_count() == 0 || range.clone().all(|at| items.is_valid(at));
    Ok(complete.then_some(&natives(items)?[range]))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

fn measure(name: &'static str, measure: fn(&[f32], &[f32]) -> Option<f32>) -> Definition {
    let kernel = Kernel::rows(move |arguments| {
        let (left, right) = (Operand::new(&arguments.vectors[0])?, Operand::new(&arguments.vectors[1])?);
        collect(arguments.rows, None, arguments.nulls(), |row| {
            if left.range(row).len() != right.range(row).len() {
                bail!(IllegalArgument, "VECTOR_DIMENSION_MISMATCH", "The vectors of `{name}` differ in length.");
            }
            Ok(floats(&left, row)?.zip(floats(&right, row)?).and_then(|(a, b)| measure(a, b)))
        })
    });
    scalar(name)
        .takes([ANY, ANY])
        .returns(Param::Float)
        .nullable()
        .prepare(move |call| (0..2).try_for_each(|side| expect_vector(call, side)).map(|()| kernel.clone()))
}

fn norm(vector: &[f32], degree: f32) -> Result<f32> {
    match degree {
        1.0 => Ok(vector.iter().fold(0.0, |sum, x| sum + x.abs())),
        2.0 => Ok(dot(vector, vector).sqrt()),
        f32::INFINITY => Ok(vector.iter().fold(0.0, |most, x| x.abs().max(most))),
        _ => bail!(IllegalArgument, "INVALID_VECTOR_NORM_DEGREE", "A norm's degree is 1, 2 or infinity, not {degree}."),
    }
}

fn by_degree(name: &'static str, result: DataType, kernel: fn(&Arguments) -> Result<ArrayRef>) -> Definition {
    let signature = scalar(name).takes([ANY, Param::Float]).exact().defaults([2.0.into()]).returns(result).nullable();
    signature.prepare(move |call| expect_vector(call, 0).map(|()| Kernel::rows(kernel)))
}

fn fold(name: &'static str, combiner: &'static str) -> Definition {
    firesteel_expr::aggregate(name).arity(1..=1).bind(move |call| {
        expect_vector(&call, 0)?;
        call.invoke(combiner, vec![call.invoke("collect_list", call.args.clone())?])
    })
}

/// Adds up the complete vectors in an array of them.
fn combine(name: &'static str, mean: bool) -> Definition {
    scalar(name).takes([ARRAY]).nullable().bind(move |call| {
        Ok(call.by_value(DataType::array(DataType::Float, true), move |row| {
            let complete =
                |vector: &Value| vector.as_items()?.iter().map(Value::as_float).collect::<Option<Vec<f64>>>();
            let vectors: Vec<_> = row[0].as_items().unwrap_or_default().iter().filter_map(complete).collect();
            let Some(length) = vectors.first().map(Vec::len) else { return Ok(Value::Null) };
            if vectors.iter().any(|vector| vector.len() != length) {
                bail!(IllegalArgument, "VECTOR_DIMENSION_MISMATCH", "The vectors differ in length.");
            }
            let count = if mean { vectors.len() as f64 } else { 1.0 };
            Ok(Value::Array(
                (0..length)
                    .map(|at| Value::Float(vectors.iter().map(|vector| vector[at]).sum::<f64>() / count))
                    .collect(),
            ))
        }))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        measure("vector_inner_product", |a, b| Some(dot(a, b))).doc("The inner product of two vectors."),
        measure("vector_l2_distance", |a, b| {
            Some(a.iter().zip(b).fold(0.0f32, |sum, (a, b)| sum + (a - b) * (a - b)).sqrt())
        })
        .doc("The Euclidean distance between two vectors."),
        measure("vector_cosine_similarity", |a, b| {
            Some(f64::from(dot(a, a) * dot(b, b)).sqrt())
                .filter(|norms| *norms != 0.0)
                .map(|norms| (f64::from(dot(a, b)) / norms) as f32)
        })
        .doc("The cosine of the angle between two vectors."),
        fold("vector_sum", "vector_total").doc("The sum of vectors, element by element."),
        fold("vector_avg", "vector_mean").doc("The mean of vectors, element by element."),
        combine("vector_total", false),
        combine("vector_mean", true),
        by_degree("vector_norm", DataType::Float, |arguments| {
            let (vectors, degrees) = (Operand::new(&arguments.vectors[0])?, Reader::<f32>::new(&arguments.vectors[1])?);
            collect(arguments.rows, None, arguments.nulls(), |row| {
                floats(&vectors, row)?.map(|vector| norm(vector, degrees.at(row))).transpose()
            })
        })
        .doc("A vector's norm of degree 1, 2 or infinity."),
        by_degree("vector_normalize", DataType::array(DataType::Float, true), normalize)
            .doc("A vector divided by its norm."),
    ]
}

fn normalize(arguments: &Arguments) -> Result<ArrayRef> {
    let (vectors, degrees) = (Operand::new(&arguments.vectors[0])?, Reader::<f32>::new(&arguments.vectors[1])?);
    let (nulls, mut scaled, mut lengths) = (arguments.nulls(), Vec::new(), vec![None; arguments.rows]);
    for row in (0..arguments.rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
        let Some(vector) = floats(&vectors, row)? else { continue };
        let norm = norm(vector, degrees.at(row))?;
        if norm != 0.0 || vector.is_empty() {
            scaled.extend(vector.iter().map(|x| x / norm));
            lengths[row] = Some(vector.len());
        }
    }
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    list_array(offsets, primitives(scaled, None), Some(lengths.iter().map(Option::is_some).collect()))
}
