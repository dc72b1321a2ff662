//! Commands that change the session: settings, the current database and variables.

use firesteel_plan::Expr;
use firesteel_types::Result;

use super::SessionCommand;
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn session_command(&mut self) -> Result<SessionCommand> {
        let start = self.at;
        if self.eat("SET TIME ZONE") {
            let zone = if self.ends_at(0) || self.eat("LOCAL") { None } else { Some(self.expression()?) };
            if self.at == start + 3 || !self.ends_at(0) {
                return Err(self.refuse(start, "_LEGACY_ERROR_TEMP_0045", "Give a zone's name, an interval or LOCAL."));
            }
            Ok(SessionCommand::SetTimeZone(zone))
        } else if self.eat("SET CATALOG") {
            Ok(SessionCommand::UseCatalog(if self.is_string(0) { self.string()? } else { self.identifier()? }))
        } else if (self.is_identifier(2) || self.is_at(2, "( )") || self.is_at(2, "("))
            && self.eat_any(&["SET VAR", "SET VARIABLE"])
        {
            self.set_variables()
        } else if self.eat("SET") {
            self.set()
        } else if self.eat("RESET") {
            Ok(SessionCommand::Reset(Some(unquote(self.raw_rest())).filter(|key| !key.is_empty())))
        } else if self.eat("USE") {
            if !self.ends_at(1) {
                self.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]);
            }
            self.name().map(SessionCommand::Use)
        } else if self.eat("DECLARE") {
            self.declare()
        } else {
            self.expect("EXECUTE IMMEDIATE")?;
            let text = self.expression()?;
            let into = self.after("INTO", |parser| parser.list(Self::name))?.unwrap_or_default();
            let arguments = self.after("USING", |parser| match parser.is("(") && parser.ends_at(parser.past(0)) {
                true => parser.enclosed_list(Self::named_expression),
                false => parser.list(Self::named_expression),
            })?;
            Ok(SessionCommand::ExecuteImmediate { text, into, arguments: arguments.unwrap_or_default() })
        }
    }

    fn set(&mut self) -> Result<SessionCommand> {
        let (start, text) = (self.at, self.raw_rest());
        let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key.trim(), Some(value.trim())));
        if !key.starts_with('`') && key.contains(char::is_whitespace) {
            return Err(self.refuse(
                start,
                "INVALID_SET_SYNTAX",
                "Write SET key=value, with backticks around an odd key.",
            ));
        }
        Ok(match value {
            Some(value) => SessionCommand::Set { key: unquote(key), value: unquote(value) },
            None => SessionCommand::Show(Some(unquote(key)).filter(|key| !key.is_empty() && key != "-v")),
        })
    }

    fn declare(&mut self) -> Result<SessionCommand> {
        let (start, replace) = (self.at, self.eat("OR REPLACE"));
        self.eat_any(&["VARIABLE", "VAR"]);
        let names = self.list(Self::name)?;
        if self.is("NOT EXISTS") {
            return Err(self.expected("a type"));
        }
        let data_type =
            if self.ends_at(0) || self.is_any_at(0, &["DEFAULT", "="]) { None } else { Some(self.data_type()?) };
        let default = if self.eat_any(&["DEFAULT", "="]) { Some(self.expression()?) } else { None };
        if data_type.is_none() && default.is_none() {
            let message = "A variable needs a type or a default.";
            return Err(self.refuse(start, "INVALID_SQL_SYNTAX.VARIABLE_TYPE_OR_DEFAULT_REQUIRED", message));
        }
        Ok(SessionCommand::DeclareVariables { names, data_type, default, replace })
    }

    fn set_variables(&mut self) -> Result<SessionCommand> {
        if self.is("(") {
            let names = self.enclosed_list(Self::name)?;
            self.expect("=")?;
            return Ok(SessionCommand::SetVariablesFrom { names, query: self.enclosed(Self::query)? });
        }
        let assignment = |parser: &mut Self| -> Result<(_, Option<Expr>)> {
            let name = parser.name()?;
            parser.expect("=")?;
            let is_default = (parser.ends_at(1) || parser.is_at(1, ",")) && parser.eat("DEFAULT");
            Ok((name, if is_default { None } else { Some(parser.expression()?) }))
        };
        self.list(assignment).map(SessionCommand::SetVariables)
    }
}

impl<'a> Parser<'a> {
    /// Takes the rest of the statement as it was written.
    pub(super) fn raw_rest(&mut self) -> &'a str {
        let (start, last) = (self.token(0).range.start, self.tokens.len() - 1);
        let end = self.tokens[last - 1].range.end.max(start);
        self.at = last;
        self.text[start..end].trim_end_matches(|c: char| c == ';' || c.is_whitespace())
    }
}

fn unquote(text: &str) -> String {
    text.strip_prefix('`')
        .and_then(|rest| rest.strip_suffix('`'))
        .map_or(text.into(), |inside| inside.replace("``", "`"))
}
