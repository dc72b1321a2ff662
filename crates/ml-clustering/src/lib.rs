//! K-means, bisecting k-means, Gaussian mixtures and topics.
//!
//! But for bisecting k-means, where they start is not where Spark would start from the same seed.

mod bisecting;
mod centres;
mod means;
mod mixture;
mod seeding;
mod topics;

use firesteel_ml::prelude::*;

pub const FAMILY: Family = Family {
    operators: &[bisecting::OPERATORS, means::OPERATORS, mixture::OPERATORS, topics::OPERATORS],
    kinds: &[
        Kind::pass::<centres::Assigning>(),
        Kind::pass::<seeding::Drawing>(),
        Kind::pass::<mixture::Expecting>(),
        Kind::pass::<topics::Reading>(),
        Kind::transform::<topics::Inference>(),
        Kind::transform::<centres::Finder>(),
        Kind::transform::<mixture::Chances>(),
    ],
};

/// `k`, which must be 2 or more.
fn cluster_count(params: &Params) -> Result<usize> {
    Some(params.count("k")?).filter(|k| *k > 1).ok_or_else(|| bad_parameter!("`k` must be 2 or more."))
}

/// What the summaries of all clusterings have.
fn summarize_clusters(ask: &Ask, predictions: &Data) -> Result<Answer> {
    let column = |name| predictions.select([predictions.column(&ask.params.text(name)?)?.0]);
    Ok(match ask.name {
        "k" => ask.params.count("k")?.into(),
        "cluster" => column("predictionCol")?.into(),
        "probability" => column("probabilityCol")?.into(),
        "clusterSizes" => {
            let counts =
                column("predictionCol")?.renamed(&["cluster"])?.query("SELECT cluster, count(*) FROM t GROUP BY 1")?;
            let mut sizes = vec![0; ask.params.count("k")?];
            counts.collect::<(usize, i64)>()?.into_iter().for_each(|(cluster, count)| sizes[cluster] = count);
            sizes.into()
        }
        _ => return Err(ask.unknown()),
    })
}
