//! A compiled Java regular expression: automata where they can express it, and backtracking where not.

use std::ops::Range;
use std::sync::OnceLock;

use firesteel_expr::prelude::*;
use regex_automata::{Input, PatternID, meta, util::primitives::NonMaxUsize};

use super::chain::Chain;
use super::dialect::translate;

const MAX_BACKTRACKS: usize = 50_000_000;

enum Engine {
    Automata(meta::Regex, Option<Chain>),
    Backtracking(fancy_regex::Regex),
}

pub(super) struct Regex {
    source: String,
    engine: Engine,
    /// For text that ends a line, if that changes what an anchor means.
    exact_ends: Option<OnceLock<Result<Engine>>>,
    has_line_anchor: bool,
    is_anchored: bool,
    /// The pattern, if it is one plain byte.
    pub byte: Option<u8>,
}

fn invalid(pattern: &str) -> Error {
    error!(Runtime, "INVALID_PARAMETER_VALUE.PATTERN", "'{pattern}' is no valid regular expression.")
}

fn backtracking(java: &str) -> Result<Engine> {
    use fancy_regex::{CompileError::*, Error::CompileError};
    let exact = translate(java, true).ok_or_else(|| invalid(java))?;
    match fancy_regex::RegexBuilder::new(&exact.pattern).backtrack_limit(MAX_BACKTRACKS).build() {
        Ok(regex) => Ok(Engine::Backtracking(regex)),
        Err(CompileError(cause)) if matches!(*cause, LookBehindNotConst | DfaBuildError(_)) => {
            Err(unsupported!("the look-behind in '{java}', which varies in length and has a group or an assertion"))
        }
        Err(_) if java.contains("{In") => Err(unsupported!("the Unicode block in '{java}'")),
        Err(_) => Err(invalid(java)),
    }
}

fn gave_up(error: fancy_regex::Error) -> Error {
    error!(Execution, "INVALID_PARAMETER_VALUE.PATTERN", "A regular expression needs too much work: {error}")
}

impl Regex {
    pub fn new(java: &str) -> Result<Self> {
        let plain = translate(java, false).ok_or_else(|| invalid(java))?;
        let parsed = regex_syntax::parse(&plain.pattern).ok().filter(|_| !plain.is_possessive);
        let Some(hir) = parsed else {
            return Ok(Self {
                source: java.into(),
                engine: backtracking(java)?,
                exact_ends: None,
                has_line_anchor: false,
                is_anchored: false,
                byte: None,
            });
        };
        let automata = meta::Regex::builder().build_from_hir(&hir).map_err(|_| invalid(java))?;
        Ok(Self {
            source: java.into(),
            engine: Engine::Automata(automata, Chain::new(&hir)),
            exact_ends: plain.has_end_anchor.then(OnceLock::new),
            has_line_anchor: plain.has_line_anchor,
            is_anchored: hir.properties().look_set_prefix().contains(regex_syntax::hir::Look::Start),
            byte: match hir.kind() {
                regex_syntax::hir::HirKind::Literal(literal) if literal.0.len() == 1 => Some(literal.0[0]),
                _ => None,
            },
        })
    }

    pub fn is_empty(&self) -> bool {
        self.source.is_empty()
    }

    /// With the whole match as group 0.
    pub fn groups(&self) -> usize {
        match &self.engine {
            Engine::Automata(automata, _) => automata.captures_len(),
            Engine::Backtracking(regex) => regex.captures_len(),
        }
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        match &self.engine {
            Engine::Automata(automata, _) => automata.group_info().to_index(PatternID::ZERO, name),
            Engine::Backtracking(regex) => regex.capture_names().position(|known| known == Some(name)),
        }
    }

    #[inline]
    fn engine_for(&self, text: &str) -> Result<&Engine> {
        match &self.exact_ends {
            Some(exact)
                if text.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'])
                    || (self.has_line_anchor && (text.is_empty() || text.contains('\r'))) =>
            {
                exact.get_or_init(|| backtracking(&self.source)).as_ref().map_err(Clone::clone)
            }
            _ => Ok(&self.engine),
        }
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        match self.engine_for(text)? {
            Engine::Automata(automata, _) => Ok(automata.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(gave_up),
        }
    }

    /// The first match from `start` on.
    #[inline]
    pub fn find(&self, text: &str, start: usize) -> Result<Option<Range<usize>>> {
        if let Some(byte) = self.byte {
            return Ok(text.as_bytes()[start..]
                .iter()
                .position(|found| *found == byte)
                .map(|at| start + at..start + at + 1));
        }
        Ok(match self.engine_for(text)? {
            Engine::Automata(automata, chain) => {
                let mut ends = [0; 2];
                if let Some(is_found) = chain.as_ref().and_then(|chain| chain.search(text.as_bytes(), start, &mut ends))
                {
                    return Ok(is_found.then(|| ends[0] as usize..ends[1] as usize));
                }
                automata.search(&Input::new(text).range(start..)).map(|found| found.range())
            }
            Engine::Backtracking(regex) => {
                regex.find_from_pos(text, start).map_err(gave_up)?.map(|found| found.range())
            }
        })
    }

    /// Like [`Regex::find`], and fills `slots` with each group's start and end. A group that took no part is empty.
    #[inline]
    pub fn capture(&self, text: &str, is_ascii: bool, start: usize, slots: &mut [i32]) -> Result<Option<Range<usize>>> {
        match self.engine_for(text)? {
            Engine::Automata(automata, chain) => {
                let mut start = start;
                if let Some(chain) = chain.as_ref().filter(|_| is_ascii) {
                    if let Some(is_found) = chain.search(text.as_bytes(), start, slots) {
                        return Ok(is_found.then(|| slots[0] as usize..slots[1] as usize));
                    }
                    if chain.match_at(text.as_bytes(), start, slots) {
                        return Ok(Some(slots[0] as usize..slots[1] as usize));
                    }
                    let Some(found) = self.find(text, start)? else { return Ok(None) };
                    if !self.is_anchored && chain.match_at(text.as_bytes(), found.start, slots) {
                        return Ok(Some(found));
                    }
                    start = found.start;
                }
                let mut found: Vec<Option<NonMaxUsize>> = vec![None; slots.len()];
                if automata.search_slots(&Input::new(text).range(start..), &mut found).is_none() {
                    return Ok(None);
                }
                slots.iter_mut().zip(found).for_each(|(slot, at)| *slot = at.map_or(0, |at| at.get() as i32));
            }
            Engine::Backtracking(regex) => {
                let Some(groups) = regex.captures_from_pos(text, start).map_err(gave_up)? else { return Ok(None) };
                for (pair, group) in slots.chunks_mut(2).zip(groups.iter()) {
                    pair.copy_from_slice(&group.map_or([0; 2], |group| [group.start() as i32, group.end() as i32]));
                }
            }
        }
        Ok(Some(slots[0] as usize..slots[1] as usize))
    }
}

/// Calls `step` with the place to search from, until it gives no match. As in Java, an empty match may follow another.
pub(super) fn each_match(
    text: &str,
    mut start: usize,
    mut step: impl FnMut(usize) -> Result<Option<Range<usize>>>,
) -> Result<()> {
    while let Some(found) = step(start)? {
        if found.start == text.len() {
            break;
        }
        start = if found.is_empty() { text.ceil_char_boundary(found.end + 1) } else { found.end };
    }
    Ok(())
}
