//! `WITH`, plain and recursive.

use firesteel_expr::{Column, ColumnId};
use firesteel_logical::{Join, JoinKind, Logical, Node};
use firesteel_plan::{self as ast, Plan, PlanKind, SetOperator};
use firesteel_types::{Result, bail};
use itertools::Itertools;

use super::set_operation::named_like;
use crate::Analyzer;
use crate::relation::Relation;

pub(crate) struct CommonTable {
    name: String,
    /// `None` while its own anchor is analyzed, where it cannot be used.
    relation: Option<Relation>,
}

fn fresh_columns(relation: &Relation, nullable: bool) -> Vec<Column> {
    relation
        .output
        .iter()
        .map(|attribute| Column::fresh(attribute.column.data_type.clone(), nullable || attribute.column.nullable))
        .collect()
}

/// Whether the last round's rows reach the top through only the operators that work round by round.
fn check_recursive_use(plan: &Logical, table: ColumnId) -> Result<bool> {
    if matches!(plan.node(), Node::Previous { id, .. } if *id == table) {
        return Ok(true);
    }
    let used = plan
        .inputs()
        .iter()
        .map(|input| firesteel_types::descend(|| check_recursive_use(input, table)))
        .collect::<Result<Vec<_>>>()?;
    let misplaced = match plan.node() {
        Node::Aggregate { calls, keys } => used[0] && (!calls.is_empty() || keys.is_empty()),
        Node::Window { .. } | Node::Sort { .. } => used[0],
        Node::Join(Join { kind: JoinKind::Left, .. }) => used[1],
        Node::Join(Join { kind: JoinKind::Right, .. }) => used[0],
        Node::Join(Join { kind: JoinKind::Full, .. }) => used[0] || used[1],

        _ => false,
    };
    if misplaced {
        bail!(
            Analysis,
            "INVALID_RECURSIVE_REFERENCE.PLACE",
            "A recursive table cannot be used under an aggregate, a window or a sort, or on the optional side of a join."
        );
    }
    Ok(used.contains(&true))
}

impl Analyzer<'_> {
    pub(super) fn common_table(&mut self, name: &[String]) -> Result<Option<Relation>> {
        let [name] = name else { return Ok(None) };
        let Some(table) = self.common_tables.iter().rev().find(|table| self.settings.names_match(&table.name, name))
        else {
            return Ok(None);
        };
        let Some(relation) = &table.relation else {
            bail!(Analysis, "INVALID_RECURSIVE_CTE", "`{name}` can use itself only in the second query of a UNION ALL.")
        };
        Ok(Some(relation.with_fresh_ids().qualified(std::slice::from_ref(&table.name))))
    }

    pub(super) fn with_tables(
        &mut self,
        tables: &[ast::CommonTable],
        recursive: bool,
        body: &Plan,
    ) -> Result<Relation> {
        if let Some([repeated, _]) =
            tables.iter().array_combinations().find(|[a, b]| self.settings.names_match(&a.name, &b.name))
        {
            bail!(Parse, "DUPLICATED_CTE_NAMES", "WITH defines `{}` twice.", repeated.name);
        }
        self.scoped(|this| {
            for table in tables {
                let relation = if recursive {
                    this.scoped(|this| this.recursive(table, &table.query))?
                } else {
                    this.defined(table, &table.query)?
                };
                this.common_tables
                    .push(CommonTable { name: table.name.clone(), relation: Some(evaluated_once(relation)) });
            }
            this.relation(body)
        })
    }

    fn scoped(&mut self, work: impl FnOnce(&mut Self) -> Result<Relation>) -> Result<Relation> {
        let outside = self.common_tables.len();
        let outcome = work(self);
        self.common_tables.truncate(outside);
        outcome
    }

    fn defined(&mut self, table: &ast::CommonTable, query: &Plan) -> Result<Relation> {
        let relation = self.relation(query)?;
        if table.columns.is_empty() { Ok(relation) } else { Self::rename(relation, &table.columns) }
    }

    fn recursive(&mut self, table: &ast::CommonTable, query: &Plan) -> Result<Relation> {
        let own = self.common_tables.len();
        self.common_tables.push(CommonTable { name: table.name.clone(), relation: None });
        // Tables defined inside may use the recursive one, so each of the two queries gets its own.
        let (union, inner) = match &query.kind {
            PlanKind::With { tables, recursive, body } => (&body.kind, Some((tables, *recursive))),
            other => (other, None),
        };
        let union = match union {
            PlanKind::SetOperation(union) if union.operator == SetOperator::Union => union,
            _ => return self.defined(table, query),
        };
        let within = |part: &std::sync::Arc<Plan>| match inner {
            Some((tables, recursive)) => {
                PlanKind::With { tables: tables.clone(), recursive, body: part.clone() }.plan()
            }
            None => part.clone(),
        };
        let anchor = self
            .defined(table, &within(&union.left))
            .or_else(|cause| inner.map_or(Err(cause), |_| self.defined(table, &union.left)))?;
        let id = ColumnId::fresh();
        let previous = Logical::new(Node::Previous { id, columns: fresh_columns(&anchor, true) }, Vec::new());
        self.common_tables[own].relation = Some(named_like(&anchor, previous));
        let step = self.relation(&within(&union.right))?;
        if !check_recursive_use(&step.logical, id)? {
            return self.defined(table, query);
        }
        if !union.all {
            bail!(Analysis, "UNION_NOT_SUPPORTED_IN_RECURSIVE_CTE", "A recursive table needs UNION ALL.");
        }
        let types: Vec<_> = anchor.output.iter().map(|attribute| attribute.column.data_type.as_nullable()).collect();
        if !self.common_types("UNION", &anchor, &step)?.iter().zip(&types).all(|(wider, own)| wider.same_as(own)) {
            bail!(
                Analysis,
                "CANNOT_MERGE_INCOMPATIBLE_DATA_TYPE",
                "The recursive query of `{}` gives wider types than its anchor. Cast the anchor's columns.",
                table.name
            );
        }
        let limit = |limit: Option<i64>| limit.and_then(|limit| usize::try_from(limit).ok());
        let max_levels = limit(table.max_recursion.or(self.settings.number("spark.sql.cteRecursionLevelLimit")));
        let max_rows = limit(self.settings.number("spark.sql.cteRecursionRowLimit"));
        let node = Node::Recursive { id, columns: fresh_columns(&anchor, true), max_levels, max_rows };
        Ok(named_like(&anchor, Logical::new(node, vec![anchor.plan(), self.widened(&step, &types)?])))
    }
}

/// Every use of a table with random values must see the same ones.
fn evaluated_once(relation: Relation) -> Relation {
    let varies_by_round = || relation.logical.contains(&mut |plan| matches!(plan.node(), Node::Previous { .. }));
    if !relation.logical.is_volatile() || relation.logical.is_correlated() || varies_by_round() {
        return relation;
    }
    named_like(
        &relation,
        relation.plan().under(Node::Shared { id: ColumnId::fresh(), columns: fresh_columns(&relation, false) }),
    )
}
