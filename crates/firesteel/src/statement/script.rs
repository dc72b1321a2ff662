//! Runs a script. Each of its queries runs in its turn, and the last one's rows are the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_plan::{Expr, PlanKind};
use firesteel_sql::{ANY_ERROR, Handler, Label, Parameters, SessionCommand, Statement, Step};
use firesteel_types::arrow::value_at;
use firesteel_types::{DataType, Error, ErrorClass, Literal, Result, Value, bail, descend};
use parking_lot::RwLock;

use crate::session::{Locals, Variable};
use crate::{Frame, Session};

enum Flow<'a> {
    Next,
    Leave(&'a str),
    Iterate(&'a str),
}

impl<'a> Flow<'a> {
    /// What follows a loop whose body ended so, unless the loop goes round again.
    fn out_of(self, label: &Label) -> Option<Flow<'a>> {
        match self {
            Flow::Next => None,
            Flow::Iterate(name) if Some(name) == label.as_deref() => None,
            Flow::Leave(name) if Some(name) == label.as_deref() => Some(Flow::Next),
            outer => Some(outer),
        }
    }
}

struct Run<'a> {
    parameters: &'a Parameters,
    result: Option<Frame>,
}

/// The one that names the error most closely. What Firesteel lacks is never taken for an error of the script's.
fn handler_for<'a>(handlers: &'a [Handler], cause: &Error) -> Option<&'a Handler> {
    let condition = cause.condition();
    if cause.class() == ErrorClass::Internal || condition == "UNSUPPORTED_FEATURE" {
        return None;
    }
    let names = [condition, condition.split('.').next()?, ANY_ERROR];
    names.iter().find_map(|name| handlers.iter().find(|handler| handler.conditions.iter().any(|it| it == name)))
}

impl Session {
    pub(super) fn script(&self, script: &Step, parameters: &Parameters) -> Result<Frame> {
        let mut run = Run { parameters, result: None };
        run.step(self, script)?;
        run.result.map_or_else(|| self.nothing(), |result| self.frame(&result.plan()))
    }

    /// A handle that also sees these variables, and declares its own among them.
    fn within(&self, label: &Label, variables: BTreeMap<String, Variable>) -> Self {
        let mut inner = self.clone();
        inner.locals.push(Arc::new(Locals { label: label.clone(), variables: RwLock::new(variables) }));
        inner
    }
}

impl Run<'_> {
    fn query(&self, session: &Session, text: &str) -> Result<Frame> {
        session.run(session.parse(text, self.parameters)?)
    }

    fn holds(&self, session: &Session, condition: &str) -> Result<bool> {
        let frame = self.query(session, condition)?;
        if !matches!(&frame.fields()[..], [only] if only.data_type == DataType::Boolean) {
            bail!(Analysis, "INVALID_BOOLEAN_STATEMENT", "`{condition}` does not give true or false.");
        }
        let batches = session.batches(&frame)?;
        Ok(batches.first().is_some_and(|batch| value_at(batch.column(0), 0) == Value::Boolean(true)))
    }

    fn steps<'a>(&mut self, session: &Session, steps: &'a [Step]) -> Result<Flow<'a>> {
        session.job.check()?;
        for step in steps {
            match descend(|| self.step(session, step))? {
                Flow::Next => {}
                jump => return Ok(jump),
            }
        }
        Ok(Flow::Next)
    }

    fn step<'a>(&mut self, session: &Session, step: &'a Step) -> Result<Flow<'a>> {
        match step {
            Step::Statement(text) => self.statement(session, text).map(|()| Flow::Next),
            Step::Leave(label) => Ok(Flow::Leave(label)),
            Step::Iterate(label) => Ok(Flow::Iterate(label)),
            Step::Block { label, handlers, body } => {
                let inner = session.within(label, BTreeMap::new());
                let flow = self.steps(&inner, body).or_else(|cause| match handler_for(handlers, &cause) {
                    Some(handler) => self.steps(&inner, std::slice::from_ref(&handler.action)),
                    None => Err(cause),
                })?;
                Ok(flow.out_of(label).unwrap_or(Flow::Next))
            }
            Step::Branches(branches) => {
                for (condition, body) in branches {
                    if condition.as_ref().map_or(Ok(true), |condition| self.holds(session, condition))? {
                        return self.steps(session, body);
                    }
                }
                Ok(Flow::Next)
            }
            Step::Loop { label, as_long_as, body, until } => {
                while as_long_as.as_ref().map_or(Ok(true), |condition| self.holds(session, condition))? {
                    if let Some(flow) = self.steps(session, body)?.out_of(label) {
                        return Ok(flow);
                    } else if until.as_ref().map_or(Ok(false), |condition| self.holds(session, condition))? {
                        break;
                    }
                }
                Ok(Flow::Next)
            }
            Step::For { label, row: name, query, body } => {
                let frame = self.query(session, query)?;
                let (fields, batches) = (frame.fields(), session.batches(&frame)?);
                for (batch, row) in batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
                {
                    let variables = fields.iter().zip(batch.columns()).map(|(field, column)| {
                        let value = Literal::new(value_at(column, row), field.data_type.clone());
                        (session.key(&field.name), Variable { default: Expr::Literal(value.clone()), value })
                    });
                    if let Some(flow) = self.steps(&session.within(name, variables.collect()), body)?.out_of(label) {
                        return Ok(flow);
                    }
                }
                Ok(Flow::Next)
            }
        }
    }

    fn statement(&mut self, session: &Session, text: &str) -> Result<()> {
        let statement = session.parse(text, self.parameters)?;
        let asks =
            matches!(statement, Statement::Query(_) | Statement::Session(SessionCommand::ExecuteImmediate { .. }));
        let frame = session.run(statement)?;
        if asks && !frame.fields().is_empty() {
            let rows = PlanKind::Local { fields: frame.fields().into(), batches: session.batches(&frame)? };
            self.result = Some(session.frame(&rows.plan())?);
        }
        Ok(())
    }
}
