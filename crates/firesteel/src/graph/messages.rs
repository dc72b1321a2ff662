//! Messages that are expressions over an edge and its two vertices: sent once, or in rounds as in Pregel.

use firesteel_plan::{Expr, Grouping, PlanKind};
use firesteel_types::{Result, bail};

use super::GraphFrame;
use crate::Frame;

const PREGEL_MESSAGE: &str = "_pregel_msg_";
const IS_ACTIVE: &str = "_pregel_is_active";

/// A Pregel program of expressions, which keeps one more column for each vertex.
pub struct ColumnPregel {
    pub column: String,
    pub first: Expr,
    pub next: Expr,
    pub to_sources: Vec<Expr>,
    pub to_targets: Vec<Expr>,
    pub aggregate: Expr,
    pub supersteps: usize,
    pub is_active_at_first: Option<Expr>,
    pub is_active_next: Option<Expr>,
    /// Whether an edge sends nothing unless one of its vertices is active.
    pub skips_inactive: bool,
    pub stops_without_messages: bool,
    pub stops_when_none_is_active: bool,
}

fn field(of: &str, name: &str) -> Expr {
    Expr::Column { parts: vec![of.into(), name.into()], plan_id: None, span: None }
}

impl GraphFrame {
    /// Each message under `name`, with the `id` of the end that it is sent to.
    fn deliver(&self, triplets: &Frame, sent: Vec<(&str, Expr)>, name: &str, skips_nulls: bool) -> Result<Frame> {
        if sent.is_empty() {
            bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "There is no message to send to either end of an edge.");
        }
        let send = |(end, message): (&str, Expr)| {
            self.select(triplets, vec![field(end, "id").alias("id"), message.alias(name)])
        };
        let all = self.union(&sent.into_iter().map(send).collect::<Result<Vec<_>>>()?)?;
        if skips_nulls { self.filter(&all, Expr::call("isnotnull", [Expr::column(name)])) } else { Ok(all) }
    }

    fn by_id(&self, messages: &Frame, aggregates: Vec<Expr>) -> Result<Frame> {
        let grouping = Grouping::keys([Expr::column("id")]);
        self.session.frame(&PlanKind::GroupedAggregate { input: messages.plan(), grouping, aggregates }.plan())
    }

    /// Several messages to one end are one struct. The aggregates see it as `MSG`.
    pub fn aggregate_messages(
        &self,
        to_sources: Vec<Expr>,
        to_targets: Vec<Expr>,
        aggregates: Vec<Expr>,
    ) -> Result<Frame> {
        let as_one = |(end, mut messages): (&'static str, Vec<Expr>)| {
            Some((end, if messages.len() > 1 { Expr::call("struct", messages) } else { messages.pop()? }))
        };
        let sent = [("src", to_sources), ("dst", to_targets)].into_iter().filter_map(as_one).collect();
        self.by_id(&self.deliver(&self.triplets()?, sent, "MSG", false)?, aggregates)
    }

    pub fn pregel(&self, program: &ColumnPregel) -> Result<Frame> {
        let own: Vec<Expr> = self.vertices.fields().iter().map(|field| Expr::column(&*field.name)).collect();
        let state = |input: &Frame, value: &Expr, is_active: &Option<Expr>| {
            let is_active = is_active.clone().unwrap_or(Expr::literal(true));
            let added = [value.clone().alias(&program.column), is_active.alias(IS_ACTIVE)];
            self.settle(&self.select(input, [&own[..], &added].concat())?)
        };
        let ends = [("src", &program.to_sources), ("dst", &program.to_targets)];
        let sent: Vec<_> =
            ends.iter().flat_map(|(end, messages)| messages.iter().map(|it| (*end, it.clone()))).collect();
        let mut vertices = state(&self.vertices, &program.first, &program.is_active_at_first)?;
        for _ in 0..program.supersteps {
            let mut triplets = self.triplets_of(&vertices, ["src", "edge", "dst"])?;
            if program.skips_inactive {
                triplets = self.filter(&triplets, Expr::call("or", ["src", "dst"].map(|end| field(end, IS_ACTIVE))))?;
            }
            let messages = self.deliver(&triplets, sent.clone(), PREGEL_MESSAGE, true)?;
            if program.stops_without_messages && self.is_empty(&messages)? {
                break;
            }
            let heard = self.by_id(&messages, vec![program.aggregate.clone().alias(PREGEL_MESSAGE)])?;
            let text = format!("SELECT state.*, {PREGEL_MESSAGE} FROM state LEFT JOIN heard ON state.id = heard.id");
            let informed = self.query(&text, &[("state", &vertices), ("heard", &heard)])?;
            vertices = state(&informed, &program.next, &program.is_active_next)?;
            if program.stops_when_none_is_active && self.is_empty(&self.filter(&vertices, Expr::column(IS_ACTIVE))?)? {
                break;
            }
        }
        self.query(&format!("SELECT * EXCEPT ({IS_ACTIVE}) FROM state"), &[("state", &vertices)])
    }
}
