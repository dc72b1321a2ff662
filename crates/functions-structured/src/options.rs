//! A reader's or writer's options. Names are in any letter case, and the last value of a name counts.

use std::collections::BTreeMap;

use firesteel_types::{Result, bail, unsupported};

#[derive(Clone, Debug, Default, Hash)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    pub fn new(pairs: &[(String, String)]) -> Self {
        Self(pairs.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect())
    }

    pub fn pairs(&self) -> Vec<(String, String)> {
        self.0.clone().into_iter().collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_lowercase()).map(String::as_str)
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        match self.get(name).map(|value| value.trim().to_lowercase()).as_deref() {
            None => Ok(None),
            Some(value @ ("true" | "false")) => Ok(Some(value == "true")),
            Some(value) => bail!(
                IllegalArgument,
                "INVALID_OPTIONS.NON_BOOLEAN",
                "The option `{name}` must be true or false, not `{value}`."
            ),
        }
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        match self.get(name).map(|value| value.trim().parse().map_err(|_| value)).transpose() {
            Err(value) => bail!(
                IllegalArgument,
                "INVALID_OPTIONS.NON_NUMERIC",
                "The option `{name}` must be a number, not `{value}`."
            ),
            Ok(number) => Ok(number),
        }
    }

    /// Refuses options that would change the result and are not built.
    pub fn refuse(&self, names: &[&str]) -> Result<()> {
        let is_set = |name: &&&str| self.get(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        names.iter().find(is_set).map_or(Ok(()), |name| Err(unsupported!("the option `{name}`")))
    }
}
