//! K-means, by Lloyd's rounds.

use firesteel_ml::prelude::*;

use crate::centres::{Assigning, Centres, Finder, is_cosine};
use crate::seeding::first_centres;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["clustering.KMeans", "clustering.KMeansModel"],
    r#"{"k": 2, "initMode": "k-means||", "initSteps": 2, "tol": 1e-4, "maxIter": 20, "distanceMeasure": "euclidean"}"#,
    fit,
    load,
)];

struct Means(Finder);

record! {
    struct Saved { cluster_idx: usize, cluster_center: Vector }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (k, tolerance, is_cosine) = (crate::cluster_count(params)?, params.number("tol")?, is_cosine(params)?);
    let steps = params.choose("initMode", &[("k-means||", params.count("initSteps")?), ("random", 0)])?;
    let examples = Examples::of(data, params, Labels::None)?;
    let mut centres = first_centres(&examples, k, steps, is_cosine, params.get("seed")?)?;
    let data = if centres.points.values.len() > 1 << 14 { examples.data.in_few_partitions()? } else { examples.data };
    let (mut rounds, mut cost, mut has_settled) = (0, 0.0, false);
    while rounds < params.count("maxIter")? && !has_settled {
        let (clusters, old) = (data.sum(Assigning(Finder { centres: centres.clone(), tree: None }))?, &centres.points);
        let means = (0..old.rows).flat_map(|centre| clusters.mean(centre).unwrap_or_else(|| old.row(centre).into()));
        let moved = Centres::new(Matrix::by_rows(old.rows, old.columns, means.collect()), is_cosine);
        let limit = if is_cosine { tolerance } else { tolerance * tolerance };
        has_settled = old.each_row().enumerate().all(|(centre, old)| moved.cost(Row::dense(old), centre) <= limit);
        (centres, cost, rounds) = (moved, clusters.cost(), rounds + 1);
    }
    Ok(Fit::of(Means(Finder { centres, tree: None })).noting("numIter", rounds).noting("trainingCost", cost))
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    let saved =
        folder.records::<Saved>("data")?.into_iter().sorted_by_key(|it| it.cluster_idx).map(|it| it.cluster_center);
    let points =
        matrix_of(saved.collect()).ok_or_else(|| folder.damaged("its centres are missing, or differ in size"))?;
    Ok(Arc::new(Means(Finder { centres: Centres::new(points, is_cosine(&folder.params)?), tree: None })))
}

pub(crate) fn matrix_of(rows: Vec<Vector>) -> Option<Matrix> {
    let columns = rows.iter().map(|row| row.len()).all_equal_value().ok().filter(|columns| *columns > 0)?;
    Some(Matrix::by_rows(rows.len(), columns, rows.into_iter().flat_map(|row| row.values).collect()))
}

impl Model for Means {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        self.0.predict(data, params, self.0.centres.points.rows)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "clusterCenterMatrix" => Ok(self.0.centres.points.clone().into()),
            "numFeatures" => Ok(self.0.centres.points.columns.into()),
            "predict" => predict_one(&self.0, ask),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        let Matrix { rows, columns, .. } = self.0.centres.points;
        Ok(format!("k={rows}, distanceMeasure={}, numFeatures={columns}", params.text("distanceMeasure")?))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        let saved =
            |(cluster_idx, point): (usize, &[f64])| Saved { cluster_idx, cluster_center: point.to_vec().into() };
        folder.write_records("data", &self.0.centres.points.each_row().enumerate().map(saved).collect_vec())
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        crate::summarize_clusters(ask, predictions)
    }
}
