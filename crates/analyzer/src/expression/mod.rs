//! Resolves expressions, and gives each the title that Spark would name its column by.

mod call;
mod column;
mod equivalence;
mod frame_column;
mod literal;
mod nested;
mod padding;
mod session_window;
mod special;
mod sql_function;
mod star;
mod subquery;
mod time_window;
mod window;

use std::sync::Arc;

use firesteel_expr::{CastMode, Expr, SortKey, cast};
use firesteel_plan as ast;
use firesteel_types::{Result, bail, descend};

pub(crate) use column::{find, unresolved_column};
pub(crate) use equivalence::equivalent;
pub(crate) use session_window::SESSION_COLUMN;
pub use special::SPECIAL_FUNCTIONS;

use crate::Analyzer;
use crate::relation::Attribute;

#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub expr: Expr,
    /// How it reads inside a larger expression's name.
    pub title: String,
    /// The name of a column that holds just this, where that is not the title.
    pub name: Option<String>,
    /// Present when it is a column of the input, unchanged.
    pub qualifier: Option<Arc<[String]>>,
    pub metadata: Option<Arc<str>>,
    pub aliased: bool,
}

impl Resolved {
    pub fn new(expr: Expr, title: impl Into<String>) -> Self {
        Self { expr, title: title.into(), name: None, qualifier: None, metadata: None, aliased: false }
    }

    pub fn named(expr: Expr, name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::new(expr, name) }
    }

    pub fn of(attribute: &Attribute) -> Self {
        Self {
            qualifier: Some(attribute.qualifier.clone()),
            metadata: attribute.metadata.clone(),
            ..Self::named(attribute.expr(), &attribute.name)
        }
    }

    pub fn column_name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.title)
    }

    pub fn alias(self, name: &str, metadata: Option<&str>) -> Self {
        let metadata = metadata.map(Arc::from).or(self.metadata).filter(|json| &**json != "{}");
        Self { title: format!("{} AS {name}", self.title), metadata, aliased: true, ..Self::named(self.expr, name) }
    }
}

impl Analyzer<'_> {
    pub(crate) fn resolve(&mut self, expr: &ast::Expr) -> Result<Resolved> {
        let around = self.level.is_negated;
        self.level.is_negated = subquery::is_negated_within(expr, around);
        let resolved = self.resolve_node(expr);
        self.level.is_negated = around;
        resolved
    }

    fn resolve_node(&mut self, expr: &ast::Expr) -> Result<Resolved> {
        descend(|| match expr {
            ast::Expr::Literal(literal) => self.literal(literal.clone()),
            ast::Expr::TypedText { kind, text, span } => {
                self.typed_text(kind, text).map_err(|error| error.at(span.as_ref()))
            }
            ast::Expr::Column { parts, plan_id: Some(id), .. } => self.frame_column(*id, parts),
            ast::Expr::Column { parts, plan_id: None, span } => {
                self.column(parts).map_err(|error| error.at(span.as_ref()))
            }
            ast::Expr::Star { .. } | ast::Expr::Regex { .. } => match <[_; 1]>::try_from(self.expand(expr)?) {
                Ok([only]) if matches!(expr, ast::Expr::Regex { .. }) => Ok(only),
                _ => bail!(
                    Analysis,
                    "INVALID_USAGE_OF_STAR_OR_REGEX",
                    "`*` stands for several columns, and one value is needed here."
                ),
            },
            ast::Expr::Ordinal(position) => {
                let output = &self.level.input.output;
                match usize::try_from(*position - 1).ok().and_then(|index| output.get(index)) {
                    Some(attribute) => Ok(Resolved::of(attribute)),
                    None => bail!(
                        Analysis,
                        "ORDER_BY_POS_OUT_OF_RANGE",
                        "Position {position} is not among the {} selected columns.",
                        output.len()
                    ),
                }
            }
            ast::Expr::Alias { child, names, metadata } => match names.as_slice() {
                [name] => Ok(self.resolve(child)?.alias(name, metadata.as_deref())),
                _ => bail!(
                    Analysis,
                    "MULTI_ALIAS_WITHOUT_GENERATOR",
                    "Only a generator takes several names: ({}).",
                    names.join(", ")
                ),
            },
            ast::Expr::Cast { child, to, mode, span } => {
                let child = self.resolve(child)?;
                let (mode, keyword) = match mode {
                    ast::CastMode::Session => (CastMode::of(self.settings), "CAST"),
                    ast::CastMode::Legacy => (CastMode::Legacy, "CAST"),
                    ast::CastMode::Ansi => (CastMode::Ansi, "CAST"),
                    ast::CastMode::Try => (CastMode::Try, "TRY_CAST"),
                };
                let to = to.without_length_limits();
                let expr = cast(child.expr, &to, mode, self.settings).map_err(|error| error.at(span.as_ref()))?;
                let title =
                    if to.is_nested() { child.title } else { format!("{keyword}({} AS {})", child.title, to.sql()) };
                Ok(Resolved { name: child.name, ..Resolved::new(expr.unlike_literal(), title) })
            }
            ast::Expr::Function(function) => {
                self.function(function, None).map_err(|error| error.at(function.span.as_ref()))
            }
            ast::Expr::Case { branches, otherwise } => {
                let parts =
                    branches.iter().flat_map(|(condition, value)| [condition, value]).chain(otherwise.as_deref());
                let parts = parts.map(|part| self.resolve(part)).collect::<Result<Vec<_>>>()?;
                self.titled_call("when", parts)
            }
            ast::Expr::Extract { child, key } => {
                let (child, key) = (self.resolve(child)?, self.resolve(key)?);
                self.extract(child, key)
            }
            ast::Expr::UpdateFields { child, path, value } => {
                let child = self.resolve(child)?;
                let value = value.as_deref().map(|value| self.resolve(value)).transpose()?;
                self.update_fields(child, path, value)
            }
            ast::Expr::Lambda { .. } => {
                bail!(
                    Analysis,
                    "INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION",
                    "Only a higher-order function takes a lambda."
                )
            }
            ast::Expr::NamedArgument { name, .. } => {
                bail!(Analysis, "NAMED_PARAMETERS_NOT_SUPPORTED", "`{name} =>` is not allowed here.")
            }
            ast::Expr::Window { function, window } => match &**function {
                ast::Expr::Function(function) => {
                    self.function(function, Some(window)).map_err(|error| error.at(function.span.as_ref()))
                }
                ast::Expr::Python { function, args } => self.python_call(function, args, Some(window)),
                _ => bail!(
                    Analysis,
                    "UNSUPPORTED_EXPR_FOR_WINDOW",
                    "Only a window or aggregate function can be computed over a window."
                ),
            },
            ast::Expr::Python { function, args } => self.python_call(function, args, None),
            ast::Expr::ScalarSubquery(query) => self.scalar_subquery(query),
            ast::Expr::Exists(query) => self.exists(query),
            ast::Expr::InSubquery { values, query } => self.in_subquery(values, query),
            ast::Expr::Table(_) => bail!(
                Analysis,
                "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
                "Only a table function written in Python takes a table."
            ),
            ast::Expr::SortOrder(order) => self.resolve(&order.expr),
        })
    }

    /// For `HAVING` and `ORDER BY`, where a name may be both a select alias and a column below it.
    pub(crate) fn resolve_either_way(&mut self, expr: &ast::Expr) -> Result<Resolved> {
        match self.resolve(expr) {
            Err(cause)
                if ["INVALID_EXTRACT_BASE_FIELD_TYPE", "FIELD_NOT_FOUND", "AMBIGUOUS_REFERENCE"]
                    .contains(&cause.condition())
                    && !self.level.second_reading =>
            {
                self.level.second_reading = true;
                let second = self.resolve(expr);
                self.level.second_reading = false;
                second.map_err(|_| cause)
            }
            first => first,
        }
    }

    pub(crate) fn typed(&mut self, expr: &ast::Expr) -> Result<Expr> {
        Ok(self.resolve(expr)?.expr)
    }

    /// Resolves a list in which a star stands for its columns.
    pub(crate) fn resolve_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Resolved>> {
        let mut resolved = Vec::new();
        for expr in exprs {
            resolved.extend(self.expand(expr)?);
        }
        Ok(resolved)
    }

    /// The keys, and their title.
    pub(crate) fn sort_keys(&mut self, order: &[ast::SortOrder]) -> Result<(Vec<SortKey>, String)> {
        let (mut keys, mut titles) = (Vec::new(), Vec::new());
        for key in order {
            let Resolved { expr, title, .. } = self.resolve_either_way(&key.expr)?;
            if !expr.data_type().is_orderable() {
                bail!(
                    Analysis,
                    "DATATYPE_MISMATCH.INVALID_ORDERING_TYPE",
                    "`{title}` is a {}, which has no order.",
                    expr.data_type().sql()
                );
            }
            let (direction, nulls) =
                (if key.ascending { "ASC" } else { "DESC" }, if key.nulls_first { "FIRST" } else { "LAST" });
            titles.push(format!("{title} {direction} NULLS {nulls}"));
            keys.push(SortKey { expr, descending: !key.ascending, nulls_first: key.nulls_first });
        }
        Ok((keys, titles.join(", ")))
    }

    fn titled_call(&self, name: &str, args: Vec<Resolved>) -> Result<Resolved> {
        let (exprs, titles): (Vec<_>, Vec<_>) = args.into_iter().map(|arg| (arg.expr, arg.title)).unzip();
        let title = firesteel_functions::lookup(name).map(|definition| definition.title_for(name, &titles));
        Ok(Resolved::new(self.call(name, exprs)?, title.unwrap_or_default()))
    }
}
