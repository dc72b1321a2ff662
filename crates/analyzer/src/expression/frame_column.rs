//! Resolves a column that was taken from a DataFrame, as `df["a"]` is, by tracing it from that frame.

use std::collections::VecDeque;

use firesteel_expr::ColumnId;
use firesteel_types::{Result, bail};
use foldhash::HashMap;

use super::Resolved;
use super::column::find_in;
use super::column::missing_from;
use crate::Analyzer;
use crate::level::{Clause, Level};
use crate::relation::{Attribute, Relation};

/// Bounds the search through a frame that is its own ancestor along very many paths.
const PATHS_PER_FRAME: usize = 4;

type Renames<'a> = Vec<&'a HashMap<ColumnId, ColumnId>>;

/// One way in which a frame is an ancestor of a level's input.
pub(super) struct Ancestry<'a> {
    pub frame: &'a Relation,
    depth: usize,
    renames: Renames<'a>,
}

impl Ancestry<'_> {
    pub fn trace(&self, id: ColumnId) -> ColumnId {
        self.renames.iter().rev().fold(id, |id, renamed| renamed.get(&id).copied().unwrap_or(id))
    }
}

impl Level {
    /// Nearest first.
    pub(super) fn ancestries(&self, plan_id: i64) -> impl Iterator<Item = Ancestry<'_>> {
        let mut pending = VecDeque::from([Ancestry { frame: &self.input, depth: 0, renames: Vec::new() }]);
        let mut visits: HashMap<usize, usize> = HashMap::default();
        std::iter::from_fn(move || {
            while let Some(next) = pending.pop_front() {
                if next.frame.plan_id == Some(plan_id) {
                    return Some(next);
                }
                let count = visits.entry(next.frame.address()).or_default();
                *count += 1;
                for parent in next.frame.parents.iter().filter(|_| *count <= PATHS_PER_FRAME) {
                    let renamed = Some(&*parent.renamed).filter(|renamed| !renamed.is_empty());
                    let depth = next.depth + usize::from(next.frame.plan_id.is_some());
                    pending.push_back(Ancestry {
                        frame: &parent.relation,
                        depth,
                        renames: next.renames.iter().copied().chain(renamed).collect(),
                    });
                }
            }
            None
        })
    }

    /// The attribute with this id, and whether it is among the input's own output.
    pub(super) fn reach(&self, id: ColumnId) -> Option<(&Attribute, bool)> {
        let has_id = |attribute: &&Attribute| attribute.column.id == id;
        let elsewhere = || self.scopes().find_map(|scope| scope.output.iter().chain(&*scope.hidden).find(has_id));
        self.input.output.iter().find(has_id).map(|found| (found, true)).or_else(|| Some((elsewhere()?, false)))
    }
}

impl Analyzer<'_> {
    pub(super) fn frame_column(&mut self, plan_id: i64, parts: &[String]) -> Result<Resolved> {
        for level in std::iter::once(&self.level).chain(self.enclosing.last()) {
            if let Some((attribute, used)) = self.trace_column(level, plan_id, parts)? {
                return self.fields_of(Self::as_written(&attribute, &parts[used - 1]), &parts[used..]);
            }
        }
        let name = parts.join(".");
        bail!(
            Analysis,
            "MISSING_ATTRIBUTES.RESOLVED_ATTRIBUTE_MISSING_FROM_INPUT",
            "Column `{name}` was taken from another DataFrame, and cannot be resolved in this one."
        )
    }

    fn trace_column(&self, level: &Level, plan_id: i64, parts: &[String]) -> Result<Option<(Attribute, usize)>> {
        let named_in = |frame: &Relation| {
            let found = find_in(frame, parts, self.settings)?.ok_or_else(|| missing_from(parts, frame))?;
            Ok::<_, firesteel_types::Error>((found.0.column.id, found.1))
        };
        let mut best: Option<(&Attribute, usize, usize, bool)> = None;
        for ancestry in level.ancestries(plan_id) {
            let (id, used) = named_in(ancestry.frame)?;
            let Some((attribute, visible)) = level.reach(ancestry.trace(id)) else { continue };
            match best {
                Some((_, _, depth, _)) if depth < ancestry.depth => break,
                Some((first, _, _, true))
                    if visible && first.column.id != attribute.column.id && level.clause != Clause::SelfJoin =>
                {
                    bail!(
                        Analysis,
                        "AMBIGUOUS_COLUMN_REFERENCE",
                        "Column `{}` is ambiguous: its DataFrame is on both sides of a join. Give the sides aliases, and qualify the name.",
                        parts.join(".")
                    )
                }
                Some((.., first_visible)) if first_visible || !visible => {}
                _ => best = Some((attribute, used, ancestry.depth, visible)),
            }
        }
        if let Some((attribute, used, ..)) = best {
            return Ok(Some((attribute.clone(), used)));
        }
        let Some(frame) = self.environment.frame(plan_id) else { return Ok(None) };
        let (id, used) = named_in(&frame)?;
        Ok(level.reach(id).map(|(attribute, _)| (attribute.clone(), used)))
    }
}
