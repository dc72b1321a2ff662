//! Hadoop's `FileSystem` calls, for scripts that make them, with the session's credentials.

use firesteel_storage::{Entry, Location};
use firesteel_types::{Result, Value, bail, error};
use serde::Deserialize;

use crate::{Frame, Session};

const ENTRIES: &str = "path STRING, length BIGINT, modified BIGINT, is_folder BOOLEAN, content BINARY";

/// Each gives the entries that it found or acted on.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileCall {
    Status,
    List,
    Glob,
    Read,
    Write(Vec<u8>),
    MakeFolder,
    Delete {
        recursive: bool,
    },
    /// As in Hadoop, into the target if that is a folder, and never over a file.
    Rename(String),
}

impl Session {
    pub fn call_file_system(&self, path: &str, call: FileCall) -> Result<Frame> {
        let (settings, mut content) = (self.settings(), Value::Null);
        let place = Location::parse(path, &settings)?;
        let mut found = Vec::from_iter(place.status()?);
        match call {
            FileCall::Status => {}
            FileCall::List if found.is_empty() => {
                bail!(Analysis, "PATH_NOT_FOUND", "Path does not exist: {}.", place.url())
            }
            FileCall::List => found = if found[0].is_folder { firesteel_sources::settled_list(&place)? } else { found },
            FileCall::Glob => found = firesteel_sources::expand(&place)?,
            FileCall::Read => content = Value::Binary(place.read()?[..].into()),
            FileCall::Write(bytes) => place.put(bytes)?,
            FileCall::MakeFolder => place.create_folder()?,
            FileCall::Delete { .. } if place.parent().is_none() => {
                return Err(error!(Execution, "IO_ERROR", "{place} is a root, and stays."));
            }
            FileCall::Delete { recursive: false } if !place.list()?.is_empty() => {
                bail!(Execution, "IO_ERROR", "{place} is not empty.")
            }
            FileCall::Delete { .. } => place.delete_all().map(|()| self.engine().files_changed(&place))?,
            FileCall::Rename(to) => {
                let to = Location::parse(&to, &settings)?;
                let to = if to.status()?.is_some_and(|it| it.is_folder) { to.join(&*place.name()) } else { to };
                if !place.root().contains(&to) || place.contains(&to) || to.exists()? {
                    found.clear();
                } else if !found.is_empty() {
                    to.parent().iter().try_for_each(Location::create_folder)?;
                    place.rename(&to).map(|_| [&place, &to].map(|it| self.engine().files_changed(it)))?;
                }
            }
        }
        let row = |Entry { location, length, modified, is_folder, .. }| {
            let url = Value::String(location.url().into());
            vec![
                url,
                Value::Int(length as i64),
                Value::Int(modified / 1000),
                Value::Boolean(is_folder),
                content.clone(),
            ]
        };
        self.rows(firesteel_sql::parse_schema(ENTRIES, &settings)?, &Vec::from_iter(found.into_iter().map(row)))
    }
}
