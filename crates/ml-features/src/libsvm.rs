//! The LIBSVM format: on each line a label, and then `index:value` pairs whose indices rise from 1.

use std::fmt::Write;

use arrow::array::StringViewArray;
use firesteel_ml::prelude::*;

use crate::digits;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Parse {
    Label,
    /// The least size that holds the features.
    Size,
    Sparse(usize),
    Dense(usize),
}

fn entries(line: &str, mut take: impl FnMut(usize, f64)) -> Option<usize> {
    line.split_ascii_whitespace().skip(1).try_fold(0, |before, pair| {
        let (index, value) = pair.split_once(':')?;
        let index = usize::try_from(index.parse::<i32>().ok()?).ok().filter(|index| *index > before)?;
        take(index - 1, value.parse().ok()?);
        Some(index)
    })
}

impl Transform for Parse {
    fn result(&self) -> DataType {
        if matches!(self, Self::Label | Self::Size) { DataType::Double } else { DataType::vector() }
    }

    fn is_nullable(&self) -> bool {
        true
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (mut numbers, mut vectors) = (Vec::new(), VectorsBuilder::default());
        for line in columns[0].as_string_view().iter().map(Option::unwrap_or_default) {
            let first = vectors.values.len();
            let parsed = match *self {
                Self::Label => {
                    line.split_ascii_whitespace().next().and_then(|it| it.parse().ok()).map(|it| numbers.push(it))
                }
                Self::Size => entries(line, |_, _| ()).map(|size| numbers.push(size as f64)),
                Self::Sparse(size) => entries(line, |index, value| vectors.push(index, value))
                    .filter(|last| *last <= size)
                    .map(|_| vectors.end_sparse(size)),
                Self::Dense(size) => {
                    vectors.values.resize(first + size, 0.0);
                    let last = entries(line, |index, value| {
                        vectors.values.get_mut(first + index).into_iter().for_each(|it| *it = value)
                    });
                    last.filter(|last| *last <= size).map(|_| vectors.end_dense())
                }
            };
            let start = &line[..line.floor_char_boundary(60)];
            parsed.ok_or_else(|| {
                bad_input!(
                    "The line `{start}` is no label with features whose indices rise from 1 to `numFeatures` at most."
                )
            })?;
        }
        if self.result().is_vector() { vectors.finish() } else { Ok(primitives::<f64>(numbers, None)) }
    }
}

/// From lines of text. With no size given, it reads them once to find it.
pub fn read_libsvm(lines: &Data, size: Option<&str>, form: Option<&str>) -> Result<Data> {
    let (lines, line) =
        (lines.query(r"SELECT value FROM t WHERE value RLIKE '^\\s*[^#\\s]'")?, || [Expr::column("value")]);
    let size = match size
        .map(|text| text.parse::<i32>().map_err(|_| bad_parameter!("`numFeatures` must be a number.")))
        .transpose()?
    {
        Some(size @ 1..) => size as usize,
        _ => lines
            .select([Expr::call("max", [Parse::Size.of(line())?])])?
            .only::<(Option<f64>,)>()?
            .0
            .unwrap_or(0.0)
            .max(1.0) as usize,
    };
    let form = Params::default().with("vectorType", &form.unwrap_or("sparse").to_owned());
    let features =
        form.choose("vectorType", &[("sparse", Parse::Sparse(size)), ("dense", Parse::Dense(size))])?.of(line())?;
    let metadata = Some(format!(r#"{{"numFeatures":{size},"ml_attr":{{"num_attrs":{size}}}}}"#));
    lines.select([
        Parse::Label.of(line())?.alias("label"),
        Expr::Alias { child: Box::new(features), names: vec!["features".into()], metadata },
    ])
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Print;

impl Transform for Print {
    fn result(&self) -> DataType {
        DataType::String
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let line = |(label, row): (&f64, Row)| {
            let mut line = digits(*label);
            row.entries().for_each(|(index, value)| _ = write!(line, " {}:{}", index + 1, digits(value)));
            line
        };
        Ok(Arc::new(StringViewArray::from_iter_values(
            doubles(&columns[0], "label")?.iter().zip(Vectors::of(&columns[1])?.rows()).map(line),
        )))
    }
}

/// The lines of text for a label and a vector.
pub fn libsvm_lines(data: &Data) -> Result<Data> {
    let types = data.fields.iter().map(|field| &field.data_type).collect_vec();
    if !matches!(types[..], [DataType::Double, features] if features.is_vector()) {
        return Err(bad_input!("LIBSVM files hold two columns: a double and a vector."));
    }
    data.renamed(&["label", "features"])?.select([Print.of(["label", "features"].map(Expr::column))?.alias("value")])
}
