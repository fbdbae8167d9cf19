//! Images that have no classes.

use std::path::{Path, PathBuf};

use super::{Images, Store};
use crate::source::folders::images_of;
use crate::{Error, Result, path_text};

impl Images {
    /// The files among `paths`, and the images at any depth of the folders among them.
    ///
    /// Each image is a class of its own, named by its path, so a batch's labels tell which files
    /// it holds.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let root = PathBuf::new();
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let about = path
                .metadata()
                .map_err(|cause| Error::reading(path, cause))?;
            let found = match about.is_dir() {
                true => images_of(&root, path)?,
                false => vec![path.into()],
            };
            if found.is_empty() {
                let cause = format!("{} has no images", path.display());
                return Err(Error::bad_input(cause));
            }
            files.extend(found);
        }
        Ok(Self::of_files(files))
    }

    pub(crate) fn of_files(files: Vec<impl Into<Box<Path>>>) -> Self {
        let paths: Vec<Box<Path>> = files.into_iter().map(Into::into).collect();
        let names = paths.iter().map(|file| path_text(file)).collect();
        let (labels, root) = (0..paths.len(), PathBuf::new());
        Self::new(Store::Files { root, paths }, labels, names)
    }
}
