//! ALS. The ratings stay in blocks, and the factors on the driver, which sends one side to the blocks of the other.

use firesteel_expr::XorShift;
use firesteel_ml::prelude::*;
use firesteel_ml::wide::LANES;

use crate::factors::{Factors, Predict, Recommend};
use crate::ratings::{Grouping, Ids, Listing, WholeIds};
use crate::solve::Solving;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["recommendation.ALS", "recommendation.ALSModel"],
    r#"{"rank": 10, "maxIter": 10, "regParam": 0.1, "numUserBlocks": 10, "numItemBlocks": 10, "implicitPrefs": false,
        "alpha": 1.0, "userCol": "user", "itemCol": "item", "ratingCol": "rating", "nonnegative": false,
        "coldStartStrategy": "nan"}"#,
    fit,
    |folder| {
        Ok(Arc::new(Alternating([Factors::load(folder, TABLES[0])?, Factors::load(folder, TABLES[1])?].map(Arc::new))))
    },
)
.with_model_defaults(
    r#"{"userCol": "user", "itemCol": "item", "predictionCol": "prediction",
        "coldStartStrategy": "nan", "blockSize": 4096}"#,
)];

/// These are for users and for items, as all pairs here are.
const COLUMNS: [&str; 2] = ["userCol", "itemCol"];
const COLUMNS_AND_RATING: [&str; 3] = ["user", "item", "rating"];
const TABLES: [&str; 2] = ["userFactors", "itemFactors"];

/// A partition is grouped in memory.
const PARTITION_RATINGS: usize = 1 << 21;
const PARTITIONS_PER_CORE: usize = 4;
const MOST_RANK: usize = 2048;
/// One side's factors are sent as one value.
const MOST_FACTOR_BYTES: usize = 2 << 30;

struct Alternating([Arc<Factors>; 2]);

/// Random directions, the very ones that Spark draws for the ids in each of its blocks. So one seed gives one model.
fn first_factors(ids: &Arc<Ids>, rank: usize, blocks: usize, seed: i64) -> Factors {
    let spread = |seed: i64| seed.wrapping_mul(0x9e37_75cd_9e37_75cd_u64 as i64);
    let (mut randoms, mut values) = (foldhash::HashMap::default(), Vec::with_capacity(ids.sorted.len() * rank));
    for block in ids.sorted.iter().map(|id| i64::from(*id).rem_euclid(blocks as i64)) {
        let random = randoms.entry(block).or_insert_with(|| XorShift::new(spread(spread(seed ^ block).swap_bytes())));
        let first = values.len();
        values.extend((0..rank).map(|_| random.next_gaussian() as f32));
        let inverse = values[first..].iter().map(|part| part * part).sum::<f32>().sqrt().recip();
        values[first..].iter_mut().for_each(|part| *part *= inverse);
    }
    Factors { ids: ids.clone(), rank, values }
}

fn solve(blocks: &Data, ids: &Arc<Ids>, other: &Factors, params: &Params) -> Result<Factors> {
    let (rank, mut fixed) =
        (other.rank, Vec::with_capacity(other.ids.sorted.len() * other.rank.next_multiple_of(LANES)));
    for factor in other.values.chunks(rank) {
        fixed.extend_from_slice(factor);
        fixed.resize(fixed.len().next_multiple_of(LANES), 0.0);
    }
    let gram = || {
        let mut gram = vec![0.0; rank * rank];
        other
            .values
            .chunks(256 * rank)
            .for_each(|rows| linalg::add_gram(&mut gram, &rows.iter().map(|it| f64::from(*it)).collect_vec(), rank));
        linalg::mirror(&mut gram, rank);
        gram
    };
    let (alpha, penalty) = (params.number("alpha")? as f32, params.number("regParam")?);
    let implicit = params.flag("implicitPrefs")?.then(|| (alpha, gram()));
    let solved = blocks.sum(Solving { rank, fixed, penalty, implicit, is_nonnegative: params.flag("nonnegative")? })?;
    let mut values = vec![0.0; ids.sorted.len() * rank];
    izip!(solved.owners, solved.factors.chunks(rank))
        .for_each(|(owner, factor)| values[owner as usize * rank..][..rank].copy_from_slice(factor));
    Ok(Factors { ids: ids.clone(), rank, values })
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    params.choice("coldStartStrategy", &["nan", "drop"])?;
    let [user, item] = COLUMNS.map(|name| WholeIds::column(data, &params.text(name)?));
    let rating = params.column("ratingCol")?.map_or(Ok(Expr::literal(1.0)), |name| data.numbers(&name))?;
    let ratings = data.select([user?, item?, rating.cast(DataType::Float)])?.renamed(&COLUMNS_AND_RATING)?.kept()?;
    let ((count, sides), rank) = (ratings.in_few_partitions()?.sum(Listing)?, params.count("rank")?);
    let ids = sides.map(|ids| Arc::new(Ids::new(ids.into_iter().sorted_unstable().collect())));
    if count == 0 {
        return Err(no_rows());
    } else if rank > MOST_RANK
        || ids.iter().any(|ids| 4 * ids.sorted.len() * rank.next_multiple_of(LANES) > MOST_FACTOR_BYTES)
    {
        return Err(bad_parameter!(
            "`rank` is {MOST_RANK} at most, and the factors of all users or items may take 2 GB."
        ));
    }
    let partitions = count
        .div_ceil(PARTITION_RATINGS)
        .max((PARTITIONS_PER_CORE * data.host.parallelism()).min(count.div_ceil(4096)));
    let lay_out = |side: usize| {
        ratings
            .dealt_by(Expr::column(COLUMNS_AND_RATING[side]), partitions)?
            .map(Grouping { side, ids: ids.clone() })?
            .kept()
    };
    let (blocks, mut seeds) = ([lay_out(0)?, lay_out(1)?], XorShift::new(params.get("seed")?));
    let mut users = first_factors(&ids[0], rank, params.count("numUserBlocks")?, seeds.next_long());
    let mut items = first_factors(&ids[1], rank, params.count("numItemBlocks")?, seeds.next_long());
    for _ in 0..params.count("maxIter")? {
        items = solve(&blocks[1], &ids[1], &users, params)?;
        users = solve(&blocks[0], &ids[0], &items, params)?;
    }
    Ok(Fit::of(Alternating([users, items].map(Arc::new))))
}

impl Alternating {
    /// For the owners of this side, or those of them that are in `subset`.
    fn recommend(&self, ask: &Ask, side: usize, subset: Option<&Data>) -> Result<Answer> {
        let (owners, others, name) = (self.0[side].clone(), self.0[1 - side].clone(), ask.params.text(COLUMNS[side])?);
        let mut known =
            Data::of_columns(ask.host, vec![i32::field("id")], vec![primitives(owners.ids.sorted.clone(), None)])?;
        if let Some(subset) = subset {
            let wanted = subset.select([subset.numbers(&name)?.alias("id")])?;
            known = known.query_with("SELECT id FROM t WHERE id IN (SELECT id FROM wanted)", &[("wanted", &wanted)])?;
        }
        let partitions =
            (PARTITIONS_PER_CORE * ask.host.parallelism()).min(owners.ids.sorted.len().div_ceil(256)).max(1);
        let count = ask.value::<usize>(usize::from(subset.is_some()))?;
        let best =
            Recommend { owners, others, count, name: ask.params.text(COLUMNS[1 - side])? }.of([Expr::column("id")])?;
        Ok(known.dealt(partitions)?.select([Expr::column("id").alias(name), best.alias("recommendations")])?.into())
    }
}

impl Model for Alternating {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let ([user, item], name) =
            (COLUMNS.map(|name| WholeIds::column(data, &params.text(name)?)), params.text("predictionCol")?);
        let predicted = data.with(name.clone(), Predict(self.0.clone()).of([user?, item?])?, Attributes::Unknown)?;
        match params.choice("coldStartStrategy", &["nan", "drop"])? {
            "drop" => predicted.filter(Expr::call("not", [Expr::call("isnan", [Expr::column(name)])])),
            _ => Ok(predicted),
        }
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "rank" => Ok(self.0[0].rank.into()),
            "userFactors" => self.0[0].to_data(ask.host).map(Answer::Data),
            "itemFactors" => self.0[1].to_data(ask.host).map(Answer::Data),
            "recommendForAllUsers" => self.recommend(ask, 0, None),
            "recommendForAllItems" => self.recommend(ask, 1, None),
            "recommendForUserSubset" => self.recommend(ask, 0, Some(ask.data(0)?)),
            "recommendForItemSubset" => self.recommend(ask, 1, Some(ask.data(0)?)),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("rank={}", self.0[0].rank))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.note("rank", self.0[0].rank);
        TABLES
            .iter()
            .zip(&self.0)
            .try_for_each(|(name, factors)| folder.write_table(name, &factors.to_data(&folder.host)?))
    }
}
