//! The `FROM` clause: tables, subqueries, joins, samples and lateral views.

use std::sync::Arc;

use firesteel_plan::{Expr, Function, Join, JoinCriteria, JoinKind, Plan, PlanKind};
use firesteel_types::{Result, error, unsupported};

use crate::lexer::Kind;
use crate::parser::Parser;

/// These can never be a table's alias.
const JOIN_WORDS: &[&str] = &[
    "ANTI",
    "CROSS",
    "EXCEPT",
    "FULL",
    "INNER",
    "INTERSECT",
    "JOIN",
    "LATERAL",
    "LEFT",
    "MINUS",
    "NATURAL",
    "ON",
    "RIGHT",
    "SEMI",
    "UNION",
    "USING",
];

const JOIN_KINDS: &[(&str, JoinKind)] = &[
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("CROSS JOIN", JoinKind::Cross),
    ("LEFT JOIN", JoinKind::Left),
    ("LEFT OUTER JOIN", JoinKind::Left),
    ("RIGHT JOIN", JoinKind::Right),
    ("RIGHT OUTER JOIN", JoinKind::Right),
    ("FULL JOIN", JoinKind::Full),
    ("FULL OUTER JOIN", JoinKind::Full),
    ("SEMI JOIN", JoinKind::Semi),
    ("LEFT SEMI JOIN", JoinKind::Semi),
    ("ANTI JOIN", JoinKind::Anti),
    ("LEFT ANTI JOIN", JoinKind::Anti),
];

impl Parser<'_> {
    /// A comma is an inner join that binds as tightly as any other.
    pub fn source_clause(&mut self) -> Result<Arc<Plan>> {
        self.expect("FROM")?;
        self.eat("LATERAL");
        let mut plan = self.relation()?;
        while self.eat(",") {
            let lateral = self.eat("LATERAL");
            let right = self.relation_primary()?;
            let join = Join { left: plan, right, kind: JoinKind::Inner, criteria: JoinCriteria::None, lateral };
            plan = self.extensions(PlanKind::Join(join).plan())?;
            self.deepen()?;
        }
        let start = self.at;
        let plan = self.lateral_views(plan)?;
        if self.at > start && self.is_pivot() {
            let message = "LATERAL VIEW cannot be in the same FROM as PIVOT or UNPIVOT.";
            return Err(self.refuse(start, "NOT_ALLOWED_IN_FROM.LATERAL_WITH_PIVOT", message));
        }
        Ok(plan)
    }

    fn relation(&mut self) -> Result<Arc<Plan>> {
        let first = self.relation_primary()?;
        self.extensions(first)
    }

    fn extensions(&mut self, mut plan: Arc<Plan>) -> Result<Arc<Plan>> {
        while self.is_join() || self.is_pivot() {
            plan = if self.is_pivot() { self.pivot_or_unpivot(plan)? } else { self.join(plan)? };
            self.deepen()?;
        }
        Ok(plan)
    }

    pub(super) fn is_join(&self) -> bool {
        self.is("NATURAL") || JOIN_KINDS.iter().any(|(phrase, _)| self.is(phrase))
    }

    pub(super) fn join(&mut self, left: Arc<Plan>) -> Result<Arc<Plan>> {
        let (start, natural) = (self.at, self.eat("NATURAL"));
        let kind = self.choose(JOIN_KINDS).ok_or_else(|| self.expected("JOIN"))?;
        let lateral = self.eat("LATERAL");
        let right = self.relation_primary()?;
        let criteria = if natural {
            JoinCriteria::Natural
        } else if self.eat("ON") {
            JoinCriteria::On(self.expression()?)
        } else if self.eat("USING") {
            JoinCriteria::Using(self.identifiers()?)
        } else {
            JoinCriteria::None
        };
        if natural && (lateral || kind == JoinKind::Cross) {
            return Err(self.refuse(
                start,
                "INCOMPATIBLE_JOIN_TYPES",
                "A NATURAL join cannot be CROSS or LATERAL too.",
            ));
        } else if lateral && matches!(criteria, JoinCriteria::Using(_)) {
            return Err(self.refuse(
                start,
                "UNSUPPORTED_FEATURE.LATERAL_JOIN_USING",
                "A LATERAL join cannot have USING.",
            ));
        } else if lateral && !matches!(kind, JoinKind::Inner | JoinKind::Cross | JoinKind::Left) {
            return Err(self.refuse(
                start,
                "INVALID_LATERAL_JOIN_TYPE",
                "A LATERAL join must be INNER, CROSS or LEFT.",
            ));
        }
        Ok(PlanKind::Join(Join { left, right, kind, criteria, lateral }).plan())
    }

    pub fn relation_primary(&mut self) -> Result<Arc<Plan>> {
        let start = self.at;
        if self.is("VALUES") && !self.ends_at(1) && !self.is_any_at(1, &[",", "AS", "WHERE", "GROUP BY", "ORDER BY"]) {
            return self.inline_table();
        }
        let is_subquery = self.is("(") && self.starts_query(1);
        let plan = if is_subquery {
            self.enclosed(Self::query)?
        } else if self.is("(") {
            self.nested(|parser| parser.enclosed(Self::relation))?
        } else {
            let table = self.table()?;
            match &table.kind {
                PlanKind::Table { name, .. } if self.is("(") => self.table_function(start, name.join("."))?,
                _ => table,
            }
        };
        let plan = if self.is("TABLESAMPLE (") { self.sample(plan)? } else { plan };
        let alias =
            self.table_alias()?.or_else(|| is_subquery.then(|| ("__auto_generated_subquery_name".into(), Vec::new())));
        Ok(with_alias(plan, alias))
    }

    fn table_function(&mut self, start: usize, name: String) -> Result<Arc<Plan>> {
        if name.eq_ignore_ascii_case("json_table") {
            return Err(unsupported!("JSON_TABLE. Use `from_json` with `inline`"));
        }
        let function = self.function(start, name)?;
        if !function.name.eq_ignore_ascii_case("unnest") {
            return Ok(PlanKind::TableFunction(function).plan());
        }
        // The arrays are read side by side, and one that is null or shorter is filled with nulls.
        let count = function.args.len();
        let arrays = function.args.into_iter().map(|array| Expr::call("coalesce", [array, Expr::call("array", [])]));
        let rows = Function { name: "posexplode".into(), args: vec![Expr::call("arrays_zip", arrays)], ..function };
        let column = |index: usize| {
            let element =
                Expr::Extract { child: Expr::column("col").into(), key: Expr::literal(index.to_string()).into() };
            element.alias(if count == 1 { "col".into() } else { format!("col{index}") })
        };
        let ordinality = Expr::call("+", [Expr::column("pos"), Expr::literal(1_i64)]).alias("ordinality");
        let columns = (0..count).map(column).chain(self.eat("WITH ORDINALITY").then_some(ordinality)).collect();
        Ok(PlanKind::Project { input: PlanKind::TableFunction(rows).plan(), columns }.plan())
    }

    pub fn table(&mut self) -> Result<Arc<Plan>> {
        let (start, name) = (self.at, self.name()?);
        let span = self.span(start);
        let version = self.point_in_time()?;
        let mut options = if self.is("WITH (") && self.eat("WITH") { self.properties()? } else { Vec::new() };
        options.extend(version);
        Ok(PlanKind::Table { name, options, span }.plan())
    }

    fn table_alias(&mut self) -> Result<Option<(String, Vec<String>)>> {
        if !self.eat("AS") && (!self.is_bare_alias() || self.is_any_at(0, JOIN_WORDS)) {
            return Ok(None);
        }
        let name = self.strict_identifier()?;
        Ok(Some((name, if self.is("(") { self.identifiers()? } else { Vec::new() })))
    }

    pub(super) fn inline_table(&mut self) -> Result<Arc<Plan>> {
        self.expect("VALUES")?;
        let rows = self.list(|parser| match parser.expression()? {
            Expr::Function(row) if row.is_row() => Ok(row.args),
            single => Ok(vec![single]),
        })?;
        Ok(with_alias(PlanKind::Values(rows).plan(), self.table_alias()?))
    }

    pub(super) fn sample(&mut self, input: Arc<Plan>) -> Result<Arc<Plan>> {
        let start = self.at;
        self.expect("TABLESAMPLE (")?;
        let fraction = if self.eat("BUCKET") {
            let bucket = self.integer::<u32>()?;
            self.expect("OUT OF")?;
            f64::from(bucket) / f64::from(self.integer::<u32>()?)
        } else if self.is_at(1 + usize::from(self.is("-")), "PERCENT") {
            let sign = if self.eat("-") { -1.0 } else { 1.0 };
            let percent = self.word(0).parse::<f64>().ok().filter(|_| self.kind(0) == Kind::Number);
            let percent = percent.ok_or_else(|| self.expected("a number"))?;
            self.at += 2;
            sign * percent / 100.0
        } else {
            let count = self.expression()?;
            self.expect("ROWS )")?;
            self.after("REPEATABLE", |parser| parser.enclosed(Self::integer::<i64>))?;
            return Ok(PlanKind::Limit { input, count }.plan());
        };
        self.expect(")")?;
        if !(0.0..=1.0).contains(&fraction) {
            let refusal =
                error!(Parse, "_LEGACY_ERROR_TEMP_0064", "A sample's fraction is from 0 to 1, not {fraction}.");
            return Err(refusal.at(self.span(start).as_ref()));
        }
        let seed = self.after("REPEATABLE", |parser| parser.enclosed(Self::integer))?.unwrap_or_else(rand::random);
        Ok(PlanKind::Sample { input, lower: 0.0, upper: fraction, with_replacement: false, seed }.plan())
    }

    pub(super) fn lateral_views(&mut self, mut input: Arc<Plan>) -> Result<Arc<Plan>> {
        while self.eat("LATERAL VIEW") {
            let outer = self.eat("OUTER");
            let (start, name) = (self.at, self.name()?);
            let generator = self.function(start, name.join("."))?;
            let alias = if self.is("AS") { String::new() } else { self.identifier()? };
            let columns =
                if self.eat("AS") || self.is_bare_alias() { self.list(Self::identifier)? } else { Vec::new() };
            input = PlanKind::LateralView { input, generator, outer, alias, columns }.plan();
            self.deepen()?;
        }
        Ok(input)
    }
}

pub(super) fn with_alias(input: Arc<Plan>, alias: Option<(String, Vec<String>)>) -> Arc<Plan> {
    match alias {
        Some((name, columns)) => PlanKind::Alias { input, name, columns }.plan(),
        None => input,
    }
}
