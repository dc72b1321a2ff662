//! A fitted tree, and the rows that Spark saves it as.

use firesteel_expr::text::write_double;
use firesteel_ml::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Test {
    AtMost(f64),
    /// These categories, in order, of so many.
    Among(Vec<f64>, usize),
}

impl Test {
    /// A category that training never saw goes with the larger set.
    #[inline]
    pub fn goes_left(&self, value: f64) -> bool {
        match self {
            Self::AtMost(threshold) => value <= *threshold,
            Self::Among(left, count) if value as usize as f64 != value || value as usize >= *count => {
                left.len() > count / 2
            }
            Self::Among(left, _) => left.binary_search_by(|known| known.total_cmp(&(value + 0.0))).is_ok(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Fork {
    pub feature: usize,
    pub test: Test,
    pub gain: f64,
    pub children: [usize; 2],
}

#[derive(Clone)]
pub(crate) struct Node {
    pub prediction: f64,
    pub impurity: f64,
    /// The weight of each class. Or else the weight, and the weighted sums of the labels and of their squares.
    pub sums: Vec<f64>,
    pub rows: i64,
    pub fork: Option<Fork>,
}

/// Each node comes before its left subtree, and that before its right.
#[derive(Clone)]
pub(crate) struct Tree(pub Vec<Node>);

record! {
    pub(crate) struct SavedNode {
        pub id: usize,
        prediction: f64,
        impurity: f64,
        impurity_stats: Vec<f64>,
        raw_count: Option<i64>,
        gain: f64,
        left_child: i32,
        right_child: i32,
        split: SavedSplit,
    }

    struct SavedSplit { feature_index: i32, left_categories_or_threshold: Vec<f64>, num_categories: i32 }
}

impl Tree {
    /// From nodes in any order, the root first. With `prunes`, two leaves that predict the same become one.
    pub fn arranged(nodes: &[Node], prunes: bool) -> Self {
        fn append(nodes: &[Node], from: usize, prunes: bool, tree: &mut Vec<Node>) -> usize {
            let place = tree.len();
            tree.push(nodes[from].clone());
            if let Some(fork) = &nodes[from].fork {
                let children = fork.children.map(|child| append(nodes, child, prunes, tree));
                tree[place].fork = Some(Fork { children, ..fork.clone() });
                if prunes && tree.len() == place + 3 && tree[place + 1].prediction == tree[place + 2].prediction {
                    (tree[place].fork, tree[place].prediction) = (None, tree[place + 1].prediction);
                    tree.truncate(place + 1);
                }
            }
            place
        }
        let mut tree = Vec::new();
        append(nodes, 0, prunes, &mut tree);
        Self(tree)
    }

    pub fn depth(&self) -> usize {
        let mut depths = vec![0; self.0.len()];
        for (place, fork) in self.forks() {
            fork.children.iter().for_each(|child| depths[*child] = depths[place] + 1);
        }
        depths.into_iter().max().unwrap_or(0)
    }

    pub fn forks(&self) -> impl Iterator<Item = (usize, &Fork)> {
        self.0.iter().enumerate().filter_map(|(place, node)| Some((place, node.fork.as_ref()?)))
    }

    pub fn write(&self, place: usize, indent: usize, text: &mut String) {
        let number = |number: &f64| {
            let mut digits = String::new();
            write_double(*number, &mut digits);
            digits
        };
        let Some(Fork { feature, test, children, .. }) = &self.0[place].fork else {
            return text.push_str(&format!("{:indent$}Predict: {}\n", "", number(&self.0[place].prediction)));
        };
        let (signs, operand) = match test {
            Test::AtMost(threshold) => (["<=", ">"], number(threshold)),
            Test::Among(left, _) => (["in", "not in"], format!("{{{}}}", left.iter().map(number).join(","))),
        };
        for (word, sign, child) in izip!(["If", "Else"], signs, children) {
            text.push_str(&format!("{:indent$}{word} (feature {feature} {sign} {operand})\n", ""));
            self.write(*child, indent + 1, text);
        }
    }

    pub fn to_saved(&self) -> impl Iterator<Item = SavedNode> {
        self.0.iter().enumerate().map(|(id, node)| {
            let fork = node.fork.as_ref();
            let (left_categories_or_threshold, num_categories) = match fork.map(|fork| &fork.test) {
                None => (Vec::new(), -1),
                Some(Test::AtMost(threshold)) => (vec![*threshold], -1),
                Some(Test::Among(left, count)) => (left.clone(), *count as i32),
            };
            let [left_child, right_child] = fork.map_or([-1; 2], |fork| fork.children.map(|child| child as i32));
            let feature_index = fork.map_or(-1, |fork| fork.feature as i32);
            SavedNode {
                id,
                prediction: node.prediction,
                impurity: node.impurity,
                impurity_stats: node.sums.clone(),
                raw_count: Some(node.rows),
                gain: fork.map_or(-1.0, |fork| fork.gain),
                left_child,
                right_child,
                split: SavedSplit { feature_index, left_categories_or_threshold, num_categories },
            }
        })
    }

    /// Nothing unless they make a tree over so many features, whose nodes have so many sums.
    pub fn from_saved(mut saved: Vec<SavedNode>, features: usize, sums: usize) -> Option<Self> {
        const MOST_DEPTH: usize = 30;
        saved.sort_by_key(|node| node.id);
        let count = saved.len();
        let node = |(place, it): (usize, SavedNode)| {
            let SavedSplit { feature_index, left_categories_or_threshold: mut values, num_categories } = it.split;
            values.sort_by(f64::total_cmp);
            let fork = || {
                let (feature, children) =
                    (feature_index as usize, [it.left_child, it.right_child].map(|child| child as usize));
                let test = if num_categories < 0 {
                    Test::AtMost(*values.first()?)
                } else {
                    Test::Among(values, num_categories as usize)
                };
                let is_sound = feature < features && children.iter().all(|child| (place + 1..count).contains(child));
                is_sound.then_some(Fork { feature, test, gain: it.gain, children })
            };
            let (fork, rows) = (if it.left_child < 0 { None } else { Some(fork()?) }, it.raw_count.unwrap_or(-1));
            let is_sound = it.id == place && it.impurity_stats.len() == sums;
            is_sound.then_some(Node {
                prediction: it.prediction,
                impurity: it.impurity,
                sums: it.impurity_stats,
                rows,
                fork,
            })
        };
        let tree = Self(saved.into_iter().enumerate().map(node).collect::<Option<_>>()?);
        let is_tree =
            count > 0 && tree.forks().flat_map(|(_, fork)| fork.children).all_unique() && tree.depth() <= MOST_DEPTH;
        is_tree.then(|| Self::arranged(&tree.0, false))
    }
}
