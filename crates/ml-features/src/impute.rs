//! The imputer, which fills in missing numbers with their column's mean, median or mode.

use firesteel_ml::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["feature.Imputer", "feature.ImputerModel"],
    r#"{"strategy": "mean", "missingValue": "NaN"}"#,
    fit,
    load,
)];

/// By column.
struct Surrogates(Vec<(String, f64)>);

/// Null where it is missing.
fn present(data: &Data, params: &Params, name: &str) -> Result<Expr> {
    Ok(Expr::call("nullif", [data.numbers(name)?, Expr::literal(params.number("missingValue")?)]))
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (strategy, names) = (
        params.choice("strategy", &["mean", "median", "mode"])?,
        params.pairs()?.into_iter().map(|pair| pair.0).collect_vec(),
    );
    let accuracy = (1.0 / params.number("relativeError")?).ceil() as i32;
    let statistic = |name: &String| {
        let values = Expr::call("nullif", [present(data, params, name)?, Expr::literal(f64::NAN)]);
        Ok(match strategy {
            "mean" => Expr::call("avg", [values]),
            "median" => Expr::call("approx_percentile", [values, Expr::literal(0.5), Expr::literal(accuracy)]),
            _ => Expr::call("mode", [values, Expr::literal(true)]),
        })
    };
    let found: Vec<Option<f64>> = data.select(names.iter().map(statistic).collect::<Result<Vec<_>>>()?)?.only()?;
    let surrogate = |(name, found): (String, Option<f64>)| {
        Ok((name.clone(), found.ok_or_else(|| bad_input!("All values of `{name}` are missing."))?))
    };
    Ok(Fit::of(Surrogates(names.into_iter().zip(found).map(surrogate).collect::<Result<_>>()?)))
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    let table = folder.table("data", None)?;
    Ok(Arc::new(Surrogates(
        table.fields.iter().map(|field| field.name.to_string()).zip(table.only::<Vec<f64>>()?).collect(),
    )))
}

impl Surrogates {
    fn table(&self, host: &Arc<dyn Host>) -> Result<Data> {
        let (fields, values) = self.0.iter().map(|(name, value)| (f64::field(name), value.to_value())).unzip();
        Data::of_values(host, fields, &[Value::Struct(values)])
    }
}

impl Model for Surrogates {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let column = |(input, output): (String, String)| {
            let found = self
                .0
                .iter()
                .find(|(name, _)| *name == input)
                .ok_or_else(|| bad_parameter!("The imputer was not fitted on `{input}`."))?;
            // The other values stay as they are, since not every one of them survives being a double.
            let (column, field) = data.column(&input)?;
            let filling =
                (Expr::call("isnull", [present(data, params, &input)?]), Expr::literal(found.1).cast(field.data_type));
            Ok((output, Expr::Case { branches: vec![filling], otherwise: Some(Box::new(column)) }, Attributes::Unknown))
        };
        data.replacing(params.pairs()?.into_iter().map(column).collect::<Result<_>>()?)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        if ask.name == "surrogateDF" { self.table(ask.host).map(Answer::Data) } else { Err(ask.unknown()) }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!(
            "strategy={}, missingValue={}",
            params.text("strategy")?,
            crate::digits(params.number("missingValue")?)
        ))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_table("data", &self.table(&folder.host)?)
    }
}
