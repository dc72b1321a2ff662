//! The language of R's formulas: `label ~ terms`, with `+ - : * ^ . 0 1` and parentheses.

use firesteel_ml::prelude::*;

const MOST_DEPTH: usize = 50;
const MOST_TERMS: usize = 10_000;

record! {
    /// Each term is the columns that it multiplies.
    pub(crate) struct Resolved { pub label: String, pub terms: Vec<Vec<String>>, pub has_intercept: bool }
}

type Terms = Vec<Vec<String>>;

struct Parser<'a> {
    rest: &'a str,
    /// What a dot stands for.
    others: Terms,
    has_intercept: bool,
}

fn distinct(terms: impl IntoIterator<Item = Vec<String>>) -> Option<Terms> {
    let terms = terms
        .into_iter()
        .unique_by(|term| term.iter().cloned().sorted().collect_vec())
        .take(MOST_TERMS + 1)
        .collect_vec();
    (terms.len() <= MOST_TERMS).then_some(terms)
}

fn products(left: &Terms, right: &Terms) -> Option<Terms> {
    distinct(left.iter().cartesian_product(right).map(|(a, b)| a.iter().chain(b).unique().cloned().collect()))
}

fn crossed(left: &Terms, right: &Terms) -> Option<Terms> {
    distinct([left.clone(), right.clone(), products(left, right)?].concat())
}

impl<'a> Parser<'a> {
    fn takes(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).inspect(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let word;
        (word, self.rest) =
            text.split_at(text.find(|it: char| !it.is_alphanumeric() && it != '.' && it != '_').unwrap_or(text.len()));
        word
    }

    fn sum(&mut self, depth: usize) -> Option<Terms> {
        let (mut terms, mut adds) = (Terms::new(), !self.takes('-'));
        loop {
            let before = self.rest;
            match self.word() {
                digit @ ("0" | "1") => self.has_intercept = (digit == "1") == adds,
                _ => {
                    self.rest = before;
                    let more = self.chain(depth, '*')?;
                    let is_gone =
                        |term: &Vec<String>| more.iter().any(|other| other.iter().sorted().eq(term.iter().sorted()));
                    terms = if adds {
                        distinct([terms, more].concat())?
                    } else {
                        terms.into_iter().filter(|it| !is_gone(it)).collect()
                    };
                }
            }
            adds = self.takes('+');
            if !adds && !self.takes('-') {
                return Some(terms);
            }
        }
    }

    /// Operands joined by `*`, or by `:`, which binds more tightly.
    fn chain(&mut self, depth: usize, sign: char) -> Option<Terms> {
        let operand = |parser: &mut Self| if sign == '*' { parser.chain(depth, ':') } else { parser.power(depth) };
        let mut terms = operand(self)?;
        while self.takes(sign) {
            terms = if sign == '*' { crossed(&terms, &operand(self)?) } else { products(&terms, &operand(self)?) }?;
        }
        Some(terms)
    }

    fn power(&mut self, depth: usize) -> Option<Terms> {
        let base = match self.takes('(') {
            true if depth < MOST_DEPTH => self.sum(depth + 1).filter(|_| self.takes(')'))?,
            true => return None,
            false => match self.word() {
                "" => return None,
                "." => self.others.clone(),
                column => vec![vec![column.into()]],
            },
        };
        let degree = if self.takes('^') { self.word().parse().ok().filter(|degree| *degree > 0)? } else { 1 };
        (1..base.len().min(degree)).try_fold(base.clone(), |terms, _| crossed(&base, &terms))
    }
}

pub(crate) fn resolve(formula: &str, data: &Data) -> Result<Resolved> {
    let mut parser = Parser { rest: formula, others: Vec::new(), has_intercept: true };
    let label = parser.word().to_owned();
    let is_usable =
        |it: &DataType| it.is_numeric() || it.is_vector() || matches!(it, DataType::String | DataType::Boolean);
    let others = data.fields.iter().filter(|field| *field.name != label && is_usable(&field.data_type));
    parser.others = others.map(|field| vec![field.name.to_string()]).collect();
    let terms = parser.takes('~').then(|| parser.sum(0)).flatten().filter(|_| parser.rest.trim().is_empty());
    let terms = terms.ok_or_else(|| {
        bad_parameter!("The formula is not valid, or has over {MOST_TERMS} terms. See before `{}`.", parser.rest)
    })?;
    Ok(Resolved { label, terms, has_intercept: parser.has_intercept })
}
