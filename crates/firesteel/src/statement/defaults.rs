//! The word `DEFAULT`, where a query gives the values of columns or of variables.

use std::sync::Arc;

use firesteel_plan::{Expr, Plan, PlanKind};
use firesteel_types::Result;

/// Replaces the word where it stands for a whole value, by the default of the target at that position.
pub(super) fn with_defaults(
    query: &Arc<Plan>,
    default_at: &dyn Fn(usize) -> Result<Option<Expr>>,
) -> Result<Arc<Plan>> {
    let mut kind = query.kind.clone();
    let rows = match &mut kind {
        PlanKind::Values(rows) => rows.as_mut_slice(),
        PlanKind::Project { columns, .. } => std::slice::from_mut(columns),
        PlanKind::Limit { input, .. }
        | PlanKind::Offset { input, .. }
        | PlanKind::Sort { input, .. }
        | PlanKind::Alias { input, .. }
        | PlanKind::With { body: input, .. } => {
            *input = firesteel_types::descend(|| with_defaults(input, default_at))?;
            &mut []
        }
        _ => return Ok(query.clone()),
    };
    for (position, value) in rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
        if matches!(value, Expr::Column { parts, .. } if parts.join(".").eq_ignore_ascii_case("default"))
            && let Some(default) = default_at(position)?
        {
            *value = default;
        }
    }
    Ok(Arc::new(Plan { kind, id: query.id }))
}
