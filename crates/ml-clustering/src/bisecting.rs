//! Bisecting k-means: each level splits the largest clusters in two. A row finds its cluster by walking the tree.

use firesteel_ml::prelude::*;
use serde_json::{Value as Json, json};

use crate::centres::{Assigning, Centres, Clusters, Finder, is_cosine};
use crate::means::matrix_of;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["clustering.BisectingKMeans", "clustering.BisectingKMeansModel"],
    r#"{"k": 4, "maxIter": 20, "minDivisibleClusterSize": 1.0, "distanceMeasure": "euclidean"}"#,
    fit,
    load,
)];

const MOST_LEVELS: usize = 63;

#[derive(Clone, Default)]
struct Node {
    centre: Vec<f64>,
    rows: f64,
    cost: f64,
    children: Vec<usize>,
}

/// A node comes before its children.
struct Hierarchy {
    nodes: Vec<Node>,
    is_cosine: bool,
}

record! {
    struct Saved { index: i32, size: i64, center: Old<Vector>, norm: f64, cost: f64, height: f64, children: Vec<i32> }
}

impl Hierarchy {
    /// Depth first, from the left.
    fn leaves(&self) -> Vec<usize> {
        let (mut leaves, mut waiting) = (Vec::new(), vec![0]);
        while let Some(node) = waiting.pop() {
            leaves.extend(self.nodes[node].children.is_empty().then_some(node));
            waiting.extend(self.nodes[node].children.iter().rev());
        }
        leaves
    }

    fn centres(&self, nodes: &[usize]) -> Centres {
        let values = nodes.iter().flat_map(|node| self.nodes[*node].centre.clone()).collect();
        Centres::new(Matrix::by_rows(nodes.len(), self.nodes[0].centre.len(), values), self.is_cosine)
    }

    fn finder(&self) -> Finder {
        let mut tree = self.nodes.iter().map(|node| (node.children.clone(), 0)).collect_vec();
        self.leaves().into_iter().enumerate().for_each(|(number, leaf)| tree[leaf].1 = number);
        Finder { centres: self.centres(&(0..self.nodes.len()).collect_vec()), tree: Some(tree) }
    }

    /// Moves the nodes from `first` on to the means of their rows, and tells whether any moved.
    fn recentre(&mut self, clusters: &Clusters, first: usize) -> bool {
        let mut has_moved = false;
        for (place, node) in self.nodes.iter_mut().enumerate().skip(first) {
            let (totals, mut mean) =
                (clusters.totals(place), clusters.mean(place).unwrap_or_else(|| node.centre.clone()));
            let length = dot(&mean, &mean).sqrt();
            let cost = if self.is_cosine {
                totals.weight * (1.0 - length)
            } else {
                totals.cost - totals.weight * squared_distance(&mean, &node.centre)
            };
            mean.iter_mut().filter(|_| self.is_cosine && length > 0.0).for_each(|part| *part /= length);
            has_moved |= mean != node.centre;
            (node.centre, node.rows, node.cost) = (mean, totals.rows, cost.max(0.0));
        }
        has_moved
    }

    fn cost(&self) -> f64 {
        self.leaves().into_iter().map(|leaf| self.nodes[leaf].cost).sum()
    }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (k, examples, rounds) =
        (crate::cluster_count(params)?, Examples::of(data, params, Labels::None)?, params.count("maxIter")?);
    let (least, mut random) = (params.number("minDivisibleClusterSize")?, JavaRandom::new(params.get("seed")?));
    let least = if least >= 1.0 { least } else { least * examples.survey.rows as f64 };
    let root = Node { centre: examples.survey.features.mean(), ..Node::default() };
    let (mut tree, mut first) = (Hierarchy { nodes: vec![root], is_cosine: is_cosine(params)? }, 0);
    tree.recentre(&examples.data.sum(Assigning(tree.finder()))?, 0);
    for _ in 0..MOST_LEVELS {
        let is_divisible = |node: &Node| node.rows >= least && node.cost > f64::EPSILON * node.rows;
        let divisible = (first..tree.nodes.len()).filter(|node| is_divisible(&tree.nodes[*node]));
        let largest = divisible.sorted_by(|a, b| tree.nodes[*b].rows.total_cmp(&tree.nodes[*a].rows));
        let chosen = largest.take(k - tree.leaves().len()).sorted().collect_vec();
        if chosen.is_empty() {
            break;
        }
        first = tree.nodes.len();
        for parent in &chosen {
            let centre = tree.nodes[*parent].centre.clone();
            let (reach, noise) = (
                1e-4 * dot(&centre, &centre).sqrt().max(1e-4),
                centre.iter().map(|_| random.next_double()).collect_vec(),
            );
            tree.nodes[*parent].children = vec![tree.nodes.len(), tree.nodes.len() + 1];
            let child = |side: f64| Node {
                centre: izip!(&centre, &noise).map(|(it, noise)| it + side * reach * noise).collect(),
                ..Node::default()
            };
            tree.nodes.extend([child(-1.0), child(1.0)]);
        }
        for _ in 0..rounds.max(1) {
            if !tree.recentre(&examples.data.sum(Assigning(tree.finder()))?, first) {
                break;
            }
        }
        for parent in chosen {
            tree.nodes[parent].children =
                tree.nodes[parent].children.iter().copied().filter(|child| tree.nodes[*child].rows > 0.0).collect();
        }
    }
    let cost = tree.cost();
    Ok(Fit::of(tree).noting("numIter", rounds).noting("trainingCost", cost))
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    let head: Json = serde_json::from_str(&folder.line("data/metadata")?).unwrap_or_default();
    let mut saved: foldhash::HashMap<i32, Saved> =
        folder.records::<Saved>("data/data")?.into_iter().map(|it| (it.index, it)).collect();
    let (mut order, mut nodes) = (vec![head["rootId"].as_i64().unwrap_or(-1) as i32], Vec::new());
    while let Some(index) = order.get(nodes.len()) {
        let node = saved.remove(index).ok_or_else(|| folder.damaged("its nodes make no tree"))?;
        let children = (order.len()..order.len() + node.children.len()).collect();
        order.extend(node.children);
        nodes.push(Node { centre: node.center.0.values, rows: node.size as f64, cost: node.cost, children });
    }
    matrix_of(nodes.iter().map(|node| node.centre.clone().into()).collect())
        .ok_or_else(|| folder.damaged("its centres differ in size"))?;
    Ok(Arc::new(Hierarchy { nodes, is_cosine: is_cosine(&folder.params)? }))
}

impl Model for Hierarchy {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        self.finder().predict(data, params, self.leaves().len())
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "clusterCenterMatrix" => Ok(self.centres(&self.leaves()).points.into()),
            "numFeatures" => Ok(self.nodes[0].centre.len().into()),
            "predict" => predict_one(&self.finder(), ask),
            "computeCost" => {
                let examples = Examples::of(ask.data(0)?, &ask.params.with("weightCol", &String::new()), Labels::None)?;
                expect_size(examples.size(), self.nodes[0].centre.len())?;
                Ok(examples.data.sum(Assigning(self.finder()))?.cost().into())
            }
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        let (k, size) = (self.leaves().len(), self.nodes[0].centre.len());
        Ok(format!("k={k}, distanceMeasure={}, numFeatures={size}", params.text("distanceMeasure")?))
    }

    /// As `mllib` saves its model, in the folder `data`. A leaf has its number, and other nodes negative ones.
    fn save(&self, folder: &mut Folder) -> Result<()> {
        let (Finder { centres, tree }, leaves) = (self.finder(), self.leaves());
        let index = |node: &usize| {
            tree.as_ref().filter(|tree| tree[*node].0.is_empty()).map_or(-1 - *node as i32, |tree| tree[*node].1 as i32)
        };
        let saved = |(place, node): (usize, &Node)| {
            let reach =
                node.children.iter().map(|child| centres.cost(Row::dense(&node.centre), *child)).fold(0.0, f64::max);
            Saved {
                index: index(&place),
                size: node.rows as i64,
                center: Old(node.centre.clone().into()),
                norm: dot(&node.centre, &node.centre).sqrt(),
                cost: node.cost,
                height: if self.is_cosine { reach } else { reach.sqrt() },
                children: node.children.iter().map(index).collect(),
            }
        };
        let reached =
            self.nodes.iter().enumerate().filter(|(place, node)| !node.children.is_empty() || leaves.contains(place));
        folder.write_records("data/data", &reached.map(saved).collect_vec())?;
        let head = json!({
            "class": "org.apache.spark.mllib.clustering.BisectingKMeansModel",
            "version": "3.0",
            "rootId": index(&0),
            "distanceMeasure": folder.params.text("distanceMeasure")?,
            "trainingCost": self.cost(),
        });
        folder.write_line("data/metadata", &head)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        crate::summarize_clusters(ask, predictions)
    }
}
