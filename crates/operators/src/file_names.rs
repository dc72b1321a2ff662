//! `input_file_name()`: the scan below gives one more column, which is carried up to where the function is called.

use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Named, Node};
use firesteel_types::{DataType, Result, descend, unsupported};

use crate::Table;

fn is_file_name(expr: &Expr) -> bool {
    expr.as_function().is_some_and(|function| function.name == "input_file_name")
}

/// The same plan, with a column in place of the calls in its top node. Nothing if there are none.
pub fn resolve_file_names(plan: &Logical) -> Result<Option<Logical>> {
    let calls = |expr: &Expr| expr.is_volatile() && expr.contains(&mut is_file_name);
    match plan.node() {
        Node::Project(outputs) if outputs.iter().any(|named| calls(&named.expr)) => {}
        Node::Filter(condition) if calls(condition) => {}
        _ => return Ok(None),
    }
    let name = Column::fresh(DataType::String, false);
    let node = plan.node().map_exprs(&mut |expr| expr.replace(&mut |part| is_file_name(part).then(|| name.expr())));
    Ok(Some(with_file_name(&plan.inputs()[0], &name)?.under(node)))
}

fn with_last_column(summary: &Logical, column: &Column) -> Logical {
    match summary.node() {
        Node::Previous { id, columns } => {
            let wider = Node::Previous { id: *id, columns: [columns, std::slice::from_ref(column)].concat() };
            Logical::new(wider, Vec::new()).select(columns)
        }
        _ => summary.with_inputs(summary.inputs().iter().map(|input| with_last_column(input, column)).collect()),
    }
}

/// As in Spark, the name is empty for rows that no longer come straight from a file.
fn with_file_name(plan: &Logical, name: &Column) -> Result<Logical> {
    let below = |input: &Logical, name: &Column| descend(|| with_file_name(input, name));
    Ok(match plan.node() {
        Node::Scan { source, fields }
            if let Some(field) = Table::of(source.as_ref()).and_then(|table| table.0.file_name_field()) =>
        {
            Logical::new(
                Node::Scan { source: source.clone(), fields: [&fields[..], &[(field, name.clone())]].concat() },
                Vec::new(),
            )
        }
        Node::Project(outputs) => {
            below(&plan.inputs()[0], name)?.under(Node::Project([&outputs[..], &[Named::pass(name)]].concat()))
        }
        Node::Filter(_) | Node::Limit { .. } | Node::Sample { .. } | Node::Generate { .. } => {
            plan.with_inputs(vec![below(&plan.inputs()[0], name)?])
        }
        Node::Union(columns) => {
            let branch = |input: &Logical| {
                let own = Column::fresh(DataType::String, false);
                Ok(below(input, &own)?.select(&[input.columns(), &[own]].concat()))
            };
            Logical::new(
                Node::Union([&columns[..], std::slice::from_ref(name)].concat()),
                plan.inputs().iter().map(branch).collect::<Result<_>>()?,
            )
        }
        Node::Observe { .. } => {
            // Its summary takes the rows by position, and so must have a place for the name too.
            let (summary, own) = (&plan.inputs()[1], Column::fresh(DataType::String, false));
            let rows = below(&plan.inputs()[0], name)?.select(&[plan.columns(), std::slice::from_ref(name)].concat());
            plan.with_inputs(vec![rows, with_last_column(summary, &own)])
        }
        Node::Join(_) | Node::Shared { .. } => {
            return Err(unsupported!(
                "`input_file_name` after a join or a shared subquery: call it right after the read"
            ));
        }
        _ => plan.clone().extend(vec![Named { id: name.id, expr: Expr::literal("") }]),
    })
}
