//! Gradient boosting. Each row's margin and next target are a dataset beside the blocks, made from the one before.

use firesteel_ml::prelude::*;

use crate::bins::{Bin, Block, Shape};
use crate::grow::Grower;
use crate::histogram::{Drawn, Route};
use crate::predict::Votes;
use crate::tree::Tree;

/// After so many trees the margins are computed from the blocks alone, which bounds the depth of their lineage.
const LONGEST_CHAIN: usize = 64;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Loss {
    Logistic,
    Squared,
    Absolute,
}

impl Loss {
    pub fn of(params: &Params, classifies: bool) -> Result<Self> {
        let losses = [("logistic", Self::Logistic), ("squared", Self::Squared), ("absolute", Self::Absolute)];
        params.choose("lossType", if classifies { &losses[..1] } else { &losses[1..] })
    }

    fn first_target(self, label: f64) -> f64 {
        if self == Self::Logistic { 2.0 * label - 1.0 } else { label }
    }

    /// The negative of the loss's derivative.
    fn target(self, label: f64, margin: f64) -> f64 {
        let label = self.first_target(label);
        match self {
            Self::Logistic => 4.0 * label / (1.0 + (2.0 * label * margin).exp()),
            Self::Squared => 2.0 * (label - margin),
            Self::Absolute => (label - margin + 0.0).signum(),
        }
    }

    fn at(self, label: f64, margin: f64) -> f64 {
        let label = self.first_target(label);
        match self {
            Self::Logistic => 2.0 * ((-2.0 * label * margin).max(0.0) + (-2.0 * margin.abs()).exp().ln_1p()),
            Self::Squared => (label - margin).powi(2),
            Self::Absolute => (label - margin).abs(),
        }
    }
}

/// Adds these trees to the margins. With none, it gives the first tree's targets.
#[derive(Serialize, Deserialize)]
pub(crate) struct Advance {
    shape: Shape,
    loss: Loss,
    trees: Vec<Route<f64>>,
}

impl Advance {
    fn advance<B: Bin>(&self, block: Block<B>) -> Result<RecordBatch> {
        let mut margins = block.margins.map_or_else(|| vec![0.0; block.labels.len()], |known| known.into_owned());
        let mut room = vec![Drawn::default(); margins.len()];
        for tree in &self.trees {
            let mut rows = (0..margins.len() as u32).map(Drawn).collect_vec();
            let mut arrive = |value: &f64, rows: &[Drawn]| rows.iter().for_each(|drawn| margins[drawn.row()] += value);
            tree.follow((&block.bins, self.shape.columns), &mut rows, &mut room, &mut arrive);
        }
        let target = |(label, margin): (&f64, &f64)| {
            if self.trees.is_empty() { self.loss.first_target(*label) } else { self.loss.target(*label, *margin) }
        };
        let targets = raw::cell(block.labels.iter().zip(&margins).map(target).collect())?;
        row_of_cells(vec![raw::cell(margins)?, targets])
    }
}

impl Step for Advance {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Binary; 2]
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let Some(batch) = batch else { return Ok(Vec::new()) };
        let advance = |row| {
            if self.shape.is_wide() {
                self.advance(Block::<u16>::of(batch, row))
            } else {
                self.advance(Block::<u8>::of(batch, row))
            }
        };
        (0..batch.num_rows()).map(advance).collect()
    }
}

/// The weighted loss of the margins so far.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checking(Loss);

impl Pass for Checking {
    type Sum = f64;

    fn start(&self, _: usize) -> f64 {
        0.0
    }

    fn add(&self, sum: &mut f64, batch: &RecordBatch) -> Result<()> {
        for Block { labels, margins, weights, .. } in (0..batch.num_rows()).map(|row| Block::<u8>::of(batch, row)) {
            let rows = izip!(
                labels.iter(),
                margins.as_deref().unwrap_or_default(),
                weights.iter().chain(std::iter::repeat(&1.0))
            );
            *sum += rows.map(|(label, margin, weight)| weight * self.0.at(*label, *margin)).sum::<f64>();
        }
        Ok(())
    }

    fn merge(&self, sum: &mut f64, more: f64) -> Result<()> {
        *sum += more;
        Ok(())
    }
}

/// The weighted loss after each tree.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staging(pub Loss, pub Votes);

impl Pass for Staging {
    type Sum = Vec<f64>;

    fn start(&self, _: usize) -> Vec<f64> {
        vec![0.0; self.1.trees.len()]
    }

    fn add(&self, sums: &mut Vec<f64>, batch: &RecordBatch) -> Result<()> {
        let (Batch { labels, weights, .. }, votes) = (Batch::of(batch)?, self.1.apply(&batch.columns()[..1])?);
        for (votes, label, weight) in izip!(Vectors::of(&votes)?.rows(), labels, weights) {
            let mut margin = 0.0;
            for (sum, vote) in sums.iter_mut().zip(votes.values) {
                margin += vote;
                *sum += weight * self.0.at(*label, margin);
            }
        }
        Ok(())
    }

    fn merge(&self, sums: &mut Vec<f64>, more: Vec<f64>) -> Result<()> {
        add_scaled(sums, 1.0, &more);
        Ok(())
    }
}

/// Blocks, with the margins that the trees so far give them.
struct Boosted {
    blocks: Data,
    /// The newest last. One is freed once the next has been computed.
    margins: Vec<Data>,
}

impl Boosted {
    fn current(&self) -> Result<Data> {
        let (host, blocks) = (&self.blocks.host, &self.blocks);
        self.margins
            .last()
            .map_or(Ok(blocks.clone()), |margins| Data::new(host, &*host.beside(&blocks.plan, &margins.plan)?))
    }

    fn advance(&mut self, shape: Shape, loss: Loss, trees: &[Route<f64>]) -> Result<Data> {
        let (from, trees) = match trees.len().is_multiple_of(LONGEST_CHAIN) || self.margins.is_empty() {
            true => (self.blocks.clone(), trees),
            false => (self.current()?, &trees[trees.len() - 1..]),
        };
        let spent = self.margins.len().saturating_sub(1);
        self.margins.drain(..spent).try_for_each(|margins| margins.host.release(&margins.plan))?;
        self.margins.push(from.map(Advance { shape, loss, trees: trees.to_vec() })?.kept()?);
        self.current()
    }
}

/// The trees with their weights. With rows that are held out, it stops once a tree does too little for them.
pub(crate) fn boost(
    grower: &Grower,
    examples: &Examples,
    held_out: Option<&Examples>,
    loss: Loss,
    params: &Params,
) -> Result<Vec<(Tree, f64)>> {
    let (step, shape) = (params.number("stepSize")?, grower.binning.shape());
    if step > 1.0 || params.count("maxIter")? == 0 {
        return Err(bad_parameter!("Boosting needs a `stepSize` of 1 at most, and a `maxIter` of 1 at least."));
    }
    let start = |examples: &Examples| {
        let binning = crate::bins::Binning { is_weighted: examples.survey.is_weighted, ..grower.binning.clone() };
        binning.blocks(examples).map(|blocks| Boosted { blocks, margins: Vec::new() })
    };
    let (mut training, mut checking) = (start(examples)?, held_out.map(start).transpose()?);
    let (mut trees, mut routes, mut best) = (Vec::new(), Vec::new(), (f64::INFINITY, usize::MAX));
    for number in 0..params.count("maxIter")? {
        let sapling = grower.grow(&training.advance(shape, loss, &routes)?, number..number + 1)?.swap_remove(0);
        let weight = if number == 0 { 1.0 } else { step };
        routes.push(sapling.route(0, &|leaf| Some(weight * sapling.nodes[leaf].prediction)));
        trees.push((Tree::arranged(&sapling.nodes, true), weight));
        if let Some((checking, held_out)) = checking.as_mut().zip(held_out) {
            let error = checking.advance(shape, loss, &routes)?.sum(Checking(loss))? / held_out.weight();
            if best.0 - error < params.number("validationTol")? * error.max(0.01) {
                break;
            }
            best = if error < best.0 { (error, trees.len()) } else { best };
        }
    }
    trees.truncate(best.1);
    Ok(trees)
}
