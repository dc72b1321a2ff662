//! Parses XPath 1.0, in its abbreviated syntax.

const MAX_TOKENS: usize = 500;

/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 7] =
    [&["or"], &["and"], &["=", "!="], &["<=", ">=", "<", ">"], &["+", "-"], &["*", "div", "mod"], &["|"]];

pub(super) enum Query {
    Number(f64),
    Text(String),
    Binary(&'static str, Box<Query>, Box<Query>),
    Call(String, Vec<Query>),
    Root,
    Context,
    /// A move from each of some nodes, and the conditions on where it arrives.
    Step(Box<Query>, Axis, Vec<Query>),
    /// Conditions on a whole set.
    Filter(Box<Query>, Vec<Query>),
}

pub(super) enum Axis {
    Parent,
    Descendants,
    /// By name, or `*`, `text()` or `node()`.
    Children(String),
    Attributes(String),
}

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.:".contains(c)
}

fn tokens(mut text: &str) -> Option<Vec<&str>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return (tokens.len() <= MAX_TOKENS).then_some(tokens) };
        let run = |test: fn(char) -> bool| text.find(|c| !test(c)).unwrap_or(text.len());
        let length = match first {
            '"' | '\'' => text[1..].find(first)? + 2,
            '0'..='9' | '.' => run(|c| c.is_ascii_digit() || c == '.'),
            _ if first.is_alphabetic() || first == '_' => run(is_name),
            _ if ["//", "!=", "<=", ">="].iter().any(|pair| text.starts_with(pair)) => 2,
            _ => first.len_utf8(),
        };
        tokens.push(&text[..length]);
        text = &text[length..];
    }
}

pub(super) fn parse(text: &str) -> Option<Query> {
    let tokens = tokens(text)?;
    let mut parser = Parser(&tokens);
    parser.binary(0).filter(|_| parser.0.is_empty())
}

struct Parser<'a>(&'a [&'a str]);

impl<'a> Parser<'a> {
    fn skip(&mut self, token: &str) -> bool {
        self.0.split_first().filter(|(first, _)| **first == token).map(|(_, rest)| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Option<&'a str> {
        self.0.split_off_first().copied()
    }

    fn binary(&mut self, level: usize) -> Option<Query> {
        let Some(operators) = OPERATORS.get(level) else { return firesteel_types::descend(|| self.path()) };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.skip(operator)) {
            left = Query::Binary(operator, Box::new(left), Box::new(self.binary(level + 1)?));
        }
        Some(left)
    }

    fn enclosed(&mut self, close: &str) -> Option<Query> {
        self.binary(0).filter(|_| self.skip(close))
    }

    fn conditions(&mut self) -> Option<Vec<Query>> {
        std::iter::from_fn(|| self.skip("[").then(|| self.enclosed("]"))).collect()
    }

    fn path(&mut self) -> Option<Query> {
        let mut query = match *self.0 {
            ["/"] => return self.next().map(|_| Query::Root),
            ["/" | "//", ..] => Query::Root,
            ["-", ..] => {
                return self
                    .next()
                    .and_then(|_| Some(Query::Binary("-", Box::new(Query::Number(0.0)), Box::new(self.path()?))));
            }
            ["(", ..] => {
                self.next().and_then(|_| Some(Query::Filter(Box::new(self.enclosed(")")?), self.conditions()?)))?
            }
            [text, ..] if text.starts_with(['"', '\'']) => {
                return self.next().map(|_| Query::Text(text[1..text.len() - 1].into()));
            }
            [number, ..] if number.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit()) => {
                return self.next()?.parse().ok().map(Query::Number);
            }
            [name, "(", ..] if name != "text" && name != "node" => {
                let mut args = Vec::new();
                self.0 = &self.0[2..];
                while !self.skip(")") {
                    args.push((args.is_empty() || self.skip(",")).then(|| self.binary(0))??);
                }
                return Some(Query::Call(name.into(), args));
            }
            _ => self.step(Query::Context)?,
        };
        loop {
            if self.skip("//") {
                query = Query::Step(Box::new(query), Axis::Descendants, Vec::new());
            } else if !self.skip("/") {
                return Some(query);
            }
            query = self.step(query)?;
        }
    }

    fn step(&mut self, from: Query) -> Option<Query> {
        let axis = match self.next()? {
            "." => return Some(from),
            ".." => Axis::Parent,
            "@" => Axis::Attributes(self.next()?.into()),
            kind @ ("text" | "node") if self.skip("(") => {
                self.skip(")").then(|| Axis::Children(format!("{kind}()")))?
            }
            name if name == "*" || (name.chars().all(is_name) && !name.contains("::")) => Axis::Children(name.into()),
            _ => return None,
        };
        Some(Query::Step(Box::new(from), axis, self.conditions()?))
    }
}
