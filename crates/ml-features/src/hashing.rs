//! The hashing trick, with Spark's own hash: MurmurHash3 from the seed 42.

use arrow::datatypes::{DataType as Stored, Float64Type};
use firesteel_expr::murmur;
use firesteel_ml::prelude::*;
use firesteel_types::arrow::value_at;

use crate::text::lists_of;

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::transformer("feature.HashingTF", r#"{"numFeatures": 262144, "binary": false}"#, hash_terms),
    Operator::transformer("feature.FeatureHasher", r#"{"numFeatures": 262144}"#, hash_columns),
];

const SEED: u32 = 42;

fn hash(bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks::<4>();
    let hash = words.iter().fold(SEED, |hash, word| murmur::mix(hash, u32::from_le_bytes(*word)));
    let tail = rest.iter().rfold(0u32, |word, byte| word << 8 | u32::from(*byte));
    murmur::finish(hash ^ tail.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593), bytes.len() as u32)
}

fn place(hash: u32, size: usize) -> usize {
    (hash as i32).rem_euclid(size as i32) as usize
}

/// Takes the entries, and ends a sparse row that has what `keep` makes of their sum at each index.
pub(crate) fn end_summed(
    result: &mut VectorsBuilder,
    entries: &mut Vec<(usize, f64)>,
    size: usize,
    keep: impl Fn(f64) -> Option<f64>,
) {
    entries.sort_by_key(|entry| entry.0);
    for run in entries.chunk_by(|a, b| a.0 == b.0) {
        keep(run.iter().map(|entry| entry.1).sum()).into_iter().for_each(|sum| result.push(run[0].0, sum));
    }
    entries.clear();
    result.end_sparse(size);
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HashTerms {
    size: usize,
    is_binary: bool,
}

impl Transform for HashTerms {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (lists, mut result, mut entries) = (lists_of(&columns[0])?, VectorsBuilder::default(), Vec::new());
        let (terms, strings) = (&lists.items, lists.items.as_string_view_opt());
        let hash_of = |at: usize| match strings.filter(|strings| strings.is_valid(at)) {
            Some(strings) => hash(strings.value(at).as_bytes()),
            None => match (value_at(terms, at), terms.data_type()) {
                (Value::Boolean(flag), _) => hash(&i32::from(flag).to_le_bytes()),
                (Value::Int(number), Stored::Int64) => hash(&number.to_le_bytes()),
                (Value::Int(number), _) => hash(&(number as i32).to_le_bytes()),
                (Value::Float(number), Stored::Float64) => hash(&number.to_le_bytes()),
                (Value::Float(number), _) => hash(&(number as f32).to_le_bytes()),
                _ => SEED,
            },
        };
        for row in 0..lists.rows() {
            entries.extend(lists.range(row).map(|at| (place(hash_of(at), self.size), 1.0)));
            end_summed(&mut result, &mut entries, self.size, |count| Some(if self.is_binary { 1.0 } else { count }));
        }
        result.finish()
    }
}

fn hash_terms(data: &Data, params: &Params) -> Result<Data> {
    let is_term =
        |it: &DataType| it.is_integral() || it.is_floating() || matches!(it, DataType::String | DataType::Boolean);
    let fits = |found: &DataType| matches!(found, DataType::Array(element, _) if is_term(element));
    let (terms, size) = (
        data.column_that(&params.text("inputCol")?, "an array of strings or numbers", fits)?.0,
        params.count("numFeatures")?,
    );
    data.with(
        params.text("outputCol")?,
        HashTerms { size, is_binary: params.flag("binary")? }.of([terms])?,
        Attributes::sized(size),
    )
}

/// Each column, by its name, is of doubles, or of strings if it is a category.
#[derive(Serialize, Deserialize)]
pub(crate) struct HashColumns {
    names: Vec<String>,
    size: usize,
}

impl Transform for HashColumns {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (mut result, mut entries, mut term) = (VectorsBuilder::default(), Vec::new(), String::new());
        for row in 0..columns[0].len() {
            for (name, column) in self.names.iter().zip(columns).filter(|(_, column)| column.is_valid(row)) {
                name.clone_into(&mut term);
                term.extend(
                    column.as_string_view_opt().into_iter().flat_map(|categories| ["=", categories.value(row)]),
                );
                let value = column.as_primitive_opt::<Float64Type>().map_or(1.0, |numbers| numbers.value(row));
                entries.push((place(hash(term.as_bytes()), self.size), value));
            }
            end_summed(&mut result, &mut entries, self.size, Some);
        }
        result.finish()
    }
}

fn hash_columns(data: &Data, params: &Params) -> Result<Data> {
    let (names, size) = (params.get::<Vec<String>>("inputCols")?, params.count("numFeatures")?);
    let categories = params.optional::<Vec<String>>("categoricalCols")?.unwrap_or_default();
    let input = |name: &String| {
        let fits = |found: &DataType| found.is_numeric() || matches!(found, DataType::String | DataType::Boolean);
        let (column, field) = data.column_that(name, "a number, a string or a boolean", fits)?;
        Ok(column.cast(if field.data_type.is_numeric() && !categories.contains(name) {
            DataType::Double
        } else {
            DataType::String
        }))
    };
    let inputs = names.iter().map(input).collect::<Result<Vec<_>>>()?;
    data.with(params.text("outputCol")?, HashColumns { names, size }.of(inputs)?, Attributes::sized(size))
}
