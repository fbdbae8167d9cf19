//! A cache's folder, into which several processes may download at once.
//!
//! A file grows as `NAME.part`, and gets its name only when its checksum is right.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::CACHE;
use super::client::{Client, Source};
use crate::{Error, Result};

/// While this lives, other processes wait for their turn, if the file system has locks.
pub(super) struct Folder {
    lock: Option<File>,
    /// The variable that moves the cache.
    variable: &'static str,
}

impl Folder {
    /// Makes a folder under `FLASHOVER_CACHE`, and waits for its lock.
    pub fn in_own_cache(path: &Path) -> Result<Self> {
        Self::open(path, &path.join(".lock"), CACHE)
    }

    /// Makes the folder, and waits for the lock on the file `lock`.
    pub fn open(path: &Path, lock: &Path, variable: &'static str) -> Result<Self> {
        // Lustre and NFS are often mounted without locks, and the file may be another user's.
        let lock = wait_for(lock).ok();
        let folder = Self { lock, variable };
        fs::create_dir_all(path).map_err(folder.unwritable(path))?;
        Ok(folder)
    }

    /// Downloads a file of this folder, unless another process has done so meanwhile.
    pub fn download(
        &self,
        client: &Client,
        source: &Source,
        path: &Path,
        verify: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        if path.is_file() {
            return Ok(());
        }
        // Without the lock, other processes may be writing too, so each has a part of its own.
        let part = path.with_added_extension(match self.lock {
            Some(_) => "part".into(),
            None => format!("{:016x}.part", rand::random::<u64>()),
        });
        let outcome = self
            .fill(client, source, &part, verify)
            .and_then(|()| fs::rename(&part, path).map_err(self.unwritable(path)));
        if self.lock.is_none() {
            // No later run would find it.
            let _ = fs::remove_file(&part);
        }
        outcome
    }

    pub fn unwritable(&self, path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| {
            Error::failure(format!("cannot write {}: {cause}", path.display()))
                .help(format!("{} picks another folder", self.variable))
        }
    }

    fn fill(
        &self,
        client: &Client,
        source: &Source,
        part: &Path,
        verify: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        // What an earlier run left may be what is wrong, so that gets a second go from the start.
        for _ in 0..=u8::from(part.exists()) {
            let file = open_for_writing(part).map_err(self.unwritable(part))?;
            client.complete(source, &file)?;
            file.sync_all().map_err(self.unwritable(part))?;
            drop(file);
            if verify(part) {
                return Ok(());
            }
            fs::remove_file(part).map_err(self.unwritable(part))?;
        }
        Err(source.failed("its checksum is wrong"))
    }
}

fn wait_for(lock: &Path) -> io::Result<File> {
    lock.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = open_for_writing(lock)?;
    file.lock().map(|()| file)
}

/// Not in append mode, in which Windows can neither lock a file nor shorten it.
fn open_for_writing(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.create(true).write(true).truncate(false).open(path)
}
