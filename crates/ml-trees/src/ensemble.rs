//! The six estimators and their models. A single tree is an ensemble of one.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::summarize_classes;

use crate::boosting::{Loss, Staging, boost};
use crate::grow::Grower;
use crate::histogram::MOST_CLASSES;
use crate::predict::{FlatTree, Tally, Votes};
use crate::tree::{Node, SavedNode, Tree};

/// More labels than this are taken for a regression's, unless the column's metadata says that they are classes.
const MOST_UNDECLARED_CLASSES: usize = 100;
const TREE_CLASSES: [&str; 2] =
    ["regression.DecisionTreeRegressionModel", "classification.DecisionTreeClassificationModel"];

macro_rules! operator {
    ($method:ident, $classifies:literal, $estimator:expr, $model:expr, $defaults:literal) => {
        Operator::estimator(
            [$estimator, $model],
            concat!(
                r#"{"maxDepth": 5, "maxBins": 32, "minInstancesPerNode": 1, "minWeightFractionPerNode": 0.0,
                    "minInfoGain": 0.0, "maxMemoryInMB": 256, "leafCol": "", "#,
                $defaults,
                "}"
            ),
            |data, params| fit(data, params, Growth::$method, $classifies),
            |folder| load(folder, Growth::$method, $classifies),
        )
    };
}

pub(crate) const OPERATORS: &[Operator] = &[
    operator!(Single, true, "classification.DecisionTreeClassifier", TREE_CLASSES[1], r#""impurity": "gini""#),
    operator!(Single, false, "regression.DecisionTreeRegressor", TREE_CLASSES[0], r#""impurity": "variance""#),
    operator!(
        Forest,
        true,
        "classification.RandomForestClassifier",
        "classification.RandomForestClassificationModel",
        r#""impurity": "gini", "numTrees": 20, "featureSubsetStrategy": "auto",
            "subsamplingRate": 1.0, "bootstrap": true"#
    ),
    operator!(
        Forest,
        false,
        "regression.RandomForestRegressor",
        "regression.RandomForestRegressionModel",
        r#""impurity": "variance", "numTrees": 20, "featureSubsetStrategy": "auto",
            "subsamplingRate": 1.0, "bootstrap": true"#
    ),
    operator!(
        Boosted,
        true,
        "classification.GBTClassifier",
        "classification.GBTClassificationModel",
        r#""impurity": "variance", "maxIter": 20, "stepSize": 0.1, "validationTol": 0.01, "lossType": "logistic""#
    ),
    operator!(
        Boosted,
        false,
        "regression.GBTRegressor",
        "regression.GBTRegressionModel",
        r#""impurity": "variance", "maxIter": 20, "stepSize": 0.1, "validationTol": 0.01, "lossType": "squared""#
    ),
];

#[derive(Clone, Copy, PartialEq)]
enum Growth {
    Single,
    Forest,
    Boosted,
}

use Growth::{Boosted, Forest, Single};

struct Ensemble {
    growth: Growth,
    /// With their weights.
    trees: Vec<(Tree, f64)>,
    features: usize,
    classes: Option<usize>,
}

record! {
    struct Member { tree_i_d: usize, metadata: String, weights: f64 }
    struct MemberNode { tree_i_d: usize, node_data: SavedNode }
}

fn fit(data: &Data, params: &Params, growth: Growth, classifies: bool) -> Result<Fit> {
    let (known, labels) =
        (data.attributes(&params.text("featuresCol")?)?, if classifies { Labels::Classes } else { Labels::Numbers });
    let indicator = params.column("validationIndicatorCol")?;
    let indicator =
        indicator.map(|name| data.column_that(&name, "boolean", |it| *it == DataType::Boolean)).transpose()?;
    let training =
        indicator.as_ref().map_or(Ok(data.clone()), |(held, _)| data.filter(Expr::call("not", [held.clone()])))?;
    let examples = Examples::of(&training, params, labels)?;
    let is_declared =
        data.attributes(&params.text("labelCol")?)?.number().is_some_and(|label| label.categories().is_some());
    let most = if growth == Boosted {
        2
    } else if is_declared {
        MOST_CLASSES
    } else {
        MOST_UNDECLARED_CLASSES
    };
    if examples.survey.classes.len() > most {
        return Err(bad_input!(
            "The labels run to {}, and this takes {most} classes at most.",
            examples.survey.classes.len() - 1
        ));
    }
    let (features, classes) =
        (examples.size(), classifies.then_some(if growth == Boosted { 2 } else { examples.survey.classes.len() }));
    let grower = Grower::new(&examples, &known, params, classes.filter(|_| growth != Boosted))?;
    let trees = if growth == Boosted {
        let held_out = indicator.map(|(held, _)| Examples::of(&data.filter(held)?, params, labels)).transpose()?;
        held_out.iter().try_for_each(|held_out| expect_size(held_out.size(), features))?;
        boost(&grower, &examples, held_out.as_ref(), Loss::of(params, classifies)?, params)?
    } else {
        let (count, prunes) =
            (params.optional("numTrees")?.unwrap_or(1), params.optional("pruneTree")?.unwrap_or(true));
        let saplings = grower.grow(&grower.binning.blocks(&examples)?, 0..count)?;
        saplings.iter().map(|sapling| (Tree::arranged(&sapling.nodes, prunes), 1.0)).collect()
    };
    let fit = Fit::of(Ensemble { growth, trees, features, classes });
    Ok(if growth == Forest && classifies { fit.with_history(vec![0.0]) } else { fit })
}

fn load(folder: &Folder, growth: Growth, classifies: bool) -> Result<Arc<dyn Model>> {
    let (features, votes) = (folder.count("numFeatures")?, classifies && growth != Boosted);
    let classes = if votes { Some(folder.count("numClasses")?) } else { classifies.then_some(2) };
    let tree = |nodes| {
        Tree::from_saved(nodes, features, classes.filter(|_| votes).unwrap_or(3))
            .ok_or_else(|| folder.damaged("its nodes make no tree"))
    };
    let trees = if growth == Single {
        vec![(tree(folder.records("data")?)?, 1.0)]
    } else {
        let mut nodes =
            folder.records::<MemberNode>("data")?.into_iter().map(|it| (it.tree_i_d, it.node_data)).into_group_map();
        let members = folder
            .table("treesMetadata", None)?
            .collect::<Member>()?
            .into_iter()
            .sorted_by_key(|member| member.tree_i_d);
        members
            .map(|member| Ok((tree(nodes.remove(&member.tree_i_d).unwrap_or_default())?, member.weights)))
            .collect::<Result<_>>()?
    };
    Ok(Arc::new(Ensemble { growth, trees, features, classes }))
}

impl Ensemble {
    /// The classes that its trees predict. Boosted trees predict numbers.
    fn tree_classes(&self) -> Option<usize> {
        self.classes.filter(|_| self.growth != Boosted)
    }

    /// `values` is given a node, how many leaves are to its left, and its tree's weight.
    fn votes(&self, tally: Tally, values: impl Fn(&Node, usize, f64) -> Vec<f64>) -> Votes {
        let trees =
            self.trees.iter().map(|(tree, weight)| FlatTree::new(tree, |node, leaves| values(node, leaves, *weight)));
        Votes { trees: trees.collect(), features: self.features, tally }
    }

    fn scores(&self) -> Votes {
        let weighted = |tally| self.votes(tally, |node, _, weight| vec![weight * node.prediction]);
        match (self.growth, self.classes) {
            (Boosted, None) => weighted(Tally::Number(1.0)),
            (Boosted, Some(_)) => weighted(Tally::Opposed),
            (_, None) => weighted(Tally::Number(self.trees.len() as f64)),
            (Single, Some(classes)) => self.votes(Tally::Sums(classes), |node, _, _| node.sums.clone()),
            (Forest, Some(classes)) => self.votes(Tally::Sums(classes), |node, _, _| normalized(node.sums.clone())),
        }
    }

    fn leaves(&self) -> Votes {
        self.votes(if self.growth == Single { Tally::Number(1.0) } else { Tally::Each }, |_, leaves, _| {
            vec![leaves as f64]
        })
    }

    fn classifier<'a>(&self, scores: &'a Votes) -> Option<Classifier<'a, Votes>> {
        let link = Some(if self.growth == Boosted { Link::Logistic(2.0) } else { Link::Shares });
        Some(Classifier { scores, classes: self.classes?, features: self.features, link, margin: None })
    }

    fn importances(&self) -> Vector {
        let mut all = vec![0.0; self.features];
        for (tree, _) in &self.trees {
            let weight =
                |node: &Node| if self.tree_classes().is_some() { node.sums.iter().sum() } else { node.sums[0] };
            let gains = tree.forks().map(|(place, fork)| fork.gain * weight(&tree.0[place])).collect_vec();
            let gains = if self.growth == Boosted { gains } else { normalized(gains) };
            tree.forks().zip(gains).for_each(|((_, fork), gain)| all[fork.feature] += gain);
        }
        Vector { values: normalized(all), is_sparse: true }
    }

    fn outline(&self) -> String {
        let mut text = String::new();
        for (number, (tree, weight)) in self.trees.iter().enumerate() {
            text.extend((self.growth != Single).then(|| format!("  Tree {number} (weight {weight:?}):\n")));
            tree.write(0, if self.growth == Single { 2 } else { 4 }, &mut text);
        }
        text
    }

    fn member_class(&self) -> &'static str {
        TREE_CLASSES[usize::from(self.tree_classes().is_some())]
    }

    fn losses(&self, ask: &Ask) -> Result<Vec<f64>> {
        let params =
            ask.value::<String>(1).map_or_else(|_| ask.params.clone(), |loss| ask.params.with("lossType", &loss));
        let (loss, examples) =
            (Loss::of(&params, self.classes.is_some())?, Examples::of(ask.data(0)?, &params, Labels::Numbers)?);
        let sums = examples
            .data
            .sum(Staging(loss, self.votes(Tally::Each, |node, _, weight| vec![weight * node.prediction])))?;
        Ok(sums.into_iter().map(|sum| sum / examples.weight()).collect())
    }
}

fn normalized(values: Vec<f64>) -> Vec<f64> {
    let total: f64 = values.iter().sum();
    values.into_iter().map(|value| if total == 0.0 { 0.0 } else { value / total }).collect()
}

impl Model for Ensemble {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (scores, features) = (self.scores(), data.vectors(&params.text("featuresCol")?)?);
        let mut result = match self.classifier(&scores) {
            Some(classifier) => classifier.transform(data, params)?,
            None => predict_numbers(&scores, data, params)?,
        };
        if let Some(name) = params.column("varianceCol")? {
            let variances = self.votes(Tally::Number(1.0), |node, _, _| vec![node.impurity]);
            result = result.with(name, variances.of([features.clone()])?, Attributes::Unknown)?;
        }
        let Some(name) = params.column("leafCol")? else { return Ok(result) };
        let mut leaves = self.trees.iter().map(|(tree, _)| Attribute::classes(tree.0.len().div_ceil(2))).collect_vec();
        let known = if self.growth == Single { leaves.swap_remove(0).into() } else { Attributes::of_places(leaves) };
        result.with(name, self.leaves().of([features])?, known)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        Ok(match ask.name {
            "numFeatures" => self.features.into(),
            "numNodes" | "totalNumNodes" => self.trees.iter().map(|(tree, _)| tree.0.len()).sum::<usize>().into(),
            "depth" => self.trees[0].0.depth().into(),
            "getNumTrees" => self.trees.len().into(),
            "treeWeights" => self.trees.iter().map(|(_, weight)| *weight).collect_vec().into(),
            "featureImportances" => self.importances().into(),
            "toDebugString" => self.outline().into(),
            "predictLeaf" => predict_one(&self.leaves(), ask)?,
            "evaluateEachIteration" => self.losses(ask)?.into(),
            "trees" => {
                let alone = |(number, (tree, _)): (usize, &(Tree, f64))| {
                    let model = Self {
                        growth: Single,
                        trees: vec![(tree.clone(), 1.0)],
                        classes: self.tree_classes(),
                        ..*self
                    };
                    (format!("{}_{number}", ask.params.uid), Arc::new(model) as Arc<dyn Model>)
                };
                Answer::Models(self.member_class(), self.trees.iter().enumerate().map(alone).collect())
            }
            "predict" if self.classes.is_none() => predict_one(&self.scores(), ask)?,
            _ => self.classifier(&self.scores()).ok_or_else(|| ask.unknown())?.answer(ask)?,
        })
    }

    fn describe(&self, _: &Params) -> Result<String> {
        let size = match (self.growth, &self.trees[..]) {
            (Single, [(tree, _)]) => format!("depth={}, numNodes={}", tree.depth(), tree.0.len()),
            (_, trees) => format!("numTrees={}", trees.len()),
        };
        let classes = self.classes.map(|classes| format!(", numClasses={classes}")).unwrap_or_default();
        Ok(format!("{size}{classes}, numFeatures={}", self.features))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.note("numFeatures", self.features);
        self.tree_classes().into_iter().for_each(|classes| folder.note("numClasses", classes));
        if self.growth == Single {
            return folder.write_records("data", &self.trees[0].0.to_saved().collect_vec());
        }
        folder.note("numTrees", self.trees.len());
        let (mut members, mut nodes) = (Vec::new(), Vec::new());
        for (tree_i_d, (tree, weights)) in self.trees.iter().enumerate() {
            let (uid, shared) =
                (format!("{}_{tree_i_d}", folder.params.uid), ["featuresCol", "labelCol", "impurity", "maxDepth"]);
            members.push(Member {
                tree_i_d,
                metadata: folder.head(self.member_class(), &uid, &shared)?,
                weights: *weights,
            });
            nodes.extend(tree.to_saved().map(|node_data| MemberNode { tree_i_d, node_data }));
        }
        folder.write_records("treesMetadata", &members).and_then(|()| folder.write_records("data", &nodes))
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        summarize_classes(ask, predictions, "probabilityCol")
    }
}
