//! A graph as two frames, with the operations of GraphFrames and their column names.
//!
//! What needs only ids runs on the compact form in `firesteel_graph`. What takes users' expressions is a query.

mod algorithms;
mod messages;
mod motif;
mod neighbourhoods;
mod numbered;
mod paths;

pub use algorithms::LabelVotes;
pub use firesteel_graph::{Activity, Combiner, Graph, Message, Neighbours, Program, Stop, Training, Vertex};
pub use messages::ColumnPregel;
pub use neighbourhoods::{Hashing, Walks};
pub use numbered::NumberedGraph;
pub(crate) use numbered::NumberedGraphs;
pub use paths::Exploration;

use firesteel_analyzer::Relation;
use firesteel_blocks::StorageLevel;
use firesteel_plan::{CommonTable, Expr, PlanKind};
use firesteel_types::{Result, bail};

use crate::{Frame, Session};

/// `vertices` has a column `id`, and `edges` has `src` and `dst`.
#[derive(Clone)]
pub struct GraphFrame {
    session: Session,
    vertices: Frame,
    edges: Frame,
}

fn expect_positive(name: &str, value: i32) -> Result<usize> {
    if value < 1 {
        bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "`{name}` must be 1 or more, not {value}.");
    }
    Ok(value as usize)
}

impl GraphFrame {
    pub fn new(session: &Session, vertices: Frame, edges: Frame) -> Result<Self> {
        let graph = Self { session: session.clone(), vertices, edges };
        graph.query("SELECT id FROM v", &[]).and(graph.query("SELECT src, dst FROM e", &[]))?;
        Ok(graph)
    }

    /// The text sees the vertices as `v`, the edges as `e`, and these further tables. It never holds users' text.
    fn query(&self, text: &str, tables: &[(&str, &Frame)]) -> Result<Frame> {
        let table = |(name, frame): &(&str, &Frame)| CommonTable {
            name: (*name).into(),
            columns: Vec::new(),
            query: frame.plan(),
            max_recursion: None,
        };
        let tables = [("v", &self.vertices), ("e", &self.edges)].iter().chain(tables).map(table).collect();
        let body = firesteel_sql::parse_query(text, &self.session.settings())?;
        self.session.frame(&PlanKind::With { tables, recursive: false, body }.plan())
    }

    fn select(&self, input: &Frame, columns: Vec<Expr>) -> Result<Frame> {
        self.session.frame(&PlanKind::Project { input: input.plan(), columns }.plan())
    }

    fn filter(&self, input: &Frame, condition: Expr) -> Result<Frame> {
        self.session.frame(&PlanKind::Filter { input: input.plan(), condition }.plan())
    }

    fn union(&self, frames: &[Frame]) -> Result<Frame> {
        let names: Vec<String> = (0..frames.len()).map(|place| format!("part{place}")).collect();
        let text: Vec<String> = names.iter().map(|name| format!("SELECT * FROM {name}")).collect();
        self.query(&text.join(" UNION ALL "), &names.iter().map(String::as_str).zip(frames).collect::<Vec<_>>())
    }

    fn is_empty(&self, frame: &Frame) -> Result<bool> {
        Ok(self.query("SELECT 1 FROM t LIMIT 1", &[("t", frame)])?.execute()?.next().transpose()?.is_none())
    }

    /// Computes the frame of one round. On a cluster it keeps its lineage, so that it outlasts an executor.
    fn settle(&self, frame: &Frame) -> Result<Frame> {
        let engine = self.session.engine();
        if !engine.runtime.is_distributed() {
            return frame.local_checkpoint(true, StorageLevel::default());
        }
        let plan = self.session.optimize(&frame.relation.plan())?;
        let source = engine.cache.store.persist(plan, frame.fields(), StorageLevel::default()).source();
        let kept = self.session.frame_of(Relation::scan(source));
        kept.fill().map(|()| kept)
    }

    /// Each edge as `src`, `edge` and `dst`, which are structs.
    pub fn triplets(&self) -> Result<Frame> {
        self.triplets_of(&self.vertices, ["src", "edge", "dst"])
    }

    fn triplets_of(&self, vertices: &Frame, [src, edge, dst]: [&str; 3]) -> Result<Frame> {
        let text = format!(
            "SELECT struct(s.*) AS {src}, struct(e.*) AS {edge}, struct(d.*) AS {dst}
             FROM e JOIN ends s ON e.src = s.id JOIN ends d ON e.dst = d.id"
        );
        self.query(&text, &[("ends", vertices)])
    }

    pub fn vertices_where(&self, condition: Expr) -> Result<Frame> {
        self.filter(&self.vertices, condition)
    }

    pub fn edges_where(&self, condition: Expr) -> Result<Frame> {
        self.filter(&self.edges, condition)
    }

    pub fn vertices_with_edges(&self) -> Result<Frame> {
        self.query("SELECT * FROM v WHERE id IN (SELECT src FROM e UNION ALL SELECT dst FROM e)", &[])
    }
}
