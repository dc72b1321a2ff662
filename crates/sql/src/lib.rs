//! Spark SQL text to the unresolved plan.
//!
//! A recursive-descent parser, with no knowledge of tables, functions or how anything runs. Parameters are put into
//! the tree as expressions, so a value can never become syntax.

mod expr;
mod lexemes;
mod lexer;
mod parser;
mod query;
mod statement;
mod substitution;
mod types;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use firesteel_plan::{Expr, Name, Plan};
use firesteel_types::{DataType, Field, Literal, Result, Settings, bail};

pub use expr::decimal_literal;
pub use lexemes::{Lexeme, lexemes};
use lexer::Kind;
use parser::Parser;
pub use statement::*;
use substitution::substitute;
pub use types::{COLLATION_KEY, DEFAULT_KEY};

/// How the properties start that a view keeps for itself.
pub const VIEW_KEYS: &str = "firesteel.view.";
/// The property that holds the words after `WITH SCHEMA`.
pub const SCHEMA_MODE_KEY: &str = "firesteel.view.schemaMode";

/// The values of `:name` and `?`.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub named: HashMap<String, Expr>,
    pub positional: Vec<Expr>,
}

/// Computes a constant.
pub type Evaluate<'a> = &'a dyn Fn(&Expr) -> Result<Literal>;

/// What a statement's text may refer to while it is parsed.
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub parameters: &'a Parameters,
    /// For an `IDENTIFIER(..)` of anything but a literal.
    pub evaluate: Option<Evaluate<'a>>,
    /// The type of string literals, and of `STRING` with no `COLLATE`.
    pub string: DataType,
}

impl<'a> Context<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        static NONE: LazyLock<Parameters> = LazyLock::new(Parameters::default);
        Self { settings, parameters: &NONE, evaluate: None, string: DataType::String }
    }
}

pub fn parse_statement(text: &str, context: &Context) -> Result<Statement> {
    Parser::new(&substitute(text, context.settings)?, context).whole(Parser::statement)
}

pub fn parse_query(text: &str, settings: &Settings) -> Result<Arc<Plan>> {
    Parser::new(text, &Context::new(settings)).whole(Parser::query)
}

/// The query of a view whose default collation gives strings this type.
pub fn parse_view(text: &str, settings: &Settings, string: DataType) -> Result<Arc<Plan>> {
    Parser::new(text, &Context { string, ..Context::new(settings) }).whole(Parser::query)
}

/// An expression, which may have an alias.
pub fn parse_expression(text: &str, settings: &Settings) -> Result<Expr> {
    Parser::new(&substitute(text, settings)?, &Context::new(settings)).whole(Parser::named_expression)
}

/// The body of a function that returns a value: an expression, or a query that stands for its one value.
pub fn parse_function_body(text: &str, settings: &Settings) -> Result<Expr> {
    Parser::new(text, &Context::new(settings)).whole(|parser| {
        if parser.starts_query(0) { parser.query().map(Expr::ScalarSubquery) } else { parser.expression() }
    })
}

/// A table's name as SQL spells it.
pub fn parse_name(text: &str, settings: &Settings) -> Result<Name> {
    Parser::new(text, &Context::new(settings)).whole(Parser::name)
}

/// A table's name, and the alias that may follow it.
pub fn parse_target(text: &str, settings: &Settings) -> Result<(Name, Option<String>)> {
    Parser::new(text, &Context::new(settings)).whole(Parser::target)
}

pub fn parse_data_type(text: &str, settings: &Settings) -> Result<DataType> {
    Parser::new(text, &Context::new(settings)).whole(Parser::data_type)
}

/// A type such as `array<int>`, or columns such as `a INT, b STRING` as a struct.
pub fn parse_type_or_schema(text: &str, settings: &Settings) -> Result<DataType> {
    Parser::new(text, &Context::new(settings)).whole(Parser::type_or_schema)
}

/// Columns, as `a INT, b STRING` or as a struct type.
pub fn parse_schema(text: &str, settings: &Settings) -> Result<Vec<Field>> {
    match parse_type_or_schema(text, settings)? {
        DataType::Struct(fields) => Ok(fields.to_vec()),
        other => bail!(Parse, "PARSE_SYNTAX_ERROR", "A schema lists columns, but this is the type {}.", other.sql()),
    }
}

/// A DataFrame column's name: dots separate its parts, except inside backticks, and anything else goes.
pub fn parse_column_name(text: &str) -> Result<Name> {
    let (mut parts, mut rest) = (Vec::new(), text);
    loop {
        let quoted = lexer::backticked(rest);
        let (part, after) = rest.split_at(quoted.unwrap_or_else(|| rest.find(['.', '`']).unwrap_or(rest.len())));
        parts.push(if quoted.is_some() { part[1..part.len() - 1].replace("``", "`") } else { part.into() });
        match after.strip_prefix('.') {
            None if after.is_empty() => return Ok(parts),
            Some(next) if !part.is_empty() && !next.is_empty() => rest = next,
            _ => bail!(
                Analysis,
                "INVALID_ATTRIBUTE_NAME_SYNTAX",
                "The dots and backticks of the name {text} do not pair up."
            ),
        }
    }
}

/// The statements of a text, which semicolons separate outside `BEGIN .. END`. Comments between them are dropped.
pub fn split_statements(text: &str) -> Vec<&str> {
    let tokens = lexer::tokenize(text, true);
    let word = |at: usize| tokens.get(at).map_or("", |token| &text[token.range.clone()]);
    let (mut statements, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, token) in tokens.iter().enumerate() {
        if word(start).eq_ignore_ascii_case("BEGIN") {
            depth += nesting(word(at.wrapping_sub(1)), word(at), word(at + 1));
        }
        if token.kind == Kind::End || (word(at) == ";" && depth <= 0) {
            statements.extend((start < at).then(|| &text[tokens[start].range.start..tokens[at - 1].range.end]));
            (start, depth) = (at + 1, 0);
        }
    }
    statements
}

#[cfg(test)]
mod tests {
    use super::*;

    fn condition(text: &str) -> String {
        parse_query(text, &Settings::default()).map_or_else(|error| error.condition().into(), |_| "parsed".into())
    }

    #[test]
    fn depth_is_limited_however_it_is_reached() {
        let chain = |term: &str, count| term.repeat(count);
        let layered = (0..20).fold("1".to_string(), |inner, _| format!("({inner}{})", chain("+1", 100)));
        let doubling =
            (0..40).fold("1".to_string(), |inner, _| format!("case {inner} when 1 then 1 when 2 then 2 end"));
        for deep in
            [doubling, chain("(", 10_000) + "1", chain("1+", 10_000) + "1", chain("not ", 10_000) + "true", layered]
        {
            assert_eq!(condition(&format!("select {deep}")), "FAILED_TO_PARSE_TOO_COMPLEX");
        }
        assert_eq!(condition(&format!("select {}true", chain("a=1 or ", 10_000))), "parsed");
        assert_eq!(condition(&format!("{}select 1", chain("select 1 union all ", 10_000))), "parsed");
    }

    #[test]
    fn a_syntax_error_points_at_its_place() {
        let error = parse_query("select a from t where a = = 1", &Settings::default()).unwrap_err();
        assert!(
            error.to_string().ends_with("\n  select a from t where a = = 1\n                            ^"),
            "{error}"
        );
    }

    #[test]
    fn scripts_split_only_at_real_semicolons() {
        assert_eq!(split_statements("select ';'; -- a;b\nselect `x;y`;;"), ["select ';'", "select `x;y`"]);
        let script = "BEGIN IF a THEN SELECT CASE WHEN b THEN 1 END; END IF; CASE WHEN c THEN SELECT 2; END CASE; END";
        assert_eq!(split_statements(&format!("{script}; select begin; end")), [script, "select begin", "end"]);
    }

    #[test]
    fn column_names_split_outside_backticks() {
        assert_eq!(parse_column_name("a b.`c.``d`").unwrap(), ["a b", "c.`d"]);
        assert!(parse_column_name("a..b").is_err() && parse_column_name("`a").is_err());
    }
}
