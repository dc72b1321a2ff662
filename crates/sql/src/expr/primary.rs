//! The operands of operators: names, literals, parentheses and `CASE`, with the subscripts and casts after them.

use firesteel_plan::{CastMode, Expr, Name};
use firesteel_types::{DataType, Literal, Result, Value};

use crate::lexer::Kind;
use crate::parser::Parser;

impl Parser<'_> {
    pub fn postfixed(&mut self) -> Result<Expr> {
        let start = self.at;
        let mut operand = self.primary()?;
        loop {
            let child = Box::new(operand);
            operand = if self.eat("[") {
                let key = Box::new(self.expression()?);
                self.expect("]")?;
                Expr::Extract { child, key }
            } else if self.eat(".") {
                Expr::Extract { child, key: Box::new(Expr::literal(self.identifier()?)) }
            } else if self.eat("::") {
                Expr::Cast { child, to: self.data_type()?, mode: CastMode::Session, span: self.span(start) }
            } else if self.is(":") && (self.is_identifier(1) || self.is_at(1, "[")) {
                self.variant_path(*child)?
            } else if self.is("COLLATE") && self.is_identifier(1) && self.eat("COLLATE") {
                Expr::call("collate", [*child, Expr::literal(self.name()?.join("."))])
            } else {
                return Ok(*child);
            };
            self.deepen()?;
        }
    }

    /// `value:field[0].other`, which is named for its last field.
    fn variant_path(&mut self, value: Expr) -> Result<Expr> {
        let (mut path, mut name) = (String::from("$"), None);
        self.expect(":")?;
        loop {
            if self.eat("[") {
                if self.is_string(0) {
                    path += &format!("['{}']", name.insert(self.string()?));
                } else {
                    path += &format!("[{}]", self.integer::<u32>()?);
                }
                self.expect("]")?;
            } else if path == "$" || self.eat(".") {
                let field = self.identifier()?;
                path += &format!(".{field}");
                name = field.rsplit('.').next().map(str::to_owned);
            } else {
                let read = Expr::call("variant_get", [value, Expr::literal(path)]);
                return Ok(if let Some(name) = name { read.alias(name) } else { read });
            }
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        match self.kind(0) {
            Kind::Number => self.number().map(Expr::Literal),
            _ if self.is_negative_number() => self.number().map(Expr::Literal),
            _ if self.is_string(0) => {
                let text = Value::String(self.string()?.into());
                Ok(Expr::Literal(Literal::new(text, self.context.string.clone())))
            }
            _ if self.is_parameter() => self.parameter(),
            _ if self.is("(") => self.parenthesis(),
            _ if self.eat("*") => self.star(Vec::new()),
            _ if self.is_identifier(0) && self.is_at(1, "->") => {
                let parameters = vec![self.identifier()?];
                self.lambda(parameters)
            }
            Kind::Word => self.keyword_or_name(),
            Kind::Quoted | Kind::String => self.column_or_call(),
            _ => Err(self.expected("an expression")),
        }
    }

    fn keyword_or_name(&mut self) -> Result<Expr> {
        let constant = match self.keyword().as_str() {
            "NULL" => Literal::null(DataType::Null),
            "TRUE" => true.into(),
            "FALSE" => false.into(),
            "CASE" if !self.ends_at(1) && !self.is_any_at(1, &[",", ".", "=", "FROM", "AS"]) => return self.case(),
            "INTERVAL" if self.is_interval_part(1) => return self.interval(),
            "EXISTS" if self.is_at(1, "(") && self.starts_query(2) => {
                self.advance();
                return self.enclosed(Self::query).map(Expr::Exists);
            }
            // A clause's word with something after it shows that the expression before it is missing.
            "FROM" | "SELECT" | "DISTINCT"
                if self.is_identifier(1) && !self.is_any_at(1, &["FROM", "AS", "IS", "IN"]) =>
            {
                return Err(self.expected("an expression"));
            }
            _ if self.is_string(1) => return self.typed_string(),
            _ => return self.column_or_call(),
        };
        self.advance();
        Ok(Expr::Literal(constant))
    }

    fn column_or_call(&mut self) -> Result<Expr> {
        let start = self.at;
        let mut parts = self.name_parts()?;
        while self.eat(".") {
            if self.eat("*") {
                return self.star(parts);
            }
            parts.extend(self.name_parts()?);
        }
        if self.is("(") {
            return self.call(start, parts.join("."));
        }
        let quoted = self.tokens[self.at - 1].kind == Kind::Quoted;
        if quoted && parts.len() <= 2 && self.settings.flag("spark.sql.parser.quotedRegexColumnNames") {
            let pattern = parts.pop().unwrap_or_default();
            if pattern.contains(|c: char| !c.is_alphanumeric() && c != '_') {
                return Ok(Expr::Regex { qualifier: parts.pop(), pattern, plan_id: None });
            }
            parts.push(pattern);
        }
        Ok(Expr::Column { parts, plan_id: None, span: self.span(start) })
    }

    fn star(&mut self, qualifier: Name) -> Result<Expr> {
        let has_exceptions = self.is("EXCEPT (") && !self.starts_query(2) && self.eat("EXCEPT");
        let except = if has_exceptions { self.enclosed_list(Self::name)? } else { Vec::new() };
        Ok(Expr::Star { qualifier, except, plan_id: None })
    }

    fn lambda(&mut self, parameters: Vec<String>) -> Result<Expr> {
        self.expect("->")?;
        Ok(Expr::Lambda { parameters, body: Box::new(self.expression()?) })
    }

    fn parenthesis(&mut self) -> Result<Expr> {
        let start = self.at;
        if self.is_at(self.past(0), "->") {
            let parameters = self.identifiers()?;
            return self.lambda(parameters);
        }
        if self.starts_query(1) {
            return self.enclosed(Self::query).map(Expr::ScalarSubquery);
        }
        match <[Expr; 1]>::try_from(self.enclosed_list(Self::named_expression)?) {
            Ok([Expr::Alias { .. }])
                if !self.text[self.tokens[start].range.start..self.token(0).range.start].contains(':') =>
            {
                Err(self.refuse(start, "PARSE_SYNTAX_ERROR", "Syntax error: an alias cannot be inside parentheses."))
            }
            Ok([only]) => Ok(only),
            Err(fields) => Ok(self.operator(start, firesteel_plan::ROW, fields)),
        }
    }

    fn case(&mut self) -> Result<Expr> {
        self.expect("CASE")?;
        let before = self.progress();
        let subject = if self.is("WHEN") { None } else { Some(self.expression()?) };
        let (size, mut branches) = (self.progress() - before, Vec::new());
        while branches.is_empty() || self.is("WHEN") {
            self.expect("WHEN")?;
            let test = self.expression()?;
            self.expect("THEN")?;
            self.allow_copy(if branches.is_empty() { 0 } else { size })?;
            let condition = if let Some(subject) = &subject { Expr::call("=", [subject.clone(), test]) } else { test };
            branches.push((condition, self.expression()?));
        }
        let otherwise = self.after("ELSE", Self::expression)?.map(Box::new);
        self.expect("END")?;
        Ok(Expr::Case { branches, otherwise })
    }
}
