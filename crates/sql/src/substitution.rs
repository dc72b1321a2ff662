//! Puts settings in the place of `${name}`, as Spark does to the text before it parses any of it.

use std::borrow::Cow;

use firesteel_types::{Result, Settings, bail};

/// Values may hold references in turn, so a short text could otherwise grow without end.
const MOST_SUBSTITUTIONS: usize = 100_000;
const MOST_DEPTH: usize = 32;
const MOST_BYTES: usize = 256 << 20;

pub(crate) fn substitute<'a>(text: &'a str, settings: &Settings) -> Result<Cow<'a, str>> {
    if !text.contains("${") || !settings.flag("spark.sql.variable.substitute") {
        return Ok(text.into());
    }
    let mut substitution = Substitution { settings, out: String::new(), count: 0 };
    substitution.append(text, 0)?;
    Ok(substitution.out.into())
}

struct Substitution<'a> {
    settings: &'a Settings,
    out: String,
    count: usize,
}

impl Substitution<'_> {
    fn append(&mut self, mut text: &str, depth: usize) -> Result<()> {
        while let Some((before, after)) = text.split_once("${") {
            self.out.push_str(before);
            let end = after.find(|c: char| c == '}' || c == '$' || c.is_whitespace()).filter(|end| *end > 0);
            let Some((value, end)) = end
                .filter(|end| after[*end..].starts_with('}'))
                .and_then(|end| Some((self.value(&after[..end])?, end)))
            else {
                self.out.push_str("${");
                text = after;
                continue;
            };
            self.count += 1;
            if depth >= MOST_DEPTH || self.count > MOST_SUBSTITUTIONS || self.out.len() > MOST_BYTES {
                bail!(
                    Parse,
                    "FAILED_TO_PARSE_TOO_COMPLEX",
                    "`${{{}}}` refers to itself, or to too much.",
                    &after[..end]
                );
            }
            self.append(&value, depth + 1)?;
            text = &after[end + 1..];
        }
        self.out.push_str(text);
        Ok(())
    }

    /// A setting that has no value is empty. Anything else that is unknown stays as it is written.
    fn value(&self, reference: &str) -> Option<String> {
        let setting = |key: &str| Some(self.settings.get(key).unwrap_or_default().into());
        match reference.split_once(':') {
            None => setting(reference),
            Some(("spark" | "sparkconf" | "hivevar" | "hiveconf", key)) => setting(key),
            Some(("env", name)) => std::env::var(name).ok(),
            Some(_) => None,
        }
    }
}
