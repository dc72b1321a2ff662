//! Columns of `pyspark.ml` vectors, and the functions on them.
//!
//! Models are not known here. A call of `apply_model` holds one as bytes, which a binder turns into a kernel.

mod moments;
pub mod raw;
mod summarizer;
mod vectors;
pub mod wide;

use std::sync::OnceLock;

use firesteel_expr::kernel::{Lists, natives};
use firesteel_expr::prelude::*;
use firesteel_expr::{Function, Op};
use firesteel_types::arrow::list_array;

pub use moments::Moments;
pub use vectors::{Row, Vectors, VectorsBuilder, dense_vectors, expect_size};

/// Its first argument is a model, as a constant of a user-defined binary type, and the rest are the model's input.
pub const APPLY_MODEL: &str = "apply_model";

/// From a model's bytes to its kernel, its result's type, and whether that may be null.
pub type ModelBinder = fn(&[u8]) -> Result<(Kernel, DataType, bool)>;

static BINDER: OnceLock<ModelBinder> = OnceLock::new();

pub fn bind_models_with(binder: ModelBinder) {
    BINDER.get_or_init(|| binder);
}

/// `bad_input!("format {}", arguments)`: the error for data that an algorithm cannot take.
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)+) => { firesteel_types::error!(IllegalArgument, "INVALID_ML_INPUT", $($message)+) };
}

pub fn definitions() -> Vec<Definition> {
    vec![
        scalar(APPLY_MODEL).arity(2..=usize::MAX).bind(apply_model),
        scalar("vector_to_array").arity(1..=2).title(|_, args| format!("UDF({})", args[0])).bind(to_array),
        scalar("array_to_vector").arity(1..=1).title(|_, args| format!("UDF({})", args[0])).bind(from_array),
        scalar("unwrap_udt").arity(1..=1).bind(|call| match call.type_of(0) {
            DataType::UserDefined(user) => Ok(call.args[0].relabel(user.stored.clone(), call.args[0].nullable())),
            _ => Err(call.wrong_type(0, "of a user-defined type")),
        }),
        summarizer::definition(),
    ]
}

fn apply_model(call: Call) -> Result<Expr> {
    let (DataType::UserDefined(_), Some(Value::Binary(model))) = (call.type_of(0), call.args[0].as_literal()) else {
        return Err(call.wrong_type(0, "a model"));
    };
    let (kernel, result, nullable) = BINDER.get().ok_or_else(|| internal!("Nothing binds models."))?(model)?;
    Ok(Expr::new(Op::Function(Function::new(APPLY_MODEL, model, kernel)), call.args[1..].to_vec(), result, nullable))
}

fn to_array(call: Call) -> Result<Expr> {
    if !call.type_of(0).is_vector() {
        return Err(call.wrong_type(0, "a vector"));
    }
    let element = match call.constant(1)?.as_str().unwrap_or("float64") {
        "float64" => DataType::Double,
        "float32" => DataType::Float,
        other => bail!(Analysis, "INVALID_PARAMETER_VALUE.DTYPE", "`dtype` is float64 or float32, not `{other}`."),
    };
    let stored = element.to_arrow();
    let kernel = Kernel::unary(move |array| {
        let (vectors, mut dense) = (Vectors::of(array)?, VectorsBuilder::default());
        for row in vectors.rows() {
            row.append_to(&mut dense.values);
            dense.end_dense();
        }
        let dense = dense.finish()?;
        let lists = dense.as_struct().column(3).as_list::<i32>();
        list_array(lists.offsets().clone(), arrow::compute::cast(lists.values(), &stored)?, None)
    });
    Ok(call.function(kernel).apply(call.args[..1].to_vec(), DataType::array(element, false)).with_nullable(false))
}

fn from_array(mut call: Call) -> Result<Expr> {
    if !matches!(call.type_of(0), DataType::Array(element, _) if element.is_numeric()) {
        return Err(call.wrong_type(0, "an array of numbers"));
    }
    call.cast_argument(0, &DataType::array(DataType::Double, true))?;
    let kernel = Kernel::unary(|array| {
        let lists = Lists::of(array)?;
        if array.null_count() + lists.items.null_count() > 0 {
            return Err(bad_input!("An array that is null, or that holds a null, cannot become a vector."));
        }
        vectors::dense_from(lists.offsets.clone(), natives::<f64>(&lists.items)?.to_vec())
    });
    Ok(call.lenient(DataType::vector(), true, kernel))
}
