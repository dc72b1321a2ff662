//! Isotonic regression: the engine sorts the rows, and the driver pools adjacent violators as they stream by.

use firesteel_ml::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["regression.IsotonicRegression", "regression.IsotonicRegressionModel"],
    r#"{"isotonic": true, "featureIndex": 0}"#,
    fit,
    Folder::load::<Isotonic>,
)];

record! {
    #[derive(Serialize, Deserialize)]
    pub(crate) struct Isotonic { boundaries: Vec<f64>, predictions: Vec<f64>, isotonic: bool }
}

/// Neighbouring values of the feature that share one prediction.
struct Pool {
    first: f64,
    last: f64,
    labels: f64,
    weight: f64,
}

fn feature(data: &Data, params: &Params) -> Result<Expr> {
    let (name, place) = (params.text("featuresCol")?, params.get::<i32>("featureIndex")?.saturating_add(1));
    match data.column(&name)? {
        (vector, field) if field.data_type.is_vector() => {
            Ok(Expr::call("element_at", [Expr::call("vector_to_array", [vector]), Expr::literal(place)]))
        }
        _ => data.numbers(&name),
    }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let vectors = Expr::call("array", [feature(data, params)?]).alias("features");
    let plain = data.select([
        vectors,
        data.numbers(&params.text("labelCol")?)?.alias("label"),
        params.weights(data)?.alias("weight"),
    ])?;
    let names = [("featuresCol", "features"), ("labelCol", "label"), ("weightCol", "weight")];
    let examples = Examples::of(
        &plain,
        &names.iter().fold(params.clone(), |all, it| all.with(it.0, &it.1.to_owned())),
        Labels::Numbers,
    )?;
    let (isotonic, mut pools) = (params.flag("isotonic")?, Vec::<Pool>::new());
    let sums = "SELECT vector_to_array(features)[0], sum(label * weight), sum(weight) FROM t
        WHERE weight > 0 GROUP BY 1 ORDER BY 1";
    examples.data.query(sums)?.each(|batch| {
        let column = |at| doubles(batch.column(at), "feature");
        for (at, labels, weight) in izip!(column(0)?, column(1)?, column(2)?) {
            let mut pool = Pool { first: *at, last: *at, labels: *labels, weight: *weight };
            let rise = |before: &Pool, after: &Pool| {
                (after.labels / after.weight - before.labels / before.weight) * if isotonic { 1.0 } else { -1.0 }
            };
            while let Some(before) = pools.pop_if(|before| rise(before, &pool) <= 0.0) {
                pool = Pool {
                    first: before.first,
                    labels: before.labels + pool.labels,
                    weight: before.weight + pool.weight,
                    ..pool
                };
            }
            pools.push(pool);
        }
        Ok(())
    })?;
    let ends = |pool: &Pool| [pool.first, pool.last].map(|at| (at, pool.labels / pool.weight)).into_iter().dedup();
    let (boundaries, predictions) = pools.iter().flat_map(ends).unzip();
    Ok(Fit::of(Isotonic { boundaries, predictions, isotonic }))
}

impl Isotonic {
    fn predict(&self, feature: f64) -> f64 {
        let (xs, ys) = (&self.boundaries, &self.predictions);
        match xs.partition_point(|boundary| *boundary <= feature || feature.is_nan()) {
            0 => ys[0],
            after if after == xs.len() => ys[after - 1],
            after => {
                ys[after - 1] + (ys[after] - ys[after - 1]) * (feature - xs[after - 1]) / (xs[after] - xs[after - 1])
            }
        }
    }
}

impl Transform for Isotonic {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        Ok(primitives(doubles(&columns[0], "feature")?.iter().map(|feature| self.predict(*feature)).collect(), None))
    }
}

impl Model for Isotonic {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        data.with(params.text("predictionCol")?, self.of([feature(data, params)?])?, Attribute::default().into())
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        Ok(match ask.name {
            "boundaries" => Vector::from(self.boundaries.clone()).into(),
            "predictions" => Vector::from(self.predictions.clone()).into(),
            "numFeatures" => 1.into(),
            "predict" => self.predict(ask.value(0)?).into(),
            _ => return Err(ask.unknown()),
        })
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok("numFeatures=1".into())
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
