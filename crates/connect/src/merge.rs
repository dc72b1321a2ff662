//! `DataFrame.mergeInto`. Firesteel's `DeltaTable` also sends its updates and deletes so, with no source and one action,
//! and puts an alias after the table's name.

use firesteel_plan::Expr;
use firesteel_sql::{Condition, Merge, MergeClause, RowAction, RowChange, RowChangeKind, Statement};
use firesteel_types::{Result, bail, error};

use crate::convert::Converter;
use crate::decode::required;
use crate::proto::merge_action::ActionType;
use crate::proto::{self, Expression, expression::ExprType};

impl Converter<'_> {
    pub(crate) fn merge_into(&mut self, request: proto::MergeIntoTableCommand) -> Result<()> {
        let (table, alias) = firesteel_sql::parse_target(&request.target_table_name, &self.session.settings())?;
        let clauses =
            |actions: Vec<Expression>| actions.into_iter().map(|it| self.clause(it)).collect::<Result<Vec<_>>>();
        let (mut matched, not_matched) = (clauses(request.match_actions)?, clauses(request.not_matched_actions)?);
        let not_matched_by_source = clauses(request.not_matched_by_source_actions)?;
        let on = request.merge_condition.map(|condition| self.condition(condition)).transpose()?;
        let kind = match request.source_table_plan {
            None => RowChangeKind::Where(on, required(matched.pop(), "action")?.action),
            Some(_) if matched.is_empty() && not_matched.is_empty() && not_matched_by_source.is_empty() => {
                bail!(Runtime, "NO_MERGE_ACTION_SPECIFIED", "A merge needs at least one action.")
            }
            Some(source) => RowChangeKind::Merge(Merge {
                source: self.relation(source)?,
                on: required(on, "condition")?,
                evolves_schema: request.with_schema_evolution,
                matched,
                not_matched,
                not_matched_by_source,
            }),
        };
        self.session.run(Statement::ChangeRows(Box::new(RowChange { table, alias, kind }))).map(drop)
    }

    /// Only one that was given as text has any.
    pub(crate) fn condition(&self, message: Expression) -> Result<Condition> {
        let text = if let Some(ExprType::ExpressionString(it)) = &message.expr_type {
            it.expression.clone()
        } else {
            String::new()
        };
        Ok(Condition { expr: self.expression(message)?, text })
    }

    fn clause(&self, message: Expression) -> Result<MergeClause> {
        let action = required(
            message.expr_type.and_then(|it| if let ExprType::MergeAction(action) = it { Some(action) } else { None }),
            "action",
        )?;
        let (kind, proto::MergeAction { condition, assignments, .. }) = (action.action_type(), *action);
        let assignment = |it: proto::merge_action::Assignment| match self.needed(it.key)? {
            Expr::Column { parts, .. } => Ok((parts, self.needed(it.value)?)),
            _ => Err(error!(Analysis, "DELTA_MERGE_UNRESOLVED_EXPRESSION", "Only a column can be set.")),
        };
        let action = match kind {
            ActionType::Delete => RowAction::Delete,
            ActionType::InsertStar | ActionType::UpdateStar => RowAction::AssignAll,
            _ => RowAction::Assign(assignments.into_iter().map(assignment).collect::<Result<_>>()?),
        };
        Ok(MergeClause { condition: condition.map(|it| self.expression(*it)).transpose()?, action })
    }
}
