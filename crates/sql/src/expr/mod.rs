//! Expressions, by precedence: `OR`, `AND`, `NOT`, predicates, then the operators on values.

mod call;
mod literal;
mod primary;
mod window;

use firesteel_plan::{Expr, Function, SortOrder};
use firesteel_types::Result;

pub use self::literal::decimal_literal;
use crate::parser::{Parser, balance};

const COMPARISON: u8 = 1;

/// Words that start the next clause, and so are not an alias that lacks its `AS`.
const CLAUSE_WORDS: &[&str] = &[
    "CLUSTER",
    "DISTRIBUTE",
    "EXCEPT",
    "FOR",
    "FROM",
    "GROUP",
    "HAVING",
    "INSERT",
    "INTERSECT",
    "LATERAL",
    "LIMIT",
    "MINUS",
    "OFFSET",
    "ORDER",
    "PIVOT",
    "QUALIFY",
    "SELECT",
    "SORT",
    "TABLESAMPLE",
    "UNION",
    "UNPIVOT",
    "WHERE",
    "WINDOW",
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| parser.chain("or", |parser| parser.chain("and", Self::negation)))
    }

    fn chain(&mut self, operator: &str, operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let first = operand(self)?;
        if !self.is(operator) {
            return Ok(first);
        }
        let mut operands = vec![first];
        while self.eat(operator) {
            operands.push(self.nested(operand)?);
        }
        self.join_all(operator, operands)
    }

    fn join_all(&self, operator: &str, operands: Vec<Expr>) -> Result<Expr> {
        balance(operands, &|left, right| Expr::call(operator, [left, right]))
            .ok_or_else(|| self.expected("an expression"))
    }

    fn negation(&mut self) -> Result<Expr> {
        let start = self.at;
        if self.eat_any(&["NOT", "!"]) {
            let operand = self.nested(Self::negation)?;
            return Ok(self.operator(start, "not", vec![operand]));
        }
        let (before, value) = (self.progress(), self.value()?);
        self.predicate(start, value, self.progress() - before)
    }

    pub fn operator(&self, start: usize, name: &str, args: Vec<Expr>) -> Expr {
        Function { name: name.into(), args, span: self.span(start), ..Function::default() }.into()
    }

    fn predicate(&mut self, start: usize, value: Expr, size: usize) -> Result<Expr> {
        const PREDICATES: &[&str] = &["BETWEEN", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP"];
        if self.eat("IS") {
            return self.is_predicate(start, value);
        }
        let negated = self.is_any_at(1, PREDICATES) && self.eat_not()?;
        if !self.is_any_at(0, PREDICATES) {
            return Ok(value);
        }
        let name = self.advance().to_ascii_lowercase();
        let test = match name.as_str() {
            "between" => {
                let low = self.value()?;
                self.expect("AND")?;
                let high = self.value()?;
                self.operator(start, "between", vec![value, low, high])
            }
            "in" => self.in_predicate(start, value)?,
            "like" | "ilike" if self.is_any_at(0, &["ANY (", "SOME (", "ALL ("]) => {
                return self.quantified_like(&name, value, size, negated);
            }
            "like" | "ilike" => {
                let mut args = vec![value, self.value()?];
                args.extend(self.after("ESCAPE", Self::escape_character)?);
                self.operator(start, &name, args)
            }
            _ => {
                let pattern = self.value()?;
                self.operator(start, "rlike", vec![value, pattern])
            }
        };
        Ok(negate_if(negated, test))
    }

    fn eat_not(&mut self) -> Result<bool> {
        if self.is("!") && !self.settings.flag("spark.sql.legacy.bangEqualsNot") {
            return Err(self.refuse(self.at, "SYNTAX_DISCONTINUED.BANG_EQUALS_NOT", "Write NOT here, not `!`."));
        }
        Ok(self.eat_any(&["NOT", "!"]))
    }

    fn escape_character(&mut self) -> Result<Expr> {
        let (start, escape) = (self.at, self.string()?);
        match escape.chars().count() {
            1 => Ok(Expr::literal(escape)),
            _ => Err(self.refuse(start, "INVALID_ESC", "The escape must be one character.")),
        }
    }

    fn is_predicate(&mut self, start: usize, value: Expr) -> Result<Expr> {
        let negated = self.eat_not()?;
        if self.eat_any(&["NULL", "UNKNOWN"]) {
            return Ok(self.operator(start, if negated { "isnotnull" } else { "isnull" }, vec![value]));
        }
        if let Some(truth) = self.choose(&[("TRUE", true), ("FALSE", false)]) {
            return Ok(negate_if(negated, self.operator(start, "<=>", vec![value, Expr::literal(truth)])));
        }
        self.expect("DISTINCT FROM")?;
        let other = self.value()?;
        Ok(negate_if(!negated, self.operator(start, "<=>", vec![value, other])))
    }

    fn in_predicate(&mut self, start: usize, value: Expr) -> Result<Expr> {
        if self.is("(") && self.starts_query(1) {
            let values = match value {
                Expr::Function(row) if row.is_row() => row.args,
                single => vec![single],
            };
            return Ok(Expr::InSubquery { values, query: self.enclosed(Self::query)? });
        }
        let mut args = vec![value];
        args.extend(self.enclosed_list(Self::expression)?);
        Ok(self.operator(start, "in", args))
    }

    /// `NOT` applies to each pattern, not to the whole.
    fn quantified_like(&mut self, name: &str, value: Expr, size: usize, negated: bool) -> Result<Expr> {
        let (start, operator) = (self.at, if self.is("ALL") { "and" } else { "or" });
        self.advance();
        let patterns = self.arguments(Self::expression)?;
        if patterns.is_empty() {
            return Err(self.refuse(
                start,
                "INVALID_SQL_SYNTAX.EMPTY_QUANTIFIED_PATTERN",
                "Give at least one pattern.",
            ));
        }
        self.allow_copy(size.saturating_mul(patterns.len() - 1))?;
        let test = |pattern| negate_if(negated, Expr::call(name, [value.clone(), pattern]));
        self.join_all(operator, patterns.into_iter().map(test).collect())
    }

    /// An expression with no logical operator or predicate at its top.
    pub fn value(&mut self) -> Result<Expr> {
        self.binary(COMPARISON)
    }

    fn binary(&mut self, weakest: u8) -> Result<Expr> {
        let start = self.at;
        let mut left = self.unary()?;
        while let Some((tokens, name, strength)) = self.binary_operator().filter(|(.., strength)| *strength >= weakest)
        {
            self.at += tokens;
            let right = self.nested(|parser| parser.binary(strength + 1))?;
            let applied = self.operator(start, name.trim_start_matches('!'), vec![left, right]);
            left = negate_if(name == "!=", applied);
            self.deepen()?;
        }
        Ok(left)
    }

    /// The next operator's length in tokens, its function and how tightly it binds.
    fn binary_operator(&self) -> Option<(usize, &'static str, u8)> {
        let touches = |ahead: usize, symbol| {
            self.word(ahead) == symbol && self.token(ahead).range.start == self.token(ahead - 1).range.end
        };
        Some(match self.word(0) {
            "*" => (1, "*", 7),
            "/" => (1, "/", 7),
            "%" => (1, "%", 7),
            word if word.eq_ignore_ascii_case("div") && !self.ends_at(1) && !self.is_any_at(1, &[",", "FROM"]) => {
                (1, "div", 7)
            }
            "+" => (1, "+", 6),
            "-" => (1, "-", 6),
            "||" => (1, "concat", 6),
            "<<" => (1, "<<", 5),
            ">" if touches(1, ">") && touches(2, ">") => (3, ">>>", 5),
            ">" if touches(1, ">") => (2, ">>", 5),
            "&" => (1, "&", 4),
            "^" => (1, "^", 3),
            "|" if !self.is_pipe() => (1, "|", 2),
            "=" | "==" => (1, "=", COMPARISON),
            "<=>" => (1, "<=>", COMPARISON),
            "<>" | "!=" => (1, "!=", COMPARISON),
            "<" => (1, "<", COMPARISON),
            "<=" | "!>" => (1, "<=", COMPARISON),
            ">" if touches(1, "=") => (2, ">=", COMPARISON),
            "!<" => (1, ">=", COMPARISON),
            ">" => (1, ">", COMPARISON),
            _ => return None,
        })
    }

    fn unary(&mut self) -> Result<Expr> {
        let start = self.at;
        if self.is_negative_number() {
            return self.postfixed();
        }
        match self.choose(&[("-", "-"), ("+", "positive"), ("~", "~")]) {
            Some(name) => {
                let operand = self.nested(Self::unary)?;
                Ok(self.operator(start, name, vec![operand]))
            }
            None => self.postfixed(),
        }
    }

    /// An expression and its alias, if it has one.
    pub fn named_expression(&mut self) -> Result<Expr> {
        let child = self.expression()?;
        let explicit = self.eat("AS");
        let names = if self.is("(") && (explicit || self.is_identifier(1)) {
            self.identifiers()?
        } else if explicit || self.is_bare_alias() {
            vec![self.strict_identifier()?]
        } else {
            return Ok(child);
        };
        Ok(Expr::Alias { child: Box::new(child), names, metadata: None })
    }

    /// A clause's first word is an alias after all when no clause could follow it.
    pub fn is_bare_alias(&self) -> bool {
        let is_last = || self.ends_at(1) || self.is_at(1, ",");
        let precedes_from = || self.is_at(1, "FROM") && !self.is_any_at(0, &["UNION", "EXCEPT", "INTERSECT", "MINUS"]);
        self.is_identifier(0) && (!self.is_any_at(0, CLAUSE_WORDS) || is_last() || precedes_from())
    }

    pub fn sort_order(&mut self) -> Result<SortOrder> {
        let expr = self.expression()?;
        let ascending = self.choose(&[("ASC", true), ("DESC", false)]).unwrap_or(true);
        let nulls_first = self.choose(&[("NULLS FIRST", true), ("NULLS LAST", false)]).unwrap_or(ascending);
        Ok(SortOrder { expr, ascending, nulls_first })
    }
}

fn negate_if(negated: bool, test: Expr) -> Expr {
    if negated { Expr::call("not", [test]) } else { test }
}
