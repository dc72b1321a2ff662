//! `CREATE FUNCTION`, for functions written in SQL.

use firesteel_types::{Result, unsupported};

use super::{FunctionDefinition, Returns, Statement};
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn create_function(&mut self, temporary: bool, replace: bool) -> Result<Statement> {
        const REMARKS: &[&str] = &[
            "LANGUAGE SQL",
            "DETERMINISTIC",
            "NOT DETERMINISTIC",
            "CONTAINS SQL",
            "READS SQL DATA",
            "CALLED ON NULL INPUT",
            "SQL SECURITY INVOKER",
            "SQL SECURITY DEFINER",
        ];
        let (if_exists, name) = (self.if_exists(replace)?, self.name()?);
        if self.is("AS") {
            return Err(unsupported!("functions from JVM classes"));
        }
        let parameters = self.arguments(|parser| parser.field(false))?;
        let returns = if self.eat("RETURNS TABLE") {
            Returns::Table(if self.is("(") { self.enclosed_list(|parser| parser.field(true))? } else { Vec::new() })
        } else {
            Returns::Value(self.after("RETURNS", Self::data_type)?)
        };
        let mut may_read = !self.is("CONTAINS SQL");
        while self.eat_any(REMARKS) || self.after("COMMENT", Self::string)?.is_some() {
            may_read &= !self.is("CONTAINS SQL");
        }
        self.expect("RETURN")?;
        let body = match self.starts_query(0) {
            true => self.with_text(Self::query)?.1,
            false => self.with_text(Self::expression)?.1,
        };
        Ok(Statement::CreateFunction(Box::new(FunctionDefinition {
            name,
            temporary,
            if_exists,
            parameters,
            returns,
            may_read,
            body,
        })))
    }
}
