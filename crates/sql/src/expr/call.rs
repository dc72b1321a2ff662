//! Function calls, and the standard's forms that look like calls but have words between their arguments.

use firesteel_plan::{CastMode, Expr, Function, TableArgument};
use firesteel_types::Result;

use crate::parser::Parser;

const TIME_UNITS: &[&str] =
    &["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "DAYOFYEAR", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"];

impl Parser<'_> {
    /// From the parenthesis after the name.
    pub fn call(&mut self, start: usize, name: String) -> Result<Expr> {
        let lower = name.to_ascii_lowercase();
        let (name, args) = match lower.as_str() {
            "cast" => return self.cast(start, CastMode::Session),
            "try_cast" => return self.cast(start, CastMode::Try),
            "struct" => ("struct", self.arguments(Self::named_expression)?),
            "extract" if self.is_at(2, "FROM") => ("extract", self.enclosed(Self::extract_arguments)?),
            "position" if self.separates_arguments("IN") => ("locate", self.worded_arguments(&["IN"])?),
            "substring" | "substr" if self.separates_arguments("FROM") => {
                ("substring", self.worded_arguments(&["FROM", "FOR"])?)
            }
            "overlay" if self.separates_arguments("PLACING") => {
                ("overlay", self.worded_arguments(&["PLACING", "FROM", "FOR"])?)
            }
            "trim" if self.separates_arguments("FROM") => self.enclosed(Self::trim_arguments)?,
            "timestampadd" | "dateadd" | "date_add" if self.count_arguments() == 3 => {
                ("timestampadd", self.unit_arguments()?)
            }
            "timestampdiff" | "datediff" | "date_diff" | "timediff" if self.count_arguments() == 3 => {
                ("timestampdiff", self.unit_arguments()?)
            }
            _ => {
                let function = self.function(start, name)?;
                return self.windowed(function.into());
            }
        };
        Ok(self.operator(start, name, args))
    }

    pub fn function(&mut self, start: usize, name: String) -> Result<Function> {
        const NULLS: &[(&str, bool)] = &[("IGNORE NULLS", true), ("RESPECT NULLS", false)];
        let mut function = Function { name, ..Function::default() };
        self.expect("(")?;
        if !self.is_any_at(1, &[")", ","]) {
            function.distinct = self.choose(&[("DISTINCT", true), ("ALL", false)]).unwrap_or(false);
        }
        if !self.is(")") {
            function.args = self.list(Self::argument)?;
        }
        function.ignore_nulls = self.choose(NULLS);
        self.expect(")")?;
        if self.eat("WITHIN GROUP ( ORDER BY") {
            function.within_group = self.list(Self::sort_order)?;
            self.expect(")")?;
        }
        if self.eat("FILTER ( WHERE") {
            function.filter = Some(self.expression()?);
            self.expect(")")?;
        }
        function.ignore_nulls = self.choose(NULLS).or(function.ignore_nulls);
        function.span = self.span(start);
        Ok(function)
    }

    fn argument(&mut self) -> Result<Expr> {
        if self.is_identifier(0) && self.is_at(1, "=>") {
            let name = self.identifier()?;
            self.advance();
            return Ok(Expr::NamedArgument { name, value: Box::new(self.nested(Self::argument)?) });
        }
        if self.is("TABLE") && (self.is_at(1, "(") || self.is_identifier(1)) {
            return self.table_argument();
        }
        self.expression()
    }

    fn table_argument(&mut self) -> Result<Expr> {
        self.expect("TABLE")?;
        let query = match self.is("(") {
            true if self.starts_query(1) => self.enclosed(Self::query)?,
            true => self.enclosed(Self::table)?,
            false => self.table()?,
        };
        let mut table = TableArgument {
            query,
            single_partition: self.eat("WITH SINGLE PARTITION"),
            partition_by: Vec::new(),
            order_by: Vec::new(),
        };
        if !table.single_partition && self.eat_any(&["PARTITION BY", "DISTRIBUTE BY"]) {
            table.partition_by = self.one_or_enclosed(Self::expression)?;
        }
        if (table.single_partition || !table.partition_by.is_empty()) && self.eat_any(&["ORDER BY", "SORT BY"]) {
            table.order_by = self.one_or_enclosed(Self::sort_order)?;
        }
        Ok(Expr::Table(table.into()))
    }

    /// Among arguments a list needs parentheses, since a comma starts the next argument.
    fn one_or_enclosed<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is("(") && self.is_any_at(self.past(0), &[",", ")", "ORDER BY", "SORT BY"]) {
            return self.enclosed_list(item);
        }
        let (start, only) = (self.at, item(self)?);
        if self.is(",") && !self.is_at(2, "=>") {
            let condition = "INVALID_SQL_SYNTAX.INVALID_TABLE_FUNCTION_TABLE_ARGUMENT_PARTITIONING";
            return Err(self.refuse(
                start,
                condition,
                "Put these keys in parentheses, to part them from the next argument.",
            ));
        }
        Ok(vec![only])
    }

    fn cast(&mut self, start: usize, mode: CastMode) -> Result<Expr> {
        self.expect("(")?;
        let child = Box::new(self.expression()?);
        self.expect("AS")?;
        let to = self.data_type()?;
        self.expect(")")?;
        Ok(Expr::Cast { child, to, mode, span: self.span(start) })
    }

    /// How far ahead each token is that lies directly inside the next parenthesis.
    fn argument_tokens(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(1), |&ahead| Some(self.past(ahead))).take_while(|&ahead| ahead + 1 < self.past(0))
    }

    fn count_arguments(&self) -> usize {
        self.argument_tokens().filter(|&ahead| self.is_at(ahead, ",")).count() + 1
    }

    fn separates_arguments(&self, word: &str) -> bool {
        self.argument_tokens()
            .find(|&ahead| self.is_any_at(ahead, &[word, ","]))
            .is_some_and(|ahead| self.is_at(ahead, word))
    }

    fn worded_arguments(&mut self, words: &[&str]) -> Result<Vec<Expr>> {
        self.enclosed(|parser| {
            let mut args = vec![parser.nested(Self::value)?];
            for word in words {
                let Some(next) = parser.after(word, |parser| parser.nested(Self::value))? else { break };
                args.push(next);
            }
            Ok(args)
        })
    }

    fn extract_arguments(&mut self) -> Result<Vec<Expr>> {
        let field = if self.is_string(0) { self.string()? } else { self.identifier()? };
        self.expect("FROM")?;
        Ok(vec![Expr::literal(field), self.expression()?])
    }

    /// The characters to trim come first, as in a plain call with two arguments.
    fn trim_arguments(&mut self) -> Result<(&'static str, Vec<Expr>)> {
        let name = self.choose(&[("BOTH", "trim"), ("LEADING", "ltrim"), ("TRAILING", "rtrim")]).unwrap_or("trim");
        let mut args = if self.is("FROM") { Vec::new() } else { vec![self.nested(Self::value)?] };
        self.expect("FROM")?;
        args.push(self.expression()?);
        Ok((name, args))
    }

    fn unit_arguments(&mut self) -> Result<Vec<Expr>> {
        if self.is_string(1) {
            let message = format!("The unit is one of {}, without quotes.", TIME_UNITS.join(", "));
            return Err(self.refuse(self.at + 1, "INVALID_PARAMETER_VALUE.DATETIME_UNIT", &message));
        }
        let unit = self.is_any_at(1, TIME_UNITS).then(|| self.word(1));
        let mut args = self.enclosed_list(Self::expression)?;
        if let Some(unit) = unit {
            args[0] = Expr::literal(unit);
        }
        Ok(args)
    }
}
