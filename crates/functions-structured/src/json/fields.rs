//! Finds a JSON field among those of a schema. Most objects repeat the order of the last, so that is tried first.

use foldhash::HashMap;

use super::Scanner;

/// How many times the order may be relearnt before a position is left as it is.
const MAX_LESSONS: usize = 4096;

#[derive(Default)]
pub(crate) struct FieldIndex {
    by_name: HashMap<String, usize>,
    /// For each position, the text last seen up to the colon, and what it named.
    order: Vec<(String, Option<usize>)>,
    lessons: usize,
}

impl FieldIndex {
    pub fn of<'a>(fields: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        Self { by_name: fields.into_iter().map(|(name, index)| (name.into(), index)).collect(), ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn insert(&mut self, name: &str, index: usize) {
        self.by_name.insert(name.into(), index);
        self.order.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.by_name.iter().map(|(name, index)| (name.as_str(), *index))
    }

    /// Reads the name of the field at a position, and gives its index if it is known.
    #[inline(always)]
    pub fn read(&mut self, scanner: &mut Scanner, position: usize) -> Option<Option<usize>> {
        match self.order.get(position) {
            Some((text, index)) if scanner.skip(text) => Some(*index),
            _ => self.learn(scanner, position),
        }
    }

    fn learn(&mut self, scanner: &mut Scanner, position: usize) -> Option<Option<usize>> {
        let start = scanner.at;
        let index = self.get(&scanner.name()?);
        if position <= self.order.len() && self.lessons < MAX_LESSONS {
            self.lessons += 1;
            self.order.truncate(position);
            self.order.push((scanner.since(start).into(), index));
        }
        Some(index)
    }
}
