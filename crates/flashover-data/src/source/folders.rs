//! Data sets with one folder for each class.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use crate::decode::Format;
use crate::images::Store;
use crate::text::{class_key, nearest};
use crate::{Error, Images, Result};

/// What operating systems and tools leave behind, beside names that start with a dot.
const LITTER: [&str; 7] = [
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "RECYCLER",
    "System Volume Information",
    "lost+found",
];

fn is_litter(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
        || LITTER
            .iter()
            .any(|litter| name.eq_ignore_ascii_case(litter))
}

/// The names of the folders in `folder`, sorted.
pub(crate) fn subfolders(folder: &Path) -> Result<Vec<String>> {
    let unreadable = |cause| Error::reading(folder, cause);
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let is_file = entry.file_type().map_err(unreadable)?.is_file();
        if is_file || is_litter(&entry.file_name()) || !entry.path().is_dir() {
            continue;
        }
        names.push(entry.file_name().into_string().map_err(|_| {
            let cause = format!("the name of {} is not Unicode", entry.path().display());
            Error::bad_input(cause).help("rename the folder")
        })?);
    }
    names.sort_unstable();
    Ok(names)
}

/// The classes of `folder`: its folders, of which those that differ only in Unicode form are one.
pub(super) fn classes_in(folder: &Path) -> Result<Vec<String>> {
    let (mut names, mut keys) = (subfolders(folder)?, HashSet::new());
    names.retain(|name| keys.insert(class_key(name).into_owned()));
    Ok(names)
}

pub(super) fn no_classes(root: &Path) -> Error {
    let cause = format!("{} has no class folders", root.display());
    let example = root.join("cat").join("1.jpg");
    let help = format!(
        "put each class's images in a folder of its own, as in {}",
        example.display()
    );
    Error::bad_input(cause).help(help)
}

/// The images under `root`, labelled by `classes`, which are the folders of `reference`.
pub(super) fn list(root: &Path, reference: &Path, classes: &Arc<[String]>) -> Result<Images> {
    let names = subfolders(root)?;
    if names.is_empty() {
        return Err(no_classes(root));
    }
    let (mut paths, mut labels) = (Vec::new(), Vec::new());
    let places: HashMap<_, _> = classes.iter().map(|it| class_key(it)).zip(0..).collect();
    for name in names {
        let found = images_of(root, &name)?;
        match places.get(&*class_key(&name)) {
            _ if found.is_empty() && root == reference => {
                let cause = format!(
                    "the class folder {} has no images",
                    root.join(name).display()
                );
                return Err(Error::bad_input(cause).help("add images to it, or remove it"));
            }
            _ if found.is_empty() => {}
            Some(&label) => labels.resize(labels.len() + found.len(), label),
            None => return Err(unknown_class(root, reference, &name, classes)),
        }
        paths.extend(found);
    }
    if paths.is_empty() {
        return Err(Error::bad_input(format!(
            "{} has no images",
            root.display()
        )));
    }
    let store = Store::Files {
        root: root.into(),
        paths,
    };
    Ok(Images::new(store, labels, Arc::clone(classes)))
}

fn unknown_class(root: &Path, reference: &Path, name: &str, classes: &[String]) -> Error {
    let (root, reference) = (root.display(), reference.display());
    let cause = format!("{root} has the class {name:?}, which {reference} lacks");
    Error::bad_input(cause).help(match nearest(name, classes) {
        Some(near) => format!("{reference} has {near:?}; rename one of the folders"),
        None => format!("add the class to {reference}, or remove it from {root}"),
    })
}

/// The images of a few of the classes.
pub(super) fn glimpse(root: &Path, classes: &Arc<[String]>) -> Result<Images> {
    let mut paths = Vec::new();
    for class in classes.iter().step_by(classes.len().div_ceil(4)) {
        paths.extend(images_of(root, class)?);
    }
    let labels = vec![0; paths.len()];
    let store = Store::Files {
        root: root.into(),
        paths,
    };
    Ok(Images::new(store, labels, Arc::clone(classes)))
}

/// A class's images relative to `root`, in torchvision's order: by folder, then by name.
pub(crate) fn images_of(root: &Path, class: impl AsRef<Path>) -> Result<Vec<Box<Path>>> {
    let mut keys = Vec::new();
    for path in files_of(&root.join(class)) {
        let path = path?;
        if is_image(&path) {
            let relative = path.strip_prefix(root).unwrap_or(&path);
            let folder = relative
                .parent()
                .map_or(0, |folder| folder.as_os_str().len());
            keys.push((Box::<Path>::from(relative), folder));
        }
    }
    fn key((path, folder): &(Box<Path>, usize)) -> (&[u8], &[u8]) {
        path.as_os_str().as_encoded_bytes().split_at(*folder)
    }
    keys.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    Ok(keys.into_iter().map(|(path, _)| path).collect())
}

/// Every file under `folder` that is not litter. A broken link counts, to fail as a bad image.
pub(crate) fn files_of(folder: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .into_iter();
    let entries = entries.filter_entry(|entry| !is_litter(entry.file_name()));
    entries.filter_map(move |entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| Ok(entry.into_path())),
        Err(error) => {
            let path = error.path().unwrap_or(folder).to_owned();
            // A link to a folder above it has no I/O error, and adds nothing.
            let cause = error.into_io_error()?;
            match cause.kind() {
                _ if path.file_name().is_some_and(is_litter) => None,
                ErrorKind::NotFound if path.is_symlink() => Some(Ok(path)),
                _ => Some(Err(Error::reading(&path, cause))),
            }
        }
    })
}

pub(crate) fn has_images(folder: &Path) -> bool {
    files_of(folder).any(|file| file.is_ok_and(|file| is_image(&file)))
}

/// The name decides, so that listing opens no file. Only one with no extension is looked into.
pub(crate) fn is_image(path: &Path) -> bool {
    match path.extension() {
        Some(_) => Format::named_by(path).is_some(),
        None => sniff(path).is_some(),
    }
}

pub(crate) fn sniff(path: &Path) -> Option<Format> {
    let mut start = Vec::new();
    File::open(path)
        .ok()?
        .take(Format::SIGNATURE)
        .read_to_end(&mut start)
        .ok()?;
    Format::of(&start).ok()
}
