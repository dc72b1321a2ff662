//! The algorithms that run on a graph's compact form.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType as ArrowType;
use firesteel_graph::{Neighbours, Stop, Training, Vertex};
use firesteel_plan::Expr;
use firesteel_types::arrow::array_of;
use firesteel_types::{DataType, Result, Value, bail, error, internal};

use super::{GraphFrame, NumberedGraph, expect_positive};
use crate::{Frame, Session};

type Added = (&'static str, DataType, ArrayRef);

fn doubles(name: &'static str, values: Vec<f64>) -> Added {
    (name, DataType::Double, Arc::new(Float64Array::from(values)))
}

fn ints(name: &'static str, values: Vec<u32>) -> Added {
    (name, DataType::Int, Arc::new(Int32Array::from_iter_values(values.into_iter().map(|value| value as i32))))
}

/// Rows of `width` values each.
fn lists(name: &'static str, values: Vec<f64>, width: usize) -> Result<Added> {
    let data_type = DataType::array(DataType::Double, false);
    let ArrowType::List(item) = data_type.to_arrow() else { return Err(internal!("An array is not a list.")) };
    let lengths = OffsetBuffer::from_lengths(std::iter::repeat_n(width, values.len() / width));
    Ok((name, data_type, Arc::new(ListArray::try_new(item, lengths, Arc::new(Float64Array::from(values)), None)?)))
}

fn check_probability(reset: f64) -> Result<()> {
    if !(0.0..=1.0).contains(&reset) {
        bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "`resetProbability` must be from 0 to 1, not {reset}.");
    }
    Ok(())
}

impl NumberedGraph {
    fn source(&self, id: &Value) -> Result<Vertex> {
        let shown = id.as_str().map_or_else(|| id.as_int().unwrap_or_default().to_string(), Into::into);
        self.number_of(id)
            .ok_or_else(|| error!(IllegalArgument, "INVALID_GRAPH.UNKNOWN_VERTEX", "No vertex has the id {shown}."))
    }

    /// As in GraphFrames, a `BIGINT`: the id where ids are whole numbers, and else a number that stands for it.
    fn labels(&self, name: &'static str, vertices: Vec<Vertex>) -> Result<Added> {
        let labels = match self.id_type.is_integral() {
            true => arrow::compute::cast(&self.ids_of(vertices)?, &ArrowType::Int64)?,
            false => Arc::new(Int64Array::from_iter_values(vertices.into_iter().map(i64::from))),
        };
        Ok((name, DataType::Long, labels))
    }
}

/// How neighbourhood-aware label propagation weighs a neighbour's vote.
pub struct LabelVotes {
    pub for_the_edge: f64,
    pub for_each_common_neighbour: f64,
    pub is_directed: bool,
    /// The vertices' column of first labels.
    pub first_label: String,
}

impl GraphFrame {
    pub fn page_rank(&self, reset: f64, source: Option<&Value>, stop: Stop) -> Result<Frame> {
        check_probability(reset)?;
        if matches!(stop, Stop::After(0))
            || matches!(stop, Stop::Within(tolerance) if tolerance.is_nan() || tolerance < 0.0)
        {
            bail!(
                IllegalArgument,
                "INVALID_PARAMETER_VALUE",
                "`maxIter` must be 1 or more, and `tol` must not be negative."
            );
        }
        let numbered = self.numbered(None)?;
        let source = source.map(|id| numbered.source(id)).transpose()?;
        let ranks = self.session.job.wait(numbered.graph.page_rank(reset, source, stop))?;
        self.vertices_with(&numbered, vec![doubles("pagerank", ranks)])
    }

    /// `pageranks` has a rank for each source. `pagerank` is their mean, from which the client weighs the edges.
    pub fn personal_page_ranks(&self, reset: f64, sources: &[Value], iterations: i32) -> Result<Frame> {
        check_probability(reset)?;
        let (numbered, stop) = (self.numbered(None)?, Stop::After(expect_positive("maxIter", iterations)?));
        let width = expect_positive("the number of sources", sources.len() as i32)?;
        let mut all = vec![0.0; width * numbered.graph.vertices()];
        for (place, source) in sources.iter().enumerate() {
            let ranks = self.session.job.wait(numbered.graph.page_rank(reset, Some(numbered.source(source)?), stop))?;
            all.chunks_mut(width).zip(ranks).for_each(|(row, rank)| row[place] = rank);
        }
        let means = all.chunks(width).map(|row| row.iter().sum::<f64>() / width as f64).collect();
        self.vertices_with(&numbered, vec![lists("pageranks", all, width)?, doubles("pagerank", means)])
    }

    /// `by_ids` names each component by its least id even where ids are not numbers.
    pub fn connected_components(&self, by_ids: bool) -> Result<Frame> {
        let numbered = self.numbered(None)?;
        let least = self.session.job.wait(numbered.graph.components())?;
        let components = match by_ids && !numbered.id_type.is_integral() {
            true => ("component", numbered.id_type.clone(), numbered.ids_of(least)?),
            false => numbered.labels("component", least)?,
        };
        self.vertices_with(&numbered, vec![components])
    }

    pub fn strongly_connected_components(&self) -> Result<Frame> {
        let numbered = self.numbered(None)?;
        let least = self.session.job.wait(numbered.graph.strong_components())?;
        self.vertices_with(&numbered, vec![numbered.labels("component", least)?])
    }

    pub fn label_propagation(&self, iterations: i32, to: Neighbours) -> Result<Frame> {
        let (numbered, iterations) = (self.numbered(None)?, expect_positive("maxIter", iterations)?);
        let labels = self.session.job.wait(numbered.graph.propagate_labels(to, iterations))?;
        self.vertices_with(&numbered, vec![numbered.labels("label", labels)?])
    }

    pub fn label_propagation_by_overlap(&self, iterations: i32, votes: &LabelVotes) -> Result<Frame> {
        let backward = if votes.is_directed { "" } else { "UNION SELECT dst, src FROM e" };
        let links = self.query(&format!("SELECT DISTINCT src, dst FROM e {backward}"), &[])?;
        let weights = format!(
            "SELECT src, dst, double('{}') + double('{}') * (
                 SELECT count(*) FROM links a JOIN links b ON a.dst = b.dst WHERE a.src = link.src AND b.src = link.dst
             ) AS weight FROM links link",
            votes.for_the_edge, votes.for_each_common_neighbour
        );
        let weights = self.settle(&self.query(&weights, &[("links", &links)])?)?;
        let first = vec![Expr::column("id"), Expr::column(&votes.first_label).alias("label")];
        let mut labels = self.select(&self.vertices, first)?;
        for _ in 0..expect_positive("max_iter", iterations)? {
            let text = "
                SELECT labels.id, coalesce(winner, labels.label) AS label FROM labels LEFT JOIN (
                    SELECT dst, min_by(label, struct(-total, label)) AS winner FROM (
                        SELECT dst, label, sum(weight) AS total FROM weights JOIN labels ON src = id
                        GROUP BY dst, label HAVING total > 0
                    ) GROUP BY dst
                ) ON id = dst";
            labels = self.settle(&self.query(text, &[("weights", &weights), ("labels", &labels)])?)?;
        }
        self.query("SELECT v.*, labels.label FROM v JOIN labels ON v.id = labels.id", &[("labels", &labels)])
    }

    /// A landmark that no vertex is, or that a vertex cannot reach, is left out of its map.
    pub fn shortest_paths(&self, landmarks: &[Value], along: Neighbours) -> Result<Frame> {
        let numbered = self.numbered(None)?;
        let mut found: Vec<Vertex> = landmarks.iter().filter_map(|id| numbered.number_of(id)).collect();
        found.sort_unstable();
        found.dedup();
        let distances = self.session.job.wait(numbered.graph.distances_to(&found, along))?;
        let (mut keys, mut lengths, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for vertex in 0..numbered.graph.vertices() {
            let before = keys.len();
            for (landmark, distances) in found.iter().zip(&distances).filter(|(_, distances)| distances[vertex] >= 0) {
                keys.push(*landmark);
                lengths.push(distances[vertex]);
            }
            counts.push(keys.len() - before);
        }
        let data_type = DataType::map(numbered.id_type.clone(), DataType::Int, false);
        let empty = array_of([], &data_type)?;
        let ArrowType::Map(entry, _) = empty.data_type().clone() else { return Err(internal!("A map is not a map.")) };
        let ArrowType::Struct(parts) = entry.data_type().clone() else {
            return Err(internal!("An entry is no struct."));
        };
        let columns = vec![numbered.ids_of(keys)?, Arc::new(Int32Array::from(lengths))];
        let entries = arrow::array::StructArray::try_new(parts, columns, None)?;
        let maps = arrow::array::MapArray::try_new(entry, OffsetBuffer::from_lengths(counts), entries, None, false)?;
        self.vertices_with(&numbered, vec![("distances", data_type, Arc::new(maps))])
    }

    pub fn triangle_count(&self) -> Result<Frame> {
        let numbered = self.numbered(None)?;
        let counts = self.session.job.wait(numbered.graph.triangles())?.into_iter().map(|count| count as i64);
        self.vertices_with(&numbered, vec![("count", DataType::Long, Arc::new(Int64Array::from_iter_values(counts)))])
    }

    pub fn k_core(&self) -> Result<Frame> {
        let numbered = self.numbered(None)?;
        self.vertices_with(&numbered, vec![ints("kcore", self.session.job.wait(numbered.graph.cores())?)])
    }

    /// Only the vertices that are in the set.
    pub fn maximal_independent_set(&self, seed: i64) -> Result<Frame> {
        let numbered = self.numbered(None)?;
        let chosen = BooleanArray::from(self.session.job.wait(numbered.graph.independent_set(seed))?);
        let all = self.vertices_with(&numbered, vec![("selected", DataType::Boolean, Arc::new(chosen))])?;
        self.filter(&all, Expr::column("selected"))
    }

    fn weighted(&self, weight: Expr) -> Result<Arc<NumberedGraph>> {
        let columns = vec![Expr::column("src"), Expr::column("dst"), weight.cast(DataType::Double).alias("weight")];
        self.numbered(Some(&self.select(&self.edges, columns)?))
    }

    pub fn power_iteration_clustering(&self, clusters: i32, iterations: i32, weight: Option<&str>) -> Result<Frame> {
        let (clusters, iterations) = (expect_positive("k", clusters)?, iterations.max(0) as usize);
        let numbered = self.weighted(weight.map_or(Expr::literal(1), Expr::column))?;
        let found = self.session.job.wait(numbered.graph.power_iteration_clusters(clusters, iterations))?;
        self.vertices_with(&numbered, vec![ints("cluster", found)])
    }

    /// The ratings are the edges' `weight`.
    pub fn svd_plus_plus(&self, training: Training) -> Result<Frame> {
        let (rank, numbered) = (expect_positive("rank", training.rank as i32)?, self.weighted(Expr::column("weight"))?);
        let (factors, loss) = self.session.job.wait(numbered.graph.svd_plus_plus(training))?;
        let added = vec![
            lists("column1", factors.explicit, rank)?,
            lists("column2", factors.implicit, rank)?,
            doubles("column3", factors.biases),
            doubles("column4", factors.norms),
            doubles("loss", vec![loss; numbered.graph.vertices()]),
        ];
        self.vertices_with(&numbered, added)
    }
}

impl Session {
    /// For each vertex, the `top` origins that reach it most strongly in `hops` edges: `origin`, `vertex`, `weight`.
    /// The edges have `src`, `dst` and `weight`.
    pub fn n_degree_association(&self, edges: Frame, hops: i32, top: i32) -> Result<Frame> {
        let (hops, top) = (expect_positive("hops", hops)?, expect_positive("top_k", top)?);
        let mut graph = GraphFrame { session: self.clone(), vertices: edges.clone(), edges };
        graph.vertices = graph.query("SELECT src AS id FROM e UNION SELECT dst FROM e", &[])?;
        let numbered = graph.weighted(Expr::column("weight"))?;
        let found = self.job.wait(numbered.graph.associate(hops, top))?;
        let ids = |name, vertices| numbered.ids_of(vertices).map(|ids| (name, numbered.id_type.clone(), ids));
        graph.frame_of_columns(vec![
            ids("origin", found.origins)?,
            ids("vertex", found.vertices)?,
            doubles("weight", found.weights),
        ])
    }
}
