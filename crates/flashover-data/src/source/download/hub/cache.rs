//! A repository in the cache that Hugging Face's libraries share.
//!
//! ```text
//! models--OWNER--NAME/refs/main                 the commit
//! models--OWNER--NAME/snapshots/COMMIT/FILE     a link to the blob
//! models--OWNER--NAME/blobs/CHECKSUM            the content
//! .locks/models--OWNER--NAME/CHECKSUM.lock      held while the blob is written
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use hf_hub::{Cache, CacheRepo, Repo};

use crate::Result;
use crate::source::download::folder::Folder;

pub(super) const VARIABLE: &str = "HF_HUB_CACHE";

pub(super) struct SharedCache {
    repository: CacheRepo,
    folder: PathBuf,
    locks: PathBuf,
}

impl SharedCache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let repository = Repo::model(repository.into());
        Self {
            folder: root.join(repository.folder_name()),
            locks: root.join(".locks").join(repository.folder_name()),
            repository: Cache::new(root.into()).repo(repository),
        }
    }

    /// A file of the main branch.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.repository.get(name)
    }

    /// Adds a file of the main branch, whose blob `download` writes.
    pub fn add(
        &self,
        name: &str,
        commit: &str,
        checksum: &str,
        download: impl FnOnce(&Folder, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let (blobs, snapshot) = (
            self.folder.join("blobs"),
            self.repository.pointer_path(commit),
        );
        let folder = Folder::open(
            &blobs,
            &self.locks.join(format!("{checksum}.lock")),
            VARIABLE,
        )?;
        let (blob, path) = (blobs.join(checksum), snapshot.join(name));
        if !path.is_file() {
            download(&folder, &blob)?;
            fs::create_dir_all(&snapshot).map_err(folder.unwritable(&snapshot))?;
            let linked = symlink(&Path::new("../../blobs").join(checksum), &path);
            if linked.is_err() && !path.is_file() {
                // Where there are no links, Python too keeps the file in the snapshot.
                fs::rename(&blob, &path).map_err(folder.unwritable(&path))?;
            }
        }
        let recorded = self.repository.create_ref(commit);
        recorded.map_err(folder.unwritable(&self.folder))?;
        Ok(path)
    }
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Windows allows links only to administrators and in developer mode.
#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
