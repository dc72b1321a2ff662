//! The cursor over tokens that every rule of the grammar moves, with names, strings and the limit on depth.
//!
//! Rules choose by looking ahead and never go back, so parsing takes linear time.

use std::sync::Arc;

use firesteel_plan::{Expr, MAX_DEPTH, Name, Window};
use firesteel_types::{Error, ErrorClass, Result, Settings, Span, bail, descend, error};

use crate::Context;
use crate::lexer::{Kind, Token, tokenize, unescape};

const MAX_COPIED_TOKENS: usize = 2_000_000;

pub(crate) struct Parser<'a> {
    pub text: &'a str,
    shared_text: Arc<str>,
    pub tokens: Vec<Token>,
    pub at: usize,
    pub context: &'a Context<'a>,
    pub settings: &'a Settings,
    /// The `WINDOW` definitions in scope with their sizes, innermost last.
    pub windows: Vec<(String, (Window, usize))>,
    double_quoted_names: bool,
    /// Whether there is a `?` among the tokens.
    has_markers: bool,
    /// How many nodes lie above the one being parsed.
    depth: usize,
    /// The depth of the deepest node within the one being parsed.
    deepest: usize,
    /// How many tokens' worth of nodes have been copied.
    copied: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, context: &'a Context<'a>) -> Self {
        let settings = context.settings;
        let tokens = tokenize(text, !settings.flag("spark.sql.legacy.consecutiveStringLiterals.enabled"));
        Self {
            text,
            shared_text: text.into(),
            has_markers: tokens.iter().any(|token| matches!(token.kind, Kind::Marker(_))),
            tokens,
            at: 0,
            context,
            settings,
            windows: Vec::new(),
            double_quoted_names: settings.ansi && settings.flag("spark.sql.ansi.doubleQuotedIdentifiers"),
            depth: 0,
            deepest: 0,
            copied: 0,
        }
    }

    /// Runs a rule that must take all of the text.
    pub fn whole<T>(mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // The value of a setting may be a glob such as `/data/*`.
        let open = self.tokens.iter().position(|token| token.kind == Kind::UnclosedComment);
        if let Some(open) = open.filter(|_| !self.is("SET")) {
            self.at = open;
            return Err(self.refuse(open, "UNCLOSED_BRACKETED_COMMENT", "This comment is never closed."));
        }
        let parsed = rule(&mut self)?;
        while self.eat(";") {}
        if self.kind(0) == Kind::End { Ok(parsed) } else { Err(self.expected("the end of the text")) }
    }

    pub fn token(&self, ahead: usize) -> &Token {
        &self.tokens[(self.at + ahead).min(self.tokens.len() - 1)]
    }

    pub fn kind(&self, ahead: usize) -> Kind {
        self.token(ahead).kind
    }

    pub fn word(&self, ahead: usize) -> &'a str {
        &self.text[self.token(ahead).range.clone()]
    }

    /// The next token in capitals, for matching.
    pub fn keyword(&self) -> String {
        self.word(0).to_ascii_uppercase()
    }

    pub fn advance(&mut self) -> &'a str {
        let word = self.word(0);
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        word
    }

    /// Whether the tokens from there on are these, which are separated by spaces.
    pub fn is_at(&self, ahead: usize, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(index, word)| self.word(ahead + index).eq_ignore_ascii_case(word))
    }

    pub fn is(&self, phrase: &str) -> bool {
        self.is_at(0, phrase)
    }

    pub fn is_any_at(&self, ahead: usize, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.is_at(ahead, phrase))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.is(phrase);
        if found {
            self.at += phrase.split(' ').count();
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    /// The value beside the first phrase that comes next.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, value)| *value)
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase
            .split(' ')
            .try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) })
    }

    /// Runs the rule if the phrase comes first.
    pub fn after<T>(&mut self, phrase: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| rule(self)).transpose()
    }

    /// How far ahead the token after this one is, passing over a whole parenthesis.
    pub fn past(&self, ahead: usize) -> usize {
        (self.token(ahead).partner + 1 - self.at).max(ahead + 1)
    }

    pub fn ends_at(&self, ahead: usize) -> bool {
        self.kind(ahead) == Kind::End || self.is_any_at(ahead, &[")", ";", "|>"])
    }

    pub fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    pub fn enclosed<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inside = rule(self)?;
        self.expect(")")?;
        Ok(inside)
    }

    pub fn enclosed_list<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.enclosed(|parser| parser.list(rule))
    }

    /// Like `enclosed_list`, but `()` is allowed.
    pub fn arguments<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat("( )") { Ok(Vec::new()) } else { self.enclosed_list(rule) }
    }

    /// Runs a rule one level down the tree.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.deepen()?;
        let parsed = descend(|| rule(self))?;
        self.depth -= 1;
        self.deepest = self.deepest.max(outer);
        Ok(parsed)
    }

    /// Counts a node that a loop puts on top of what it has parsed so far.
    pub fn deepen(&mut self) -> Result<()> {
        self.deepest += 1;
        if self.deepest <= MAX_DEPTH {
            return Ok(());
        }
        let message = format!("This is nested more than {MAX_DEPTH} deep. Split it into steps.");
        Err(self.refuse(self.at, "FAILED_TO_PARSE_TOO_COMPLEX", &message))
    }

    /// A position that counts copied tokens too, so that two of them give the size of what was parsed between.
    pub fn progress(&self) -> usize {
        self.at + self.copied
    }

    /// Allows one more copy of something of this size. Copies of copies would otherwise grow exponentially.
    pub fn allow_copy(&mut self, size: usize) -> Result<()> {
        self.copied += size;
        if self.copied <= MAX_COPIED_TOKENS {
            return Ok(());
        }
        Err(self.refuse(
            self.at,
            "FAILED_TO_PARSE_TOO_COMPLEX",
            "This repeats its parts too often. Split it into steps.",
        ))
    }

    /// From the token with this index to the last one taken.
    pub fn span(&self, start: usize) -> Option<Span> {
        let (first, last) = (&self.tokens[start], &self.tokens[self.at.saturating_sub(1).max(start)]);
        Some(Span { text: self.shared_text.clone(), start: first.range.start, end: last.range.end })
    }

    /// Runs a rule, and gives the text that it took too.
    pub fn with_text<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.token(0).range.start;
        let parsed = rule(self)?;
        Ok((parsed, self.text[start..self.tokens[self.at.saturating_sub(1)].range.end.max(start)].into()))
    }

    pub fn refuse(&self, start: usize, condition: &'static str, message: &str) -> Error {
        Error::new(ErrorClass::Parse, condition, message.into()).at(self.span(start).as_ref())
    }

    /// For what the grammar takes but the language does not.
    pub fn not_allowed(&self, start: usize, message: &str) -> Error {
        self.refuse(start, "_LEGACY_ERROR_TEMP_0035", message)
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.kind(0) {
            Kind::End => "end of input".into(),
            _ => format!("'{}'", self.word(0).chars().take(40).collect::<String>()),
        };
        self.refuse(self.at, "PARSE_SYNTAX_ERROR", &format!("Syntax error at or near {found}: expected {what}."))
    }

    fn is_double_quoted_name(&self, ahead: usize) -> bool {
        self.double_quoted_names && self.kind(ahead) == Kind::String && self.word(ahead).starts_with('"')
    }

    pub fn is_identifier(&self, ahead: usize) -> bool {
        matches!(self.kind(ahead), Kind::Word | Kind::Quoted) || self.is_double_quoted_name(ahead)
    }

    pub fn is_string(&self, ahead: usize) -> bool {
        self.kind(ahead) == Kind::String && !self.is_double_quoted_name(ahead)
    }

    pub fn identifier(&mut self) -> Result<String> {
        let start = self.at;
        match <[String; 1]>::try_from(self.name_parts()?) {
            Ok([only]) => Ok(only),
            Err(_) => Err(self.refuse(start, "IDENTIFIER_TOO_MANY_NAME_PARTS", "A name of one part is needed here.")),
        }
    }

    /// One identifier, or however many parts an `IDENTIFIER(..)` gives.
    pub fn name_parts(&mut self) -> Result<Name> {
        if self.is("IDENTIFIER (") {
            self.advance();
            let text = self.enclosed(Self::expression)?;
            return crate::parse_name(&self.constant_text(&text)?, self.settings);
        }
        if !self.is_identifier(0) {
            return Err(self.expected("a name"));
        }
        let (start, kind, word) = (self.at, self.kind(0), self.advance());
        match kind {
            Kind::Word if word.is_ascii() => Ok(vec![word.into()]),
            Kind::Word => Err(self.refuse(start, "INVALID_IDENTIFIER", &format!("Put the name {word} in backticks."))),
            _ => Ok(vec![word[1..word.len() - 1].replace(&word[..1].repeat(2), &word[..1])]),
        }
    }

    /// An identifier in a place where a `-` after it can only be meant as part of it.
    pub fn strict_identifier(&mut self) -> Result<String> {
        let name = self.identifier()?;
        self.refuse_dash().map(|()| name)
    }

    fn refuse_dash(&self) -> Result<()> {
        match self.is("-") && self.is_identifier(1) {
            true => Err(self.refuse(self.at, "INVALID_IDENTIFIER", "Put a name with a `-` in backticks.")),
            false => Ok(()),
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut parts = self.name_parts()?;
        while self.eat(".") {
            parts.extend(self.name_parts()?);
        }
        self.refuse_dash().map(|()| parts)
    }

    pub fn identifiers(&mut self) -> Result<Vec<String>> {
        self.enclosed_list(Self::strict_identifier)
    }

    pub fn is_parameter(&self) -> bool {
        matches!(self.kind(0), Kind::Marker(_)) || (self.is(":") && self.is_identifier(1))
    }

    pub fn parameter(&mut self) -> Result<Expr> {
        let (start, kind, given) = (self.at, self.kind(0), self.context.parameters);
        self.advance();
        let (name, value) = match kind {
            Kind::Marker(index) => (format!("number {}", index + 1), given.positional.get(index)),
            _ if self.has_markers => {
                bail!(Analysis, "INVALID_QUERY_MIXED_QUERY_PARAMETERS", "A statement takes `?` or `:name`, not both.")
            }
            _ => {
                let name = self.identifier()?;
                (format!("`{name}`"), given.named.get(&name))
            }
        };
        let unbound = || error!(Analysis, "UNBOUND_SQL_PARAMETER", "No value was given for parameter {name}.");
        value.cloned().ok_or_else(|| unbound().at(self.span(start).as_ref()))
    }

    /// Adjacent strings are one string.
    pub fn string(&mut self) -> Result<String> {
        let raw = self.settings.flag("spark.sql.parser.escapedStringLiterals");
        if self.is_parameter() {
            let value = self.parameter()?;
            return self.constant_text(&value);
        }
        if !self.is_string(0) {
            return Err(self.expected("a string"));
        }
        let mut value = String::new();
        while self.is_string(0) {
            value += &unescape(self.advance(), raw);
        }
        Ok(value)
    }

    pub fn constant_text(&self, expr: &Expr) -> Result<String> {
        let literal = match (expr, self.context.evaluate) {
            (Expr::Literal(literal), _) => Some(literal.clone()),
            (_, Some(evaluate)) => Some(evaluate(expr)?),
            (_, None) => None,
        };
        let text = literal.and_then(|literal| literal.value.as_str().map(str::to_owned));
        text.ok_or_else(|| error!(Analysis, "NOT_A_CONSTANT_STRING.WRONG_TYPE", "A constant string is needed here."))
    }

    pub fn integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let value = if self.is_parameter() {
            if let Expr::Literal(literal) = self.parameter()? { literal.value.as_int() } else { None }
        } else {
            let negative = self.eat("-");
            let value = self.word(0).parse::<i64>().ok();
            self.at += usize::from(value.is_some());
            value.map(|value| if negative { -value } else { value })
        };
        value.and_then(|value| T::try_from(value).ok()).ok_or_else(|| self.expected("a whole number within range"))
    }
}

/// Joins neighbours pairwise into a tree of the least depth.
pub(crate) fn balance<T>(mut items: Vec<T>, join: &dyn Fn(T, T) -> T) -> Option<T> {
    if items.len() < 2 {
        return items.pop();
    }
    let right = items.split_off(items.len().div_ceil(2));
    Some(join(balance(items, join)?, balance(right, join)?))
}
