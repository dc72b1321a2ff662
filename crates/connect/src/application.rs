//! The calls that only a script's own socket has, beyond Spark Connect's.

use std::io::Write;
use std::path::{Component, Path, PathBuf};

use firesteel_types::{Result, bail, unsupported};

use crate::decode::required;
use crate::service::{Caller, Service};

impl Service {
    pub(crate) fn call_of_application(
        self: &std::sync::Arc<Self>,
        method: &str,
        caller: &mut dyn Caller,
    ) -> Result<()> {
        match method {
            "Retain" => self.retain(caller),
            "NextBatch" => self.next_batch(caller),
            "Reports" => self.reports().into_iter().try_for_each(|report| caller.send(report.into())),
            "Cores" => caller.send(self.engine.cores().to_string().into()),
            "PutFile" => {
                let path = self.file_named(caller)?;
                let folder = path.parent().unwrap_or(&path);
                std::fs::create_dir_all(folder)?;
                let mut draft =
                    tempfile::NamedTempFile::new_in(self.files.as_deref().and_then(Path::parent).unwrap_or(folder))?;
                std::iter::from_fn(|| caller.receive()).try_for_each(|part| draft.write_all(&part))?;
                Ok(draft.persist(path).map(drop).map_err(std::io::Error::from)?)
            }
            // Executors drop their copies of a file that has changed.
            "TouchFile" => {
                Ok(std::fs::File::open(self.file_named(caller)?)?.set_modified(std::time::SystemTime::now())?)
            }
            "RemoveFile" => Ok(std::fs::remove_file(self.file_named(caller)?)?),
            _ => self.call(method, caller),
        }
    }

    /// The request's first part is a path inside the application's folder of files.
    fn file_named(&self, caller: &mut dyn Caller) -> Result<PathBuf> {
        let name = PathBuf::from(String::from_utf8_lossy(&required(caller.receive(), "name")?).as_ref());
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            bail!(IllegalArgument, "INVALID_ARTIFACT_PATH", "`{}` leaves the folder of files.", name.display());
        }
        Ok(self.files.as_ref().ok_or_else(|| unsupported!("files outside an application"))?.join(name))
    }
}
