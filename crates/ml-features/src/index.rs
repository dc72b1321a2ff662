//! From strings to numbers, and back.

use arrow::array::{Float64Array, StringViewArray};
use arrow::datatypes::Float64Type;
use firesteel_ml::prelude::*;

use crate::{Invalid, not_null};

const MODEL: &str = "feature.StringIndexerModel";

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["feature.StringIndexer", MODEL],
        r#"{"stringOrderType": "frequencyDesc"}"#,
        |data, params| fit(data, params).map(Fit::of),
        Folder::load::<Indexer>,
    ),
    Operator::transformer("feature.IndexToString", "{}", label),
    Operator::helper("stringIndexerModelFromLabels", |ask| given(ask, vec![ask.value(1)?])),
    Operator::helper("stringIndexerModelFromLabelsArray", |ask| given(ask, ask.value(1)?)),
];

record! {
    pub(crate) struct Indexer { pub labels_array: Vec<Vec<String>> }
}

fn given(ask: &Ask, labels_array: Vec<Vec<String>>) -> Result<Answer> {
    Ok(Answer::Models(MODEL, vec![(ask.value(0)?, Arc::new(Indexer { labels_array }))]))
}

fn strings(data: &Data, name: &str) -> Result<Expr> {
    let fits = |found: &DataType| found.is_numeric() || matches!(found, DataType::String | DataType::Collated(_));
    Ok(data.column_that(name, "a string or a number", fits)?.0.cast(DataType::String))
}

pub(crate) fn fit(data: &Data, params: &Params) -> Result<Indexer> {
    let orders = [
        ("frequencyDesc", "count(*) DESC, 2"),
        ("frequencyAsc", "count(*), 2"),
        ("alphabetDesc", "2 DESC"),
        ("alphabetAsc", "2"),
    ];
    let columns = params.pairs()?.iter().map(|(input, _)| strings(data, input)).collect::<Result<Vec<_>>>()?;
    let (mut labels_array, order) = (vec![Vec::new(); columns.len()], params.choose("stringOrderType", &orders)?);
    let text = format!(
        "SELECT pos, col FROM t LATERAL VIEW posexplode(labels) AS pos, col WHERE col IS NOT NULL
         GROUP BY 1, 2 ORDER BY {order}"
    );
    let found =
        data.select([Expr::call("array", columns).alias("labels")])?.query(&text)?.collect::<(usize, String)>()?;
    found.into_iter().for_each(|(column, label)| labels_array[column].push(label));
    Ok(Indexer { labels_array })
}

/// To skip is to give null.
#[derive(Serialize, Deserialize)]
pub(crate) struct Index {
    numbers: SteadyMap<String, usize>,
    count: usize,
    invalid: Invalid,
}

impl Transform for Index {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn is_nullable(&self) -> bool {
        self.invalid == Invalid::Skip
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let index = |label: Option<&str>| match (label.and_then(|label| self.numbers.get(label)), self.invalid) {
            (Some(number), _) => Ok(Some(*number as f64)),
            (None, Invalid::Keep) => Ok(Some(self.count as f64)),
            (None, Invalid::Skip) => Ok(None),
            (None, Invalid::Error) => {
                Err(bad_input!("Unseen label: {}. Set `handleInvalid` to skip or keep.", label.unwrap_or("NULL")))
            }
        };
        Ok(Arc::new(columns[0].as_string_view().iter().map(index).collect::<Result<Float64Array>>()?))
    }
}

impl Model for Indexer {
    /// A column that is not there is passed over, so that a pipeline which indexes its label can predict without one.
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (invalid, pairs, mut kept, mut columns) = (Invalid::of(params)?, params.pairs()?, data.clone(), Vec::new());
        if pairs.len() != self.labels_array.len() {
            return Err(bad_parameter!(
                "The model has labels for {} columns, not {}.",
                self.labels_array.len(),
                pairs.len()
            ));
        }
        for ((input, output), labels) in
            pairs.into_iter().zip(&self.labels_array).filter(|((input, _), _)| data.column(input).is_ok())
        {
            let index = |invalid| {
                Index { numbers: labels.iter().cloned().zip(0..).collect(), count: labels.len(), invalid }
                    .of([strings(data, &input)?])
            };
            if invalid == Invalid::Skip {
                kept = kept.filter(not_null(index(invalid)?))?;
            }
            let names = labels.iter().cloned().chain((invalid == Invalid::Keep).then(|| "__unknown".into())).collect();
            let number = index(if invalid == Invalid::Error { invalid } else { Invalid::Keep })?;
            columns.push((output.clone(), number, Attribute::nominal(names).named(output).into()));
        }
        kept.with_all(columns)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match (ask.name, &self.labels_array[..]) {
            ("labels", [labels]) => Ok(labels.clone().into()),
            ("labels", _) => Err(bad_parameter!("A model of several columns has `labelsArray` instead of `labels`.")),
            ("labelsArray", all) => Ok(all.to_vec().into()),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!("handleInvalid={}", params.text("handleInvalid")?))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Label(Vec<String>);

impl Transform for Label {
    fn result(&self) -> DataType {
        DataType::String
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let label =
            |index: f64| self.0.get(index as i64 as usize).ok_or_else(|| bad_input!("No label has the index {index}."));
        let labels = columns[0].as_primitive::<Float64Type>().iter().map(|index| index.map(label).transpose());
        Ok(Arc::new(labels.collect::<Result<StringViewArray>>()?))
    }
}

fn label(data: &Data, params: &Params) -> Result<Data> {
    let (input, given) =
        (params.text("inputCol")?, params.optional::<Vec<String>>("labels")?.filter(|labels| !labels.is_empty()));
    let labels = given.or(data.attributes(&input)?.number().and_then(|known| known.labels.clone()));
    let labels =
        labels.ok_or_else(|| bad_parameter!("The metadata of `{input}` has no labels, so `labels` must be set."))?;
    data.with(params.text("outputCol")?, Label(labels).of([data.numbers(&input)?])?, Attributes::Unknown)
}
