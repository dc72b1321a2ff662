//! Grows trees together, level by level, with one pass for as many nodes as their histograms have room for.

use std::collections::{BTreeMap, VecDeque};

use firesteel_ml::prelude::*;

use crate::bins::Binning;
use crate::histogram::{Bagging, BinTest, Counting, Route, Sums, Wanted};
use crate::split::{Criteria, Split};
use crate::tree::{Fork, Node, Test};

/// The most that one task may give.
const MOST_HISTOGRAM_BYTES: usize = 1 << 30;

pub(crate) struct Grower {
    pub binning: Binning,
    criteria: Criteria,
    bagging: Bagging,
    features: usize,
    features_per_node: usize,
    depth: usize,
    /// In numbers, for one pass.
    room: usize,
    seed: u64,
}

/// A tree's nodes in the order in which they were made, and for each fork its column and its test of bins.
#[derive(Default)]
pub(crate) struct Sapling {
    pub nodes: Vec<Node>,
    tests: BTreeMap<usize, (usize, BinTest)>,
}

/// A node that may split, or whose sibling may.
struct Open {
    tree: usize,
    node: usize,
    depth: usize,
    columns: Option<Vec<usize>>,
    /// Its sibling and their parent's histogram, from which its own is taken to give the sibling's.
    sibling: Option<(usize, Vec<f64>)>,
}

impl Sapling {
    /// To the nodes for which `end` gives something.
    pub fn route<T>(&self, node: usize, end: &impl Fn(usize) -> Option<T>) -> Route<T> {
        let Some((fork, (column, test))) =
            self.nodes.get(node).and_then(|it| it.fork.as_ref()).zip(self.tests.get(&node))
        else {
            return end(node).map_or(Route::Nowhere, Route::End);
        };
        match fork.children.map(|child| self.route(child, end)) {
            [Route::Nowhere, Route::Nowhere] => Route::Nowhere,
            children => Route::Fork(*column, test.clone(), Box::new(children)),
        }
    }
}

fn features_per_node(params: &Params, features: usize, usual: &str) -> Result<usize> {
    let (strategy, all) =
        (params.optional::<String>("featureSubsetStrategy")?.unwrap_or("all".into()).to_lowercase(), features as f64);
    let count = match if strategy == "auto" { usual } else { &strategy } {
        "all" => all,
        "sqrt" => all.sqrt(),
        "log2" => all.log2(),
        "onethird" => all / 3.0,
        text if let Ok(count @ 1..) = text.parse::<u32>() => count.into(),
        text if let Some(share) = text.parse::<f64>().ok().filter(|share| *share > 0.0 && *share <= 1.0) => all * share,
        _ => {
            return Err(bad_parameter!(
                "`featureSubsetStrategy` is auto, all, sqrt, log2, onethird, a count or a share, not `{strategy}`."
            ));
        }
    };
    Ok((count.ceil() as usize).clamp(1, features))
}

impl Grower {
    /// With `classes`, the trees predict one of so many.
    pub fn new(examples: &Examples, known: &Attributes, params: &Params, classes: Option<usize>) -> Result<Self> {
        let (binning, share) = (Binning::new(examples, known, params)?, params.number("minWeightFractionPerNode")?);
        if !(0.0..0.5).contains(&share) {
            return Err(bad_parameter!("`minWeightFractionPerNode` must be from 0 to below 0.5, not {share}."));
        }
        let impurities: &[_] =
            if classes.is_some() { &[("gini", false), ("entropy", true)] } else { &[("variance", false)] };
        let criteria = Criteria {
            sums: classes.map_or(Sums::Moments, |classes| Sums::Classes { classes, is_weighted: binning.is_weighted }),
            is_entropy: params.choose("impurity", impurities)?,
            least_rows: params.number("minInstancesPerNode")?,
            least_weight: share * examples.weight(),
            least_gain: params.number("minInfoGain")?,
            few_categories: (binning.limit / 2 + 1).ilog2() as usize + 1,
        };
        let is_forest = params.optional::<usize>("numTrees")?.is_some_and(|trees| trees > 1);
        let usual = if is_forest { classes.map_or("onethird", |_| "sqrt") } else { "all" };
        let grower = Self {
            binning,
            criteria,
            bagging: Bagging::new(
                params.optional("subsamplingRate")?.unwrap_or(1.0),
                params.optional("bootstrap")? == Some(true),
            ),
            features: examples.size(),
            features_per_node: features_per_node(params, examples.size(), usual)?,
            depth: params.count("maxDepth")?,
            room: (params.count("maxMemoryInMB")? << 20).min(MOST_HISTOGRAM_BYTES) / 8,
            seed: params.get::<i64>("seed")? as u64,
        };
        if 8 * grower.column_length() * grower.features_per_node.min(grower.binning.columns.len())
            > MOST_HISTOGRAM_BYTES
        {
            return Err(bad_input!("One node's histogram takes over 1 GB. Use fewer features, classes or bins."));
        }
        Ok(grower)
    }

    fn column_length(&self) -> usize {
        self.binning.bins() * self.criteria.sums.len()
    }

    /// Floyd's sample of the features, less those that tell nothing.
    fn choose_columns(&self, seed: u64) -> Option<Vec<usize>> {
        let mut chosen = std::collections::BTreeSet::new();
        for last in Some(self.features - self.features_per_node..self.features).filter(|range| range.start > 0)? {
            let feature = (scramble(seed, last as u64) % (last as u64 + 1)) as usize;
            chosen.insert(if chosen.contains(&feature) { last } else { feature });
        }
        Some(
            chosen
                .iter()
                .filter_map(|feature| self.binning.columns.binary_search_by_key(feature, |it| it.feature).ok())
                .collect(),
        )
    }

    /// The trees with these numbers, which decide their samples.
    pub fn grow(&self, blocks: &Data, numbers: std::ops::Range<usize>) -> Result<Vec<Sapling>> {
        let seeds = numbers.map(|number| scramble(self.seed, number as u64)).collect_vec();
        let root = |(tree, seed): (usize, &u64)| Open {
            tree,
            node: 0,
            depth: 0,
            columns: self.choose_columns(*seed),
            sibling: None,
        };
        let mut growth = Growth {
            grower: self,
            saplings: Vec::new(),
            queue: seeds.iter().enumerate().map(root).collect(),
            held: 0,
            seeds,
        };
        growth.saplings.resize_with(growth.seeds.len(), Sapling::default);
        while !growth.queue.is_empty() {
            growth.pass(blocks)?;
        }
        Ok(growth.saplings)
    }
}

struct Growth<'a> {
    grower: &'a Grower,
    seeds: Vec<u64>,
    saplings: Vec<Sapling>,
    queue: VecDeque<Open>,
    /// The numbers in the parents' histograms that the queue holds.
    held: usize,
}

impl Growth<'_> {
    fn pass(&mut self, blocks: &Data) -> Result<()> {
        let (Grower { binning, criteria, bagging, room, .. }, each) = (self.grower, self.grower.column_length());
        let (mut group, mut wanted, mut length) = (Vec::new(), BTreeMap::new(), 0);
        let length_of =
            |open: &Open| each * open.columns.as_ref().map_or(binning.columns.len(), |columns| columns.len().max(1));
        while let Some(open) = self.queue.pop_front_if(|open| length == 0 || length + length_of(open) <= *room) {
            // A root's sums come from its histogram, so it counts some column even if it may split on none.
            let columns = open.columns.clone().map(|columns| if columns.is_empty() { vec![0] } else { columns });
            wanted.insert((open.tree, open.node), Wanted { offset: length, columns });
            length += length_of(&open);
            group.push(open);
        }
        let route =
            |tree: usize| (self.seeds[tree], self.saplings[tree].route(0, &|node| wanted.get(&(tree, node)).cloned()));
        let trees = wanted.keys().map(|(tree, _)| *tree).dedup().map(route).collect();
        let all = blocks
            .sum(Counting { shape: binning.shape(), sums: criteria.sums, bagging: bagging.clone(), trees, length })?
            .0;
        for mut open in group {
            let histogram = &all[wanted[&(open.tree, open.node)].offset..][..length_of(&open)];
            self.split(&open, histogram);
            if let Some((node, mut rest)) = open.sibling.take() {
                self.held -= rest.len();
                add_scaled(&mut rest, -1.0, histogram);
                rest.chunks_mut(criteria.sums.len())
                    .filter(|bin| criteria.rows(bin) == 0.0)
                    .for_each(|bin| bin.fill(0.0));
                self.split(&Open { node, ..open }, &rest);
            }
        }
        Ok(())
    }

    fn split(&mut self, open: &Open, histogram: &[f64]) {
        let (Grower { binning, criteria, depth, .. }, each) = (self.grower, self.grower.column_length());
        let (sapling, mut all) = (&mut self.saplings[open.tree], vec![0.0; criteria.sums.len()]);
        histogram[..each].chunks(criteria.sums.len()).for_each(|bin| add_scaled(&mut all, 1.0, bin));
        sapling.nodes.extend((open.depth == 0).then(|| criteria.leaf(&all)));
        let may_split =
            |sums: &[f64], level: usize| level < *depth && criteria.impurity(sums) > criteria.noise(sums).max(0.0);
        let (columns, mut best, mut chosen) =
            (open.columns.clone().unwrap_or_else(|| (0..binning.columns.len()).collect()), None, 0);
        for (column, part) in columns.into_iter().zip(histogram.chunks(each)).filter(|_| may_split(&all, open.depth)) {
            if criteria.improve(&mut best, &binning.columns[column], part, &all) {
                chosen = column;
            }
        }
        let (Some(Split { gain, test: of_bins, left }), column) = (best, &binning.columns[chosen]) else { return };
        let test = match (&of_bins, &column.thresholds) {
            (BinTest::AtMost(last), thresholds) => Test::AtMost(thresholds.as_ref().map_or(0.0, |all| all[*last])),
            (BinTest::Among(left), _) => {
                Test::Among(left.iter().positions(|it| *it).map(|it| it as f64).collect(), column.bins)
            }
        };
        let (sides, children) = (
            [left.clone(), izip!(&all, left).map(|(all, left)| all - left).collect()],
            [0, 1].map(|side| sapling.nodes.len() + side),
        );
        sapling.nodes.extend(sides.iter().map(|side| criteria.leaf(side)));
        sapling.nodes[open.node].fork = Some(Fork { feature: column.feature, test, gain, children });
        sapling.tests.insert(open.node, (chosen, of_bins));
        let (tree, depth) = (open.tree, open.depth + 1);
        let (splits, smaller) = (
            sides.each_ref().map(|side| may_split(side, depth)),
            usize::from(criteria.rows(&sides[1]) < criteria.rows(&sides[0])),
        );
        if splits[1 - smaller] && open.columns.is_none() && self.held + histogram.len() <= self.grower.room {
            self.held += histogram.len();
            let sibling = Some((children[1 - smaller], histogram.to_vec()));
            return self.queue.push_back(Open { tree, node: children[smaller], depth, columns: None, sibling });
        }
        for (node, _) in children.into_iter().zip(splits).filter(|(_, splits)| *splits) {
            let columns = self.grower.choose_columns(scramble(self.seeds[tree], node as u64));
            self.queue.push_back(Open { tree, node, depth, columns, sibling: None });
        }
    }
}
