//! What a view gives after the tables under it have changed, as its `WITH SCHEMA` clause says.

use firesteel_analyzer::Relation;
use firesteel_expr::can_up_cast;
use firesteel_plan::{self as ast, Expr, PlanKind};
use firesteel_sql::{SCHEMA_MODE_KEY, VIEW_KEYS};
use firesteel_types::{Field, Result, bail, error};
use itertools::Itertools;

use crate::scope::Scope;

/// The names that the query gave when the view was made, as JSON. A view that lacks it is matched by position.
const QUERY_NAMES_KEY: &str = "firesteel.view.queryNames";

/// Whether a property is one of those that users do not see.
pub(crate) fn is_hidden(key: &str) -> bool {
    key.starts_with(VIEW_KEYS)
}

pub(crate) fn names_property(query: &[Field]) -> (String, String) {
    (QUERY_NAMES_KEY.into(), serde_json::json!(query.iter().map(|field| &*field.name).collect_vec()).to_string())
}

pub(crate) struct ViewSchema<'a> {
    pub mode: &'a str,
    query_names: Option<Vec<String>>,
}

impl<'a> ViewSchema<'a> {
    pub fn of(properties: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let mut schema = Self { mode: "COMPENSATION", query_names: None };
        for (key, value) in properties {
            match key.as_str() {
                SCHEMA_MODE_KEY => schema.mode = value,
                QUERY_NAMES_KEY => schema.query_names = serde_json::from_str(value).ok(),
                _ => {}
            }
        }
        schema
    }

    pub fn evolves(&self) -> bool {
        self.mode.ends_with("EVOLUTION")
    }

    /// The query's rows under the columns that the view was made with.
    pub fn apply(&self, scope: &Scope, query: Relation, columns: &[Field]) -> Result<Relation> {
        let now = query.fields();
        if now == columns || self.mode == "EVOLUTION" {
            return Ok(query);
        }
        let query = match &self.query_names {
            Some(names) if names.iter().map(String::as_str).eq(now.iter().map(|field| &*field.name)) => query,
            Some(names) => by_name(scope, &query, names.iter().map(String::as_str))?,
            None if now.len() == columns.len() => query,
            None => by_name(scope, &query, columns.iter().map(|field| &*field.name))?,
        };
        let now = query.fields();
        if self.evolves() || now.iter().zip(columns).all(|(now, then)| now.data_type == then.data_type) {
            return Ok(Relation::of(query.plan(), columns));
        }
        let mut converted = Vec::new();
        for (position, (now, then)) in now.iter().zip(columns).enumerate() {
            if self.mode == "BINDING" && !can_up_cast(&now.data_type, &then.data_type) {
                let (now, then) = (now.data_type.sql(), then.data_type.sql());
                bail!(
                    Analysis,
                    "CANNOT_UP_CAST_DATATYPE",
                    "A column of the view is {then}, and its query now gives {now}."
                );
            }
            let (child, to) = (Expr::Ordinal(position as i64 + 1).into(), then.data_type.as_nullable());
            converted.push(Expr::Cast { child, to, mode: ast::CastMode::Ansi, span: None });
        }
        let converted = scope.analyze(&PlanKind::Project { input: query.to_plan(), columns: converted }.plan())?;
        Ok(Relation::of(converted.plan(), columns))
    }
}

fn by_name<'a>(scope: &Scope, query: &Relation, names: impl Iterator<Item = &'a str>) -> Result<Relation> {
    let chosen = PlanKind::Project { input: query.to_plan(), columns: names.map(Expr::column).collect() };
    scope.analyze(&chosen.plan()).map_err(|cause| {
        error!(
            Analysis,
            "INCOMPATIBLE_VIEW_SCHEMA_CHANGE",
            "The view's query no longer gives its columns. Make it again. {}",
            cause.message()
        )
    })
}
