//! From the protocol's messages to the unresolved plan, and from types and values back.

mod expression;
mod graph;
mod graph_messages;
mod literal;
mod local;
mod matrix;
mod ml;
mod nearest;
mod python;
mod relation;
mod statistic;
mod stream;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use firesteel::{Frame, Job, Session};
use firesteel_plan::{Name, Options, Plan};
use firesteel_types::{Result, Settings};

pub(crate) use literal::export_literal;
pub(crate) use types::export_type;

use crate::client::Client;
use crate::{Service, proto};

/// Converts one request. A relation that stands for a command or for rendered text is run on the way.
pub(crate) struct Converter<'a> {
    pub service: &'a Service,
    pub client: &'a Client,
    pub session: Session,
    settings: Arc<Settings>,
    /// The relations that subquery expressions name by plan id.
    references: HashMap<i64, Arc<Plan>>,
    /// Whether some SQL was a command, and so has had its effect.
    pub ran_command: bool,
}

impl<'a> Converter<'a> {
    pub fn new(service: &'a Service, client: &'a Client, job: &Job) -> Result<Self> {
        client.check_settings()?;
        let retained = service.retained.clone();
        let session = client.session.under(job).knowing(Arc::new(move |id| retained.lock().get(&id).cloned()));
        Ok(Self {
            service,
            client,
            settings: session.settings(),
            session,
            references: HashMap::new(),
            ran_command: false,
        })
    }

    pub fn frame(&mut self, relation: proto::Relation) -> Result<Frame> {
        let plan = self.relation(relation)?;
        self.session.frame(&plan)
    }

    /// A table's or a database's name.
    pub fn name(&self, text: &str) -> Result<Name> {
        firesteel_sql::parse_name(text, &self.settings)
    }
}

/// Sorted, so that equal maps give equal plans.
pub(crate) fn options(map: HashMap<String, String>) -> Options {
    let mut options = Vec::from_iter(map);
    options.sort();
    options
}
