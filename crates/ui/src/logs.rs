//! A folder of event logs. The page asks every second, so a log is read again only when it has grown.

use std::collections::HashMap;

use firesteel_events::{History, read_log};
use firesteel_storage::{Entry, Location};
use firesteel_types::Result;

pub struct Logs {
    folder: Location,
    /// By each file and its length: its history without the jobs, or nothing for a file of another kind.
    outlines: HashMap<(Location, u64), Option<History>>,
    last: Option<((Location, u64), History)>,
}

fn read(file: &Entry) -> Result<Option<History>> {
    read_log(std::io::BufReader::new(file.open()?.stream(0..file.length)), &file.location.name())
}

impl Logs {
    pub fn new(folder: Location) -> Self {
        Self { folder, outlines: HashMap::new(), last: None }
    }

    /// The application with this id in full, or else all in outline.
    pub fn read(&mut self, id: Option<&str>) -> Result<Vec<History>> {
        let (mut known, mut found) = (std::mem::take(&mut self.outlines), Vec::new());
        for file in self.folder.list()?.iter().filter(|entry| !entry.is_folder) {
            let key = (file.location.clone(), file.length);
            let outline = |History { application, ended, .. }| History { application, ended, ..History::default() };
            let outline = known.remove(&key).map_or_else(|| read(file).map(|it| it.map(outline)), Ok)?;
            match (id, &outline) {
                (Some(id), Some(outline)) if outline.application.id == id => {
                    if self.last.as_ref().is_none_or(|(last, _)| *last != key) {
                        self.last = read(file)?.map(|history| (key.clone(), history));
                    }
                    found.extend(self.last.as_ref().map(|(_, history)| history.clone()));
                }
                (Some(_), _) => {}
                (None, _) => found.extend(outline.clone()),
            }
            self.outlines.insert(key, outline);
        }
        found.sort_by_key(|history| std::cmp::Reverse(history.application.started));
        Ok(found)
    }
}
