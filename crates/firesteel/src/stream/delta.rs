//! A Delta table as a stream. An offset is the last version whose rows have been read.

use firesteel_logical::{Logical, Unbounded};
use firesteel_plan::Options;
use firesteel_storage::Location;
use firesteel_streaming::{Offset, StreamSource};
use firesteel_types::{Field, Result, bail, error, unsupported};
use serde_json::json;

use super::option;
use crate::Session;

pub(super) struct DeltaStream {
    session: Session,
    path: String,
    options: Options,
    fields: Vec<Field>,
    /// Keeps what `latest` meant when the query first started.
    origin: Location,
    frozen: Option<i64>,
}

fn version_of(offset: &Offset) -> Result<i64> {
    offset["version"].as_i64().ok_or_else(|| {
        error!(Execution, "STREAMING_CHECKPOINT_MISMATCH", "The checkpoint's offset {offset} is not Delta's.")
    })
}

impl DeltaStream {
    pub fn open(session: &Session, source: &Unbounded, folder: &Location) -> Result<Self> {
        let is_set =
            |name: &&str| option(&source.options, name).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        if let Some(name) = ["startingTimestamp", "readChangeFeed", "versionAsOf", "timestampAsOf", "excludeRegex"]
            .into_iter()
            .find(is_set)
        {
            return Err(unsupported!("the option `{name}` in a stream of a Delta table"));
        }
        Ok(Self {
            session: session.clone(),
            path: Location::parse(source.path.as_deref().unwrap_or_default(), &session.settings())?.url(),
            options: source.options.clone(),
            fields: source.fields.clone(),
            origin: folder.join("origin"),
            frozen: None,
        })
    }

    /// The version after which a batch begins. With none, it is the whole table.
    fn after(&self, start: Option<&Offset>) -> Result<Option<i64>> {
        let parse = |text: &str| {
            let first = text.trim().parse::<u32>().map(|first| i64::from(first) - 1);
            first.map_err(|_| {
                error!(
                    IllegalArgument,
                    "DELTA_ILLEGAL_OPTION", "`startingVersion` is a version or `latest`, not `{text}`."
                )
            })
        };
        match (start, option(&self.options, "startingVersion")) {
            (Some(start), _) => version_of(start).map(Some),
            (None, Some("latest")) => {
                self.origin.put_if_absent((self.session.delta_version(&self.path)? + 1).to_string())?;
                parse(&String::from_utf8_lossy(&self.origin.read()?)).map(Some)
            }
            (None, given) => given.map(parse).transpose(),
        }
    }
}

impl StreamSource for DeltaStream {
    fn describe(&self) -> String {
        format!("DeltaSource[{}]", self.path)
    }

    fn identity(&self) -> String {
        format!("the Delta table in {}", self.path)
    }

    fn freeze(&mut self, _: Option<&Offset>) -> Result<()> {
        self.session.delta_version(&self.path).map(|version| self.frozen = Some(version))
    }

    fn next_offset(&mut self, start: Option<&Offset>, _: bool) -> Result<Option<Offset>> {
        let (after, latest) =
            (self.after(start)?, self.frozen.map_or_else(|| self.session.delta_version(&self.path), Ok)?);
        if start.is_some() && Some(latest) < after {
            bail!(
                Execution,
                "STREAMING_CHECKPOINT_MISMATCH",
                "The table in {} has fewer versions than the stream has read. Was it made anew?",
                self.path
            );
        }
        Ok((Some(latest) > after).then(|| json!({"version": latest})))
    }

    fn read(&mut self, start: Option<&Offset>, end: &Offset, fields: &[usize]) -> Result<Logical> {
        let added = self.session.delta_changes(&self.path, self.after(start)?, version_of(end)?, &self.options)?;
        let (plan, found) = (added.relation.plan(), added.fields());
        let column = |field: &usize| {
            let Field { name, data_type, .. } = &self.fields[*field];
            let place = found.iter().position(|known| known.name == *name && known.data_type.same_as(data_type));
            let changed = || {
                error!(
                    Analysis,
                    "DELTA_SCHEMA_CHANGED", "The table's column `{name}` is not as it was when the stream started."
                )
            };
            place.map(|place| plan.columns()[place].clone()).ok_or_else(changed)
        };
        let columns = fields.iter().map(column).collect::<Result<Vec<_>>>()?;
        self.session.optimize(&plan.select(&columns))
    }
}
