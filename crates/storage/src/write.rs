//! Writes a file of any size, from start to end.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use firesteel_operators::io_runtime;
use firesteel_types::Result;
use object_store::{ObjectStoreExt, WriteMultipart};

use crate::remote::{Remote, failed};
use crate::{Location, wait};

const LOCAL_BUFFER_BYTES: usize = 64 << 10;
/// S3 takes 10,000 parts, which makes 160 GB.
const PART_BYTES: usize = 16 << 20;
const PARTS_UNDER_WAY: usize = 2;

/// On local disk it is there from the start, and in a remote store only once it is finished.
pub struct NewFile {
    location: Location,
    target: Target,
    buffer: Vec<u8>,
    length: u64,
}

enum Target {
    /// Open only while it is written to, so that there may be any number of them.
    Local(PathBuf),
    Remote(Remote, Option<WriteMultipart>),
}

impl Location {
    /// Starts a file, in a folder that exists, in the place of any that has its name.
    pub fn create(&self) -> Result<NewFile> {
        let target = match self.remote()? {
            Some(remote) => Target::Remote(remote, None),
            None => {
                File::create(self.path()).map_err(|cause| self.failure("written", &cause))?;
                Target::Local(self.path().into())
            }
        };
        Ok(NewFile { location: self.clone(), target, buffer: Vec::new(), length: 0 })
    }
}

impl NewFile {
    fn drain(&mut self, more: &[u8]) -> Result<()> {
        match &mut self.target {
            Target::Local(path) => {
                let mut file = OpenOptions::new().append(true).open(path)?;
                file.write_all(&self.buffer).and_then(|()| file.write_all(more))?;
                self.buffer.clear();
            }
            Target::Remote(remote, upload) => {
                self.buffer.extend_from_slice(more);
                let (remote, started, bytes) = (remote.clone(), upload.take(), std::mem::take(&mut self.buffer));
                *upload = Some(wait(async move {
                    let mut upload = match started {
                        Some(upload) => upload,
                        None => {
                            let upload = remote.client.objects.put_multipart(&remote.key).await.map_err(failed)?;
                            WriteMultipart::new_with_chunk_size(upload, PART_BYTES)
                        }
                    };
                    upload.wait_for_capacity(PARTS_UNDER_WAY).await.map_err(failed)?;
                    upload.put(bytes.into());
                    Ok(upload)
                })?);
            }
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<()> {
        if let Target::Remote(remote, None) = &self.target {
            return remote.clone().put(std::mem::take(&mut self.buffer).into(), true).map(drop);
        }
        self.drain(&[])?;
        let Target::Remote(_, upload) = &mut self.target else { return Ok(()) };
        upload.take().map_or(Ok(()), |upload| wait(async { upload.finish().await.map(drop).map_err(failed) }))
    }

    /// Gives its length.
    pub fn finish(mut self) -> Result<u64> {
        self.complete().map(|()| self.length).map_err(|cause| self.location.failure("written", &cause.message()))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let most = if matches!(self.target, Target::Local(_)) { LOCAL_BUFFER_BYTES } else { PART_BYTES };
        if self.buffer.len() + bytes.len() < most {
            self.buffer.extend_from_slice(bytes);
        } else if let Err(cause) = self.drain(bytes) {
            return Err(std::io::Error::other(self.location.failure("written", &cause.message()).message()));
        }
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    /// Only [`NewFile::finish`] writes what is left.
    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Parts that were sent would otherwise be kept, and paid for.
impl Drop for NewFile {
    fn drop(&mut self) {
        if let Target::Remote(_, upload) = &mut self.target
            && let Some(upload) = upload.take()
            && let Ok(runtime) = io_runtime()
        {
            runtime.spawn(upload.abort());
        }
    }
}
