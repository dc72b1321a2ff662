//! Motifs such as `(a)-[e]->(b); !(b)-[]->(a)`. A motif is one join, which the optimizer orders.

use std::sync::LazyLock;

use firesteel_types::{Error, Result, error, internal};
use itertools::Itertools;
use regex::Regex;

use super::GraphFrame;
use crate::Frame;

/// The edges of a motif, once its lengths are written out.
const MOST_EDGES: usize = 64;

static TERM: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r"(?-u)^(!?)\((\w*)\)(?:(<?)-\[(\w*)(?:\*(\d{1,9})(?:\.\.(\d{1,9}))?)?\]-(>?)\((\w*)\))?$")
});

#[derive(Clone)]
struct Edge {
    from: String,
    name: String,
    to: String,
    is_negated: bool,
    is_undirected: bool,
}

/// Names are word characters, or empty for a part with none.
#[derive(Clone, Default)]
struct Motif {
    /// In order of first mention, each with whether it is a vertex.
    names: Vec<(String, bool)>,
    edges: Vec<Edge>,
}

fn invalid(pattern: &str, why: &str) -> Error {
    error!(IllegalArgument, "INVALID_MOTIF", "The motif `{pattern}` {why}.")
}

impl Motif {
    fn name(&mut self, name: &str, is_vertex: bool) -> Result<(), &'static str> {
        match self.names.iter().find(|(known, _)| known == name) {
            Some((_, true)) if is_vertex => {}
            Some(_) => return Err("gives an edge's name to something else too"),
            None => self.names.extend((!name.is_empty()).then(|| (name.into(), is_vertex))),
        }
        Ok(())
    }

    /// `points_back` is for `(a)<-[e]-(b)`, whose columns keep the order in which they were written.
    fn add(&mut self, edge: Edge, points_back: bool) -> Result<(), &'static str> {
        if edge.is_negated && (edge.is_undirected || !edge.name.is_empty()) {
            return Err("negates an edge that has a name or no direction");
        } else if [&edge.from, &edge.name, &edge.to].iter().all(|name| name.is_empty()) {
            return Err("has an edge with no name and no named vertex");
        } else if self.edges.len() == MOST_EDGES {
            return Err("has more than 64 edges");
        }
        self.name(&edge.from, true).and(self.name(&edge.name, false)).and(self.name(&edge.to, true))?;
        self.edges.push(if points_back { Edge { from: edge.to.clone(), to: edge.from.clone(), ..edge } } else { edge });
        Ok(())
    }

    /// With vertices `_v1`, `_v2` between the ends, and with the edge's name numbered likewise.
    fn chain(edge: &Edge, length: usize, points_back: bool) -> Result<Self, &'static str> {
        let stop = |at: usize| match at {
            0 => edge.from.clone(),
            _ if at == length => edge.to.clone(),
            _ => format!("_v{at}"),
        };
        let mut motif = Self::default();
        for at in 0..length {
            let name = if edge.name.is_empty() { String::new() } else { format!("_{}{}", edge.name, at + 1) };
            motif.add(Edge { from: stop(at), name, to: stop(at + 1), ..edge.clone() }, points_back)?;
        }
        Ok(motif)
    }

    /// More than one for a range of lengths.
    fn parse(pattern: &str, term: &Regex) -> Result<Vec<Self>, &'static str> {
        let (mut motif, text) = (Self::default(), pattern.split_whitespace().join(""));
        let terms = text.split(';').filter(|term| !term.is_empty()).collect_vec();
        for text in &terms {
            let parts = term.captures(text).ok_or("has a term that is neither (a) nor like (a)-[e]->(b)")?;
            let part = |place: usize| parts.get(place).map(|found| found.as_str().to_owned());
            let ([from, name, to], is_negated) =
                ([2, 4, 8].map(|place| part(place).unwrap_or_default()), &parts[1] == "!");
            let Some((back, forth)) = part(3).zip(part(7)).map(|(back, forth)| (back == "<", forth == ">")) else {
                motif.name(&from, true).and(if is_negated { Err("negates a vertex") } else { Ok(()) })?;
                continue;
            };
            let edge = Edge { from, name, to, is_negated, is_undirected: !back && !forth };
            let [least, most] = [5, 6].map(|place| part(place).and_then(|digits| digits.parse::<usize>().ok()));
            match least {
                Some(least)
                    if terms.len() > 1
                        || is_negated
                        || (back && forth)
                        || least == 0
                        || most.is_some_and(|it| it < least) =>
                {
                    return Err("has a length that is 0, negated, two-way or joined with other terms");
                }
                Some(least) => {
                    return (least..=most.unwrap_or(least)).map(|length| Self::chain(&edge, length, back)).collect();
                }
                None if back && forth && is_negated => return Err("negates a two-way edge"),
                None if back && forth => {
                    let named = |suffix: u8| {
                        if edge.name.is_empty() { String::new() } else { format!("{}{suffix}", edge.name) }
                    };
                    motif.add(Edge { name: named(1), ..edge.clone() }, false)?;
                    motif.add(Edge { name: named(2), ..edge.clone() }, true)?;
                }
                None => motif.add(edge, back)?,
            }
        }
        Ok(vec![motif])
    }

    /// A query with these columns, of which it gives null for those that it lacks.
    fn query(&self, columns: &[(String, bool)], hops: bool) -> String {
        let table_of = |name: &str| match self.edges.iter().position(|edge| edge.name == name) {
            Some(place) => Some(format!("e{place}")),
            None => self.names.iter().position(|(known, _)| known == name).map(|place| format!("v{place}")),
        };
        let vertices = self.names.iter().positions(|(_, is_vertex)| *is_vertex);
        let (mut tables, mut conditions) =
            (vertices.map(|place| format!("v v{place}")).collect_vec(), vec!["true".to_owned()]);
        for (place, edge) in self.edges.iter().enumerate() {
            let ends = if edge.is_undirected {
                [(&edge.from, "_from"), (&edge.to, "_to")]
            } else {
                [(&edge.from, "src"), (&edge.to, "dst")]
            };
            let ends = ends.into_iter().filter(|(name, _)| !name.is_empty());
            let meets = ends
                .filter_map(|(name, end)| Some(format!("e{place}.{end} = {}.id", table_of(name)?)))
                .chain(["true".into()])
                .join(" AND ");
            let table = format!("{} e{place}", if edge.is_undirected { "either" } else { "e" });
            conditions.push(if edge.is_negated {
                format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {meets})")
            } else {
                meets
            });
            tables.extend((!edge.is_negated).then_some(table));
        }
        let column = |(name, _): &(String, bool)| match table_of(name) {
            Some(table) if self.edges.iter().any(|edge| edge.name == *name && edge.is_undirected) => {
                format!("{table}._edge AS `{name}`")
            }
            Some(table) => format!("struct({table}.*) AS `{name}`"),
            None => format!("NULL AS `{name}`"),
        };
        let outputs =
            columns.iter().map(column).chain(hops.then(|| format!("{} AS _hop", self.edges.len()))).join(", ");
        format!("SELECT {outputs} FROM {} WHERE {}", tables.join(", "), conditions.join(" AND "))
    }
}

impl GraphFrame {
    /// A row for each instance of the motif, with a struct for each name. A range of lengths adds `_hop`.
    pub fn find(&self, pattern: &str) -> Result<Frame> {
        let term = TERM.as_ref().map_err(|cause| internal!("{cause}"))?;
        let motifs = Motif::parse(pattern, term).map_err(|why| invalid(pattern, why))?;
        let Some(longest) = motifs.last().filter(|motif| !motif.names.is_empty()) else {
            return self.session.rows(Vec::new(), &[]);
        };
        let either =
            "SELECT src AS _from, dst AS _to, struct(*) AS _edge FROM e UNION ALL SELECT dst, src, struct(*) FROM e";
        let text = motifs.iter().map(|motif| motif.query(&longest.names, pattern.contains(".."))).join(" UNION ALL ");
        self.query(&text, &[("either", &self.query(either, &[])?)])
    }
}
