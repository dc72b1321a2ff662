//! Seeded random plans, each run with ample memory and with almost none, against naive references.

mod grouping;
mod joins;
mod ordering;

use std::sync::{Arc, LazyLock};

use firesteel_expr::{Call, Column, Definition, Expr, XorShift};
use firesteel_logical::{Logical, Node};
use firesteel_types::arrow::{array_of, batch_of, schema_of, value_at};
use firesteel_types::{DataType, Result, Settings, Value};
use futures::TryStreamExt;

use crate::{Runtime, RuntimeOptions};

type Row = Vec<Value>;

fn runtimes() -> [Arc<Runtime>; 2] {
    [1 << 30, 1 << 18].map(|memory| {
        Runtime::new(RuntimeOptions { cores: Some(3), memory: Some(memory), spill_folder: None }).unwrap()
    })
}

fn run(plan: &Logical, runtime: &Arc<Runtime>) -> Result<Vec<Row>> {
    let batches: Vec<_> = futures::executor::block_on(runtime.execute(plan)?.try_collect())?;
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| value_at(column, row)).collect())
    });
    Ok(rows.collect())
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

fn key_types() -> Vec<DataType> {
    use DataType::*;
    vec![Int, Long, String, Double, Decimal(38, 0), Boolean, Short, DataType::array(Double, true)]
}

/// One of about `variety` values, or now and then a null.
fn value(data_type: &DataType, variety: u32, random: &mut XorShift) -> Value {
    let number = i64::from(random.next_below(variety)) - 2;
    match data_type {
        _ if random.next_below(12) == 0 => Value::Null,
        DataType::Boolean => Value::Boolean(number % 2 == 0),
        DataType::Short => Value::Int(number % 30_000),
        DataType::Long => Value::Int(number.wrapping_mul(0x1234_5678_9ABC_DEF1)),
        DataType::Double => {
            Value::Float([f64::NAN, -f64::NAN, 0.0, -0.0].get(number as usize).copied().unwrap_or(number as f64 / 4.0))
        }
        DataType::Decimal(..) => Value::Decimal(i128::from(number) << (number.rem_euclid(3) * 35)),
        DataType::String => Value::String(format!("{}{number}", "é".repeat(number.rem_euclid(9) as usize)).into()),
        DataType::Array(element, _) => {
            Value::Array((0..number.rem_euclid(3)).map(|_| value(element, variety.min(6), random)).collect())
        }
        _ => Value::Int(number),
    }
}

/// Random keys, then the row's number.
fn table(keys: &[DataType], rows: usize, variety: u32, random: &mut XorShift) -> (Logical, Vec<Row>) {
    let row = |index| keys.iter().map(|key| value(key, variety, random)).chain([Value::Int(index as i64)]).collect();
    let (rows, types): (Vec<Row>, _) = ((0..rows).map(row).collect(), [keys, &[DataType::Long]].concat());
    let arrays = types
        .iter()
        .enumerate()
        .map(|(index, data_type)| array_of(rows.iter().map(|row| &row[index]), data_type).unwrap());
    let batch = batch_of(&schema_of(&types), arrays.collect(), rows.len()).unwrap();
    let columns = types.into_iter().map(|data_type| Column::fresh(data_type, true)).collect();
    (Logical::new(Node::Values { batch, columns }, Vec::new()), rows)
}

fn pick<T: Clone>(options: &[T], random: &mut XorShift) -> T {
    options[random.next_below(options.len() as u32) as usize].clone()
}

fn call(name: &str, args: Vec<Expr>) -> Expr {
    static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(firesteel_functions_aggregate::definitions);
    let lookup = |name: &str| DEFINITIONS.iter().find(|definition| definition.name == name);
    let definition = lookup(name).unwrap();
    definition.apply(Call::new(definition, args, &Settings::default(), lookup, 0)).unwrap()
}

/// What an aggregate gives for these values, in this order.
fn naive_aggregate<'a>(name: &str, values: impl Iterator<Item = &'a Value> + Clone) -> Value {
    let present = values.clone().filter(|value| !value.is_null()).cloned();
    match name {
        "count" => Some(Value::Int(present.count() as i64)),
        "sum" => present.filter_map(|value| value.as_int()).reduce(|a, b| a + b).map(Value::Int),
        "min" => present.min(),
        "max" => present.max(),
        "first" => values.clone().next().cloned(),
        "last" => values.last().cloned(),
        _ => Some(Value::Array(present.collect())),
    }
    .unwrap_or_default()
}
