//! Vectors made of several columns, side by side or multiplied, and the hint that tells a vector's size ahead.

use arrow::array::BooleanArray;
use arrow::datatypes::Float64Type;
use firesteel_ml::prelude::*;

use crate::{Invalid, vector_size, without_missing};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::transformer("feature.VectorAssembler", "{}", assemble),
    Operator::transformer("feature.Interaction", "{}", interact),
    Operator::transformer("feature.VectorSizeHint", "{}", hint_size),
    Operator::transformer("feature.SQLTransformer", "{}", |data, params| {
        data.query_over(&params.text("statement")?, &[("__THIS__", data)])
    }),
];

/// So many rows are turned from columns to rows within the first cache.
const CHUNK_ROWS: usize = 64;

/// A vector, or a number or a boolean as a double.
fn input(data: &Data, name: &str) -> Result<(Expr, bool)> {
    let fits = |found: &DataType| found.is_vector() || found.is_numeric() || *found == DataType::Boolean;
    let (column, field) = data.column_that(name, "a vector, a number or a boolean", fits)?;
    Ok(if field.data_type.is_vector() { (column, true) } else { (column.cast(DataType::Double), false) })
}

enum Part<'a> {
    Numbers(&'a [f64]),
    Vectors(Vectors<'a>),
}

impl<'a> Part<'a> {
    fn of(column: &'a ArrayRef) -> Result<Self> {
        let numbers = column.as_primitive_opt::<Float64Type>();
        numbers
            .map_or_else(|| Vectors::or_null(column).map(Self::Vectors), |numbers| Ok(Self::Numbers(numbers.values())))
    }

    fn row(&self, row: usize) -> Row<'a> {
        match self {
            Self::Numbers(numbers) => Row::dense(&numbers[row..=row]),
            Self::Vectors(vectors) => vectors.row(row),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Assemble {
    /// Each column's name, and how many NaNs stand for a null in it.
    columns: Vec<(String, usize)>,
    keeps_missing: bool,
}

impl Assemble {
    /// The common case: numbers with no null or NaN, of which too few are 0 for any row to be sparse.
    fn dense(columns: &[ArrayRef]) -> Option<Vec<f64>> {
        let numbers = columns.iter().map(|it| {
            it.as_primitive_opt::<Float64Type>().filter(|it| it.null_count() == 0).map(|it| &it.values()[..])
        });
        let (numbers, width) = (numbers.collect::<Option<Vec<_>>>()?, columns.len());
        let (mut values, mut chunk) = (Vec::with_capacity(width * numbers[0].len()), vec![0.0; CHUNK_ROWS * width]);
        for start in (0..numbers[0].len()).step_by(CHUNK_ROWS) {
            let (count, mut nonzero, mut has_nan) = (CHUNK_ROWS.min(numbers[0].len() - start), [0; CHUNK_ROWS], false);
            wide! {
                for (at, column) in numbers.iter().enumerate() {
                    let column = &column[start..start + count];
                    column.iter().zip(&mut nonzero).for_each(|(value, count)| *count += usize::from(*value != 0.0));
                    has_nan |= column.iter().fold(false, |any, value| any | value.is_nan());
                    chunk.chunks_exact_mut(width).zip(column).for_each(|(row, value)| row[at] = *value);
                }
            };
            if has_nan || nonzero[..count].iter().any(|count| VectorsBuilder::is_better_sparse(*count, width)) {
                return None;
            }
            values.extend_from_slice(&chunk[..count * width]);
        }
        Some(values)
    }
}

impl Transform for Assemble {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        if let Some(values) = Self::dense(columns) {
            return dense_vectors(values, columns[0].len());
        }
        let (parts, mut result) =
            (columns.iter().map(Part::of).collect::<Result<Vec<_>>>()?, VectorsBuilder::default());
        let nulls = columns.iter().map(|column| column.nulls()).collect_vec();
        for row in 0..columns[0].len() {
            let mut size = 0;
            for (part, nulls, (name, gap)) in izip!(&parts, &nulls, &self.columns) {
                if !nulls.is_some_and(|nulls| nulls.is_null(row))
                    && !matches!(part, Part::Numbers(it) if it[row].is_nan())
                {
                    part.row(row).nonzero().for_each(|(index, value)| result.push(size + index, value));
                    size += part.row(row).size;
                } else if self.keeps_missing {
                    (size..size + gap).for_each(|index| result.push(index, f64::NAN));
                    size += gap;
                } else {
                    return Err(bad_input!(
                        "`{name}` is null or NaN in a row. Fill it in, or set `handleInvalid` to skip or keep."
                    ));
                }
            }
            result.end_compressed(size);
        }
        result.finish()
    }
}

/// The attributes of the places of a vector column, each named after the column.
fn places_of(data: &Data, name: &str) -> Result<Vec<Attribute>> {
    let known = data.attributes(name)?.places().map(Vec::from);
    let places = known.map_or_else(|| vector_size(data, name).map(|size| vec![Attribute::default(); size]), Ok)?;
    let named = |(at, place): (usize, Attribute)| Attribute {
        name: Some(format!("{name}_{}", place.name.unwrap_or(at.to_string()))),
        ..place
    };
    Ok(places.into_iter().enumerate().map(named).collect())
}

pub(crate) fn assemble(data: &Data, params: &Params) -> Result<Data> {
    let (names, invalid) = (params.get::<Vec<String>>("inputCols")?, Invalid::of(params)?);
    let data = &if invalid == Invalid::Skip { without_missing(data, names.clone())? } else { data.clone() };
    let (mut inputs, mut columns, mut all) = (Vec::new(), Vec::new(), Some(Vec::new()));
    for name in names {
        let (column, is_vector) = input(data, &name)?;
        let places = match data.attributes(&name)? {
            known if !is_vector => Some(vec![known.number().cloned().unwrap_or_default().named(&name)]),
            known if known.size().is_none() && invalid == Invalid::Keep => {
                return Err(bad_parameter!(
                    "To keep invalid rows, the size of `{name}` must be known. A VectorSizeHint tells it."
                ));
            }
            // A stream, or data with no rows, has no first row to tell the size. Any other fault shows when it is run.
            _ => places_of(data, &name).ok(),
        };
        columns.push((name, places.as_ref().map_or(0, Vec::len)));
        all = all.zip(places).map(|(mut all, places)| (all.extend(places), all).1);
        inputs.push(column);
    }
    if inputs.is_empty() {
        return Err(bad_parameter!("`inputCols` of {} is empty.", params.uid));
    }
    let assembled = Assemble { columns, keeps_missing: invalid == Invalid::Keep }.of(inputs)?;
    data.with(params.text("outputCol")?, assembled, all.map_or(Attributes::Unknown, Attributes::of_places))
}

/// For each column, where each of its places starts once categories are spread out, and where the last ends.
#[derive(Serialize, Deserialize)]
pub(crate) struct Interact(Vec<Vec<usize>>);

impl Transform for Interact {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        if columns.iter().any(|column| column.null_count() > 0) {
            return Err(bad_input!("A value that should interact is null."));
        }
        let (parts, mut result) =
            (columns.iter().map(Part::of).collect::<Result<Vec<_>>>()?, VectorsBuilder::default());
        for row in 0..columns[0].len() {
            let (mut products, mut size) = (vec![(0, 1.0)], 1);
            for (part, starts) in parts.iter().zip(&self.0) {
                expect_size(part.row(row).size, starts.len() - 1)?;
                let (width, mut terms) = (starts[starts.len() - 1], Vec::new());
                for (value, (start, end)) in part.row(row).to_dense().into_iter().zip(starts.iter().tuple_windows()) {
                    match end - start {
                        1 => terms.extend((value != 0.0).then_some((*start, value))),
                        count if value as usize as f64 == value && (value as usize) < count => {
                            terms.push((start + value as usize, 1.0))
                        }
                        count => return Err(bad_input!("{value} is none of a feature's {count} categories.")),
                    }
                }
                products =
                    products.iter().cartesian_product(&terms).map(|(a, b)| (a.0 * width + b.0, a.1 * b.1)).collect();
                size *= width;
            }
            products.into_iter().for_each(|(index, value)| result.push(index, value));
            result.end_compressed(size);
        }
        result.finish()
    }
}

pub(crate) fn interact(data: &Data, params: &Params) -> Result<Data> {
    const MOST_PRODUCTS: usize = 1 << 24;
    let (mut inputs, mut starts, mut products) = (Vec::new(), Vec::new(), vec![String::new()]);
    for name in params.get::<Vec<String>>("inputCols")? {
        let ((column, is_vector), own) =
            (input(data, &name)?, data.attributes(&name)?.number().cloned().unwrap_or_default());
        let (mut names, mut ends) = (Vec::new(), vec![0]);
        for place in if is_vector {
            places_of(data, &name)?
        } else {
            vec![Attribute { name: own.name.clone().or(Some(name)), ..own }]
        } {
            let name = place.name.clone().unwrap_or_default();
            let label =
                |at: usize| place.labels.as_ref().and_then(|labels| labels.get(at).cloned()).unwrap_or(at.to_string());
            match place.categories().filter(|_| place.scale == attributes::Scale::Nominal) {
                Some(count) => {
                    names.extend((0..count.clamp(1, MOST_PRODUCTS)).map(|at| format!("{name}_{}", label(at))))
                }
                None => names.push(name),
            }
            ends.push(names.len());
        }
        if products.len() * names.len() > MOST_PRODUCTS {
            return Err(bad_input!("An interaction has {MOST_PRODUCTS} products at most."));
        }
        let joined = |(before, name): (&String, &String)| {
            if inputs.is_empty() { name.clone() } else { format!("{before}:{name}") }
        };
        products = products.iter().cartesian_product(&names).map(joined).collect();
        inputs.push(column);
        starts.push(ends);
    }
    let places = products.into_iter().map(|name| Attribute::default().named(name)).collect();
    data.with(params.text("outputCol")?, Interact(starts).of(inputs)?, Attributes::of_places(places))
}

/// Whether a vector has this size. If it is strict, one that has not is an error.
#[derive(Serialize, Deserialize)]
pub(crate) struct HasSize(usize, bool);

impl Transform for HasSize {
    fn result(&self) -> DataType {
        DataType::Boolean
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let vectors = if self.1 { Vectors::sized(&columns[0], self.0) } else { Vectors::or_null(&columns[0]) }?;
        Ok(Arc::new(BooleanArray::from(
            (0..vectors.len()).map(|row| columns[0].is_valid(row) && vectors.row(row).size == self.0).collect_vec(),
        )))
    }
}

pub(crate) fn hint_size(data: &Data, params: &Params) -> Result<Data> {
    let (name, size) = (params.text("inputCol")?, params.count("size")?);
    let (column, known) = (data.column_that(&name, "a vector", DataType::is_vector)?.0, data.attributes(&name)?);
    expect_size(known.size().unwrap_or(size), size)?;
    let checked = match params.choice("handleInvalid", &["error", "skip", "optimistic"])? {
        "optimistic" => data.clone(),
        policy => data.filter(HasSize(size, policy == "error").of([column.clone()])?)?,
    };
    checked.replacing(vec![(name, column, if known.size().is_some() { known } else { Attributes::sized(size) })])
}
