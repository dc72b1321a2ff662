//! GraphFrames' calls. An algorithm runs when its DataFrame is first analyzed, as it does when classic Spark calls it.

use bytes::Bytes;
use firesteel::Frame;
use firesteel::graph::{ColumnPregel, Exploration, GraphFrame, Hashing, LabelVotes, Neighbours, Stop, Training, Walks};
use firesteel_plan::Expr;
use firesteel_types::{Result, Value, bail, unsupported};

use super::Converter;
use super::graph_messages::{self as message, Method, Request};
use crate::decode::{decode, required};

pub(super) const TYPE_NAME: &str = "org.graphframes.connect.proto.GraphFramesAPI";
/// A plain Connect client sends the call again with each action on its result.
const REMEMBERED_RESULTS: usize = 8;

fn id(id: message::Id) -> Value {
    id.long_id.map(Value::Int).or_else(|| id.string_id.map(|text| Value::String(text.into()))).unwrap_or_default()
}

impl Converter<'_> {
    pub(super) fn graph_call(&mut self, plan_id: Option<i64>, request: Bytes) -> Result<Frame> {
        let (key, results) = ((plan_id, crc32fast::hash(&request)), &self.client.graph_results);
        if let Some((_, result)) = results.lock().iter().find(|(known, _)| *known == key) {
            return Ok(result.clone());
        }
        let Request { vertices, edges, method } = decode(request)?;
        let [vertices, edges] = [vertices, edges].map(|plan| match crate::decode::work(Some(decode(plan)?))? {
            crate::decode::Work::Query(relation) => self.frame(*relation),
            _ => Err(unsupported!("a command as a part of a graph")),
        });
        let result =
            self.graph_method(&GraphFrame::new(&self.session, vertices?, edges?)?, required(method, "method")?)?;
        // A script's own engine has the DataFrame already.
        if plan_id.is_some() && self.service.files.is_none() {
            let mut results = self.client.graph_results.lock();
            results.push_front((key, result.clone()));
            results.truncate(REMEMBERED_RESULTS);
        }
        Ok(result)
    }

    fn column_or_text(&self, given: message::Expression) -> Result<Expr> {
        match given.col {
            Some(column) => self.expression(decode(column.into())?),
            None => firesteel_sql::parse_expression(&required(given.expr, "expression")?, &self.session.settings()),
        }
    }

    fn graph_method(&self, graph: &GraphFrame, method: Method) -> Result<Frame> {
        let maybe = |given: Option<message::Expression>| given.map(|given| self.column_or_text(given)).transpose();
        let one = |given| required(maybe(given)?, "expression");
        let all = |given: Vec<_>| given.into_iter().map(|given| self.column_or_text(given)).collect::<Result<Vec<_>>>();
        let edge_filter = |given| Ok::<_, firesteel_types::Error>(maybe(given)?.unwrap_or(Expr::literal(true)));
        match method {
            Method::Triplets(_) => graph.triplets(),
            Method::FilterEdges(it) => graph.edges_where(one(it.condition)?),
            Method::FilterVertices(it) => graph.vertices_where(one(it.condition)?),
            Method::DropIsolated(_) => graph.vertices_with_edges(),
            Method::Find(it) => graph.find(&it.pattern),
            Method::BreadthFirst(it) => {
                graph.breadth_first_search(one(it.from)?, one(it.to)?, edge_filter(it.edge_filter)?, it.max_path_length)
            }
            Method::AllPaths(it) => graph.all_paths(
                [one(it.from)?, one(it.to)?],
                edge_filter(it.edge_filter)?,
                it.max_path_length,
                it.is_directed,
            ),
            Method::Cycles(_) => graph.cycles(),
            Method::Components(it) => graph.connected_components(it.use_labels),
            Method::StrongComponents(_) => graph.strongly_connected_components(),
            Method::Triangles(_) => graph.triangle_count(),
            Method::Cores(_) => graph.k_core(),
            Method::IndependentSet(it) => graph.maximal_independent_set(it.seed),
            Method::ShortestPaths(it) => {
                let along = if it.is_directed == Some(false) { Neighbours::Both } else { Neighbours::Targets };
                graph.shortest_paths(&it.landmarks.into_iter().map(id).collect::<Vec<_>>(), along)
            }
            Method::LabelPropagation(it) => graph.label_propagation(it.max_iter, Neighbours::Both),
            Method::Overlap(it) => {
                let votes = LabelVotes {
                    for_the_edge: f64::from(!it.ignore_direct_links),
                    for_each_common_neighbour: it.multiplier,
                    is_directed: it.is_directed,
                    first_label: it.initial_label.unwrap_or("id".into()),
                };
                graph.label_propagation_by_overlap(it.max_iter, &votes)
            }
            Method::PageRank(it) => {
                let stop = it.max_iter.map(|most| Stop::After(most.max(0) as usize)).or(it.tolerance.map(Stop::Within));
                graph.page_rank(it.reset, it.source.map(id).as_ref(), required(stop, "maxIter or tol")?)
            }
            Method::PersonalPageRanks(it) => {
                graph.personal_page_ranks(it.reset, &it.sources.into_iter().map(id).collect::<Vec<_>>(), it.max_iter)
            }
            Method::Clustering(it) => graph.power_iteration_clustering(it.clusters, it.max_iter, it.weight.as_deref()),
            Method::Svd(it) => graph.svd_plus_plus(Training {
                rank: it.rank.max(0) as usize,
                iterations: it.max_iter.max(0) as usize,
                limits: (it.min_value, it.max_value),
                bias_rate: it.gamma1,
                factor_rate: it.gamma2,
                bias_penalty: it.gamma6,
                factor_penalty: it.gamma7,
            }),
            Method::AggregateMessages(it) => {
                graph.aggregate_messages(all(it.to_sources)?, all(it.to_targets)?, all(it.aggregates)?)
            }
            Method::Pregel(it) => graph.pregel(&ColumnPregel {
                column: it.column,
                first: one(it.first)?,
                next: one(it.next)?,
                to_sources: all(it.to_sources)?,
                to_targets: all(it.to_targets)?,
                aggregate: one(it.aggregate)?,
                supersteps: it.max_iter.max(0) as usize,
                is_active_at_first: maybe(it.is_active_at_first)?,
                is_active_next: maybe(it.is_active_next)?,
                skips_inactive: it.skip_inactive,
                stops_without_messages: it.early_stopping,
                stops_when_none_is_active: it.stop_if_none_is_active,
            }),
            Method::AggregateNeighbours(it) => {
                if it.names.len() != it.firsts.len() || it.names.len() != it.nexts.len() {
                    bail!(
                        IllegalArgument,
                        "INVALID_PARAMETER_VALUE",
                        "Each accumulator needs a name, a first value and an update."
                    );
                }
                let accumulators = it.names.into_iter().zip(all(it.firsts)?).zip(all(it.nexts)?);
                graph.explore(&Exploration {
                    starts: one(it.starts)?,
                    hops: it.max_hops,
                    accumulators: accumulators.map(|((name, first), next)| (name, first, next)).collect(),
                    stop: maybe(it.stop)?,
                    target: maybe(it.target)?,
                    edge_filter: maybe(it.edge_filter)?,
                    skips_loops: it.remove_loops,
                })
            }
            Method::Embeddings(it) => self.embeddings(graph, &it),
            Method::HyperAnf(it) => graph.hyper_anf(it.hops, it.bits, edge_filter(it.edge_filter)?),
        }
    }

    fn embeddings(&self, graph: &GraphFrame, it: &message::Embeddings) -> Result<Frame> {
        let message::Embeddings { is_directed, neighbours, steps, batches, seed, restart, .. } = *it;
        let walks = match it.saved_walks.as_str() {
            "" => graph.random_walks(&Walks {
                is_directed,
                per_vertex: it.walks_per_vertex,
                batches,
                steps,
                neighbours,
                restart,
                seed,
            })?,
            path => self.session.table(&vec!["parquet".into(), path.into()])?,
        };
        let hashing = Hashing {
            context: it.context,
            width: it.hashed_width,
            deviation: (it.decay == "gaussian").then_some(it.deviation),
            seeds: [it.place_seed, it.sign_seed],
            is_normalized: it.is_normalized,
            keeps_norm: it.keeps_norm,
        };
        let learning = [
            ("maxIter", Value::Int(it.rounds.into())),
            ("vectorSize", Value::Int(it.learnt_width.into())),
            ("windowSize", Value::Int(it.window.into())),
            ("numPartitions", Value::Int(it.partitions.into())),
            ("minCount", Value::Int(it.least_count.into())),
            ("maxSentenceLength", Value::Int(it.longest_sentence.into())),
            ("seed", Value::Int(it.learning_seed)),
            ("stepSize", Value::Float(it.step_size)),
        ];
        let own = match it.model.as_str() {
            "hash2vec" => graph.hashed_embeddings(&walks, &hashing)?,
            "word2vec" => graph.learnt_embeddings(&walks, &learning)?,
            other => return Err(unsupported!("embeddings by {other}")),
        };
        match it.adds_neighbours {
            true => graph.with_neighbours_mean(&own, is_directed, it.added_neighbours, it.added_seed),
            false => Ok(own),
        }
    }
}
