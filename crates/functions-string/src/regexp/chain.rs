//! A fast matcher for the patterns that people write to take lines apart.
//!
//! Such a pattern is a chain of literals, runs of one class and groups, without alternatives. On ASCII
//! text it is tried in the same order as Java would, until a budget runs out, so the time stays linear.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

const MAX_STEPS: usize = 200;
/// In longer text, or after this many false starts, automata are quicker to find where a match starts.
const MAX_SEARCHED_BYTES: usize = 128;
const MAX_STARTS: usize = 16;

enum Step {
    Byte(u8),
    Run {
        members: Box<[bool; 256]>,
        least: usize,
        most: usize,
        greedy: bool,
    },
    /// Notes the position in a slot.
    Mark(usize),
    Start,
    End,
}

pub(super) struct Chain {
    steps: Vec<Step>,
    /// Whether a match that each run's first choice does not find is not there at all.
    is_decisive: bool,
}

/// Whether these steps must fail, or are sure to have matched already, when a run before them gives one of `run` back.
fn are_apart(run: &[bool; 256], rest: &[Step]) -> bool {
    for step in rest {
        match step {
            Step::Mark(_) => {}
            Step::Byte(byte) => return !run[usize::from(*byte)],
            Step::Run { members, .. } if members.iter().zip(run).any(|(own, other)| *own && *other) => return false,
            Step::Run { least: 0, .. } => {}
            Step::Run { .. } | Step::End => return true,
            Step::Start => return false,
        }
    }
    true
}

fn members(hir: &Hir) -> Option<Box<[bool; 256]>> {
    let holds = |byte: u8| match hir.kind() {
        HirKind::Literal(literal) if literal.0.len() == 1 => Some(literal.0[0] == byte),
        HirKind::Class(Class::Unicode(class)) => {
            Some(class.iter().any(|range| (range.start()..=range.end()).contains(&byte.into())))
        }
        _ => None,
    };
    (0..=255).map(holds).collect::<Option<Box<[bool]>>>()?.try_into().ok()
}

fn flatten(hir: &Hir, steps: &mut Vec<Step>) -> Option<()> {
    match hir.kind() {
        HirKind::Empty => {}
        HirKind::Literal(literal) => steps.extend(literal.0.iter().copied().map(Step::Byte)),
        HirKind::Class(_) => steps.push(Step::Run { members: members(hir)?, least: 1, most: 1, greedy: true }),
        HirKind::Repetition(run) => {
            let most = run.max.map_or(usize::MAX, |most| most as usize);
            steps.push(Step::Run { members: members(&run.sub)?, least: run.min as usize, most, greedy: run.greedy });
        }
        HirKind::Look(Look::Start) => steps.push(Step::Start),
        HirKind::Look(Look::End) => steps.push(Step::End),
        HirKind::Capture(group) => {
            steps.push(Step::Mark(2 * group.index as usize));
            flatten(&group.sub, steps)?;
            steps.push(Step::Mark(2 * group.index as usize + 1));
        }
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| flatten(part, steps))?,
        HirKind::Look(_) | HirKind::Alternation(_) => return None,
    }
    Some(())
}

impl Chain {
    pub fn new(hir: &Hir) -> Option<Self> {
        let mut steps = vec![Step::Mark(0)];
        flatten(hir, &mut steps)?;
        steps.push(Step::Mark(1));
        let is_settled = |(index, step): (usize, &Step)| match step {
            Step::Run { members, least, most, greedy } if least < most => {
                *greedy && are_apart(members, &steps[index + 1..])
            }
            _ => true,
        };
        let is_decisive = (steps.len() <= MAX_STEPS).then(|| steps.iter().enumerate().all(is_settled))?;
        Some(Self { steps, is_decisive })
    }

    /// Whether there is a match from `start` on, whose groups then fill as many `slots` as there are. Nothing if unsure.
    #[inline]
    pub fn search(&self, text: &[u8], mut start: usize, slots: &mut [i32]) -> Option<bool> {
        if !self.is_decisive || text.len() - start > MAX_SEARCHED_BYTES || !text[start..].is_ascii() {
            return None;
        }
        let first = self.steps.iter().find(|step| !matches!(step, Step::Mark(_)))?;
        for _ in 0..MAX_STARTS {
            let skipped = match first {
                Step::Byte(byte) => text[start..].iter().position(|found| found == byte),
                Step::Run { members, least: 1.., .. } => text[start..].iter().position(|it| members[usize::from(*it)]),
                _ => return None,
            };
            let Some(skipped) = skipped else { return Some(false) };
            start += skipped;
            if follow::<false>(&self.steps, text, start, slots, &mut 0) {
                return Some(true);
            }
            start += match first {
                // From later in the same run, what follows it would fail in the same place.
                Step::Run { members, most: usize::MAX, .. } => {
                    text[start..].iter().take_while(|byte| members[usize::from(**byte)]).count()
                }
                _ => 1,
            };
        }
        None
    }

    /// Whether a match that starts exactly at `start` was found. `false` decides nothing.
    #[inline]
    pub fn match_at(&self, text: &[u8], start: usize, slots: &mut [i32]) -> bool {
        follow::<false>(&self.steps, text, start, slots, &mut 0)
            || follow::<true>(&self.steps, text, start, slots, &mut (4 * text.len() + 16))
    }
}

/// Without `RETRY`, each run takes just its first choice.
fn follow<const RETRY: bool>(
    steps: &[Step],
    text: &[u8],
    mut at: usize,
    slots: &mut [i32],
    budget: &mut usize,
) -> bool {
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Byte(byte) if text.get(at) == Some(byte) => at += 1,
            Step::Mark(slot) => slots.get_mut(*slot).into_iter().for_each(|slot| *slot = at as i32),
            Step::Start if at == 0 => {}
            Step::End if at == text.len() => {}
            Step::Run { members, least, most, greedy } => {
                let open = &text[at..text.len().min(at.saturating_add(if *greedy || RETRY { *most } else { *least }))];
                let longest = open.iter().position(|byte| !members[usize::from(*byte)]).unwrap_or(open.len());
                if longest < *least {
                    return false;
                }
                if RETRY {
                    *budget = budget.saturating_sub(longest + 1);
                    let mut lengths =
                        (0..=longest - least).map(|extra| if *greedy { longest - extra } else { least + extra });
                    // Once the budget is spent every try fails, so a worse match is never taken for the best.
                    return lengths.any(|length| {
                        *budget > 0 && follow::<true>(&steps[index + 1..], text, at + length, slots, budget)
                    });
                }
                at += longest;
            }
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use firesteel_expr::XorShift;
    use regex_automata::{Anchored, Input, meta};

    use super::Chain;

    #[test]
    fn every_match_is_the_one_that_automata_find() {
        const PARTS: [&str; 12] =
            ["a", "b", " ", "(a*)", "(.*)", "(.+?)", "([ab]{1,2})", "b?", "([^ ]+)", "(a*?b)", "^", "$"];
        let (mut random, mut matches) = (XorShift::new(1), 0);
        let mut pick = |choices: &[&str], count: usize| -> String {
            (0..count).map(|_| choices[random.next_below(choices.len() as u32) as usize]).collect()
        };
        for round in 0..1000 {
            let pattern = pick(&PARTS, 1 + round % 5);
            let (chain, reference) =
                (Chain::new(&regex_syntax::parse(&pattern).unwrap()).unwrap(), meta::Regex::new(&pattern).unwrap());
            for text in (0..20).map(|length| pick(&["a", "b", " "], length)) {
                let (mut slots, mut expected) =
                    (vec![0; 2 * reference.captures_len()], vec![None; 2 * reference.captures_len()]);
                if let Some(is_found) = chain.search(text.as_bytes(), 0, &mut slots) {
                    let found = is_found.then(|| slots[0] as usize..slots[1] as usize);
                    assert_eq!(found, reference.find(&text).map(|it| it.range()), "`{pattern}` in `{text}`");
                }
                if chain.match_at(text.as_bytes(), 0, &mut slots) {
                    reference.search_slots(&Input::new(&text).anchored(Anchored::Yes), &mut expected);
                    let expected: Vec<i32> =
                        expected.iter().map(|slot| slot.map_or(-1, |at| at.get() as i32)).collect();
                    assert_eq!(slots, expected, "`{pattern}` on `{text}`");
                    matches += 1;
                }
            }
        }
        assert!(matches > 2000);
    }
}
