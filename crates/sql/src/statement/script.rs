//! Scripts: `BEGIN .. END`, with variables, branches, loops and handlers.
//!
//! Only the control flow is parsed here. Statements and conditions stay text until they run, since what they mean may
//! depend on variables, or on a table that an earlier statement makes.

use firesteel_types::{ErrorClass, Result, unsupported};

use crate::lexer::Kind;
use crate::parser::Parser;

/// In lower case.
pub type Label = Option<String>;

#[derive(Clone, Debug)]
pub enum Step {
    Statement(String),
    Block {
        label: Label,
        handlers: Vec<Handler>,
        body: Vec<Step>,
    },
    /// The first whose condition holds, or that has none.
    Branches(Vec<(Option<String>, Vec<Step>)>),
    Loop {
        label: Label,
        as_long_as: Option<String>,
        body: Vec<Step>,
        until: Option<String>,
    },
    For {
        label: Label,
        row: Label,
        query: String,
        body: Vec<Step>,
    },
    Leave(String),
    Iterate(String),
}

/// Runs in place of the rest of its block.
#[derive(Clone, Debug)]
pub struct Handler {
    /// In capitals. [`ANY_ERROR`] is one.
    pub conditions: Vec<String>,
    pub action: Step,
}

pub const ANY_ERROR: &str = "SQLEXCEPTION";

const LABELLED: &[&str] = &["BEGIN", "WHILE", "LOOP", "REPEAT", "FOR"];

/// The labels around a step, each with whether it names a loop.
type Around = Vec<(String, bool)>;

/// How a token changes the depth of `BEGIN`s and `CASE`s, which a bare `END` or `END CASE` closes.
pub(crate) fn nesting(before: &str, word: &str, after: &str) -> isize {
    let is = |word: &str, any: &[&str]| any.iter().any(|known| word.eq_ignore_ascii_case(known));
    match () {
        () if before == "." => 0,
        () if is(word, &["BEGIN", "CASE"]) && !is(before, &["END"]) => 1,
        () if is(word, &["END"]) && !is(after, &["IF", "WHILE", "LOOP", "REPEAT", "FOR"]) => -1,
        () => 0,
    }
}

impl Parser<'_> {
    pub(super) fn script(&mut self) -> Result<Step> {
        self.step(&mut Around::new())
    }

    /// Up to the word or the next `;`, passing over parentheses and `CASE` expressions.
    fn text_until(&mut self, word: &str) -> Result<String> {
        let skip = |parser: &mut Self| {
            let mut cases = 0_usize;
            while parser.kind(0) != Kind::End && !parser.is(";") && (cases > 0 || !parser.is(word)) {
                cases = (cases + usize::from(parser.is("CASE"))).saturating_sub(usize::from(parser.is("END")));
                parser.at += parser.past(0);
            }
            Ok(())
        };
        if self.is(word) { Err(self.expected("a statement or an expression")) } else { Ok(self.with_text(skip)?.1) }
    }

    /// So that nothing runs if any of it is misspelled.
    fn checked(&self, text: String) -> Result<String> {
        match Parser::new(&text, self.context).whole(Parser::statement) {
            Err(cause) if cause.class() == ErrorClass::Parse => Err(cause),
            _ => Ok(text),
        }
    }

    fn condition_until(&mut self, word: &str) -> Result<String> {
        let text = self.text_until(word)?;
        self.checked(format!("SELECT ({text})"))
    }

    fn steps(&mut self, around: &mut Around) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        while !self.is_any_at(0, &["END", "ELSE", "ELSEIF", "WHEN", "UNTIL"]) {
            steps.push(self.nested(|parser| parser.step(around))?);
            self.expect(";")?;
        }
        Ok(steps)
    }

    fn step(&mut self, around: &mut Around) -> Result<Step> {
        let start = self.at;
        let has_label = self.is_at(1, ":") && self.is_any_at(2, LABELLED);
        if has_label || self.is_any_at(0, LABELLED) {
            let label = has_label.then(|| self.identifier()).transpose()?.map(|name| name.to_lowercase());
            self.eat(":");
            return self.labelled(label, around);
        }
        if self.is_any_at(0, &["IF", "CASE"]) {
            return self.branches(around);
        }
        if let Some(leaves) = self.choose(&[("LEAVE", true), ("ITERATE", false)]) {
            let name = self.identifier()?.to_lowercase();
            let (condition, fault) = match around.iter().find(|(known, _)| *known == name) {
                Some(_) if leaves => return Ok(Step::Leave(name)),
                Some((_, true)) => return Ok(Step::Iterate(name)),
                Some(_) => ("INVALID_LABEL_USAGE.ITERATE_IN_COMPOUND", "names no loop"),
                None => ("INVALID_LABEL_USAGE.DOES_NOT_EXIST", "is not around this"),
            };
            return Err(self.refuse(start, condition, &format!("The label `{name}` {fault}.")));
        }
        if self.is_any_at(0, &["OPEN", "FETCH", "CLOSE"]) || (self.is("DECLARE") && self.is_any_at(2, &["CURSOR"])) {
            return Err(unsupported!("cursors"));
        } else if self.is("DECLARE CONTINUE HANDLER") {
            return Err(unsupported!("CONTINUE handlers"));
        } else if self.is("DECLARE") && self.is_at(2, "CONDITION") {
            return Err(unsupported!("conditions that a script declares"));
        }
        let assigns = !self.is_any_at(1, &["VAR", "VARIABLE", "TIME ZONE", "CATALOG"]) && self.eat("SET");
        let text = self.text_until(";")?;
        self.checked(if assigns { format!("SET VAR {text}") } else { text }).map(Step::Statement)
    }

    fn labelled(&mut self, label: Label, around: &mut Around) -> Result<Step> {
        let (start, kind, outer) = (self.at, self.keyword(), around.len());
        if around.iter().any(|(known, _)| Some(known) == label.as_ref()) {
            return Err(self.refuse(start, "LABEL_OR_FOR_VARIABLE_ALREADY_EXISTS", "This label is in use already."));
        }
        around.extend(label.clone().map(|name| (name, kind != "BEGIN")));
        self.advance();
        let step = match kind.as_str() {
            "BEGIN" => self.block(label.clone(), around)?,
            "FOR" => {
                let row = self.is_at(1, "AS").then(|| self.identifier()).transpose()?.map(|name| name.to_lowercase());
                self.eat("AS");
                let query = self.text_until("DO").and_then(|text| self.checked(text))?;
                self.expect("DO")?;
                Step::For { label: label.clone(), row, query, body: self.steps(around)? }
            }
            _ => {
                let as_long_as = (kind == "WHILE").then(|| self.condition_until("DO")).transpose()?;
                as_long_as.iter().try_for_each(|_| self.expect("DO"))?;
                let body = self.steps(around)?;
                let until = || self.expect("UNTIL").and_then(|()| self.condition_until("END"));
                Step::Loop {
                    label: label.clone(),
                    as_long_as,
                    body,
                    until: (kind == "REPEAT").then(until).transpose()?,
                }
            }
        };
        around.truncate(outer);
        self.expect("END")?;
        if kind != "BEGIN" {
            self.expect(&kind)?;
        }
        if self.is_identifier(0) && Some(self.identifier()?.to_lowercase()) != label {
            let condition = if label.is_some() { "LABELS_MISMATCH" } else { "END_LABEL_WITHOUT_BEGIN_LABEL" };
            return Err(self.refuse(self.at - 1, condition, "This is not the label that it began with."));
        }
        Ok(step)
    }

    fn block(&mut self, label: Label, around: &mut Around) -> Result<Step> {
        if self.is("ATOMIC") {
            return Err(unsupported!("BEGIN ATOMIC"));
        }
        self.eat("NOT ATOMIC");
        let (mut handlers, mut body) = (Vec::new(), Vec::new());
        while self.is("DECLARE") {
            if self.eat("DECLARE EXIT HANDLER FOR") {
                let conditions = self.list(|parser| match parser.is_any_at(0, &["SQLSTATE", "NOT FOUND"]) {
                    true => Err(unsupported!("handlers for a SQLSTATE or for NOT FOUND")),
                    false => Ok(parser.name()?.join(".").to_uppercase()),
                })?;
                handlers.push(Handler { conditions, action: self.nested(|parser| parser.step(around))? });
            } else {
                body.push(self.step(around)?);
            }
            self.expect(";")?;
        }
        body.extend(self.steps(around)?);
        Ok(Step::Block { label, handlers, body })
    }

    fn branches(&mut self, around: &mut Around) -> Result<Step> {
        let (kind, mut branches) = (self.advance().to_ascii_uppercase(), Vec::new());
        let another = if kind == "IF" { "ELSEIF" } else { "WHEN" };
        let subject = (kind == "CASE" && !self.is("WHEN")).then(|| self.text_until("WHEN")).transpose()?;
        while self.eat(another) || branches.is_empty() {
            let text = self.text_until("THEN")?;
            let condition = subject.as_ref().map_or(text.clone(), |subject| format!("({subject}) = ({text})"));
            self.expect("THEN")?;
            branches.push((Some(self.checked(format!("SELECT ({condition})"))?), self.steps(around)?));
        }
        branches.extend(self.after("ELSE", |parser| parser.steps(around))?.map(|body| (None, body)));
        self.expect("END")?;
        self.expect(&kind).map(|()| Step::Branches(branches))
    }
}
