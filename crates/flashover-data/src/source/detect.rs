//! Finding out what a path holds.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::{ImageData, cifar, folders, idx, layout};
use crate::{Error, OpenOptions, Result, class_key, table};

type Open = fn(&Path) -> Result<ImageData>;

pub(super) fn open(path: &Path, options: &OpenOptions) -> Result<ImageData> {
    let metadata = fs::metadata(path).map_err(|cause| {
        Error::reading(path, cause).help(
            "DATA is a folder, a table, a CIFAR archive, or one of demo, cifar10, cifar100, mnist and fashion-mnist",
        )
    })?;
    if !metadata.is_dir() {
        return open_file(path, options);
    }
    let known = options.classes.iter().map(|it| class_key(it).into());
    match open_folders(path, &known.collect()) {
        Ok(data) if data.is_packed() => Ok(data),
        folders => table::open_folder(path, folders, options),
    }
}

/// `known` has the keys of the classes that the folders are expected to have, if any are.
fn open_folders(path: &Path, known: &HashSet<String>) -> Result<ImageData> {
    if let Some(open) = packed_format(path) {
        return open(path);
    }
    let names = folders::subfolders(path)?;
    if layout::are_known_classes(path, &names, known) {
        return layout::open_classes(path, known);
    }
    if let Some(data) = layout::open_splits(path, &names, known)? {
        return Ok(data);
    }

    // torchvision keeps IDX files in `MNIST/raw`.
    let children = names
        .iter()
        .flat_map(|name| [path.join(name), path.join(name).join("raw")]);
    let mut nested: Vec<_> = children
        .filter_map(|child| Some((packed_format(&child)?, child)))
        .collect();
    if nested.is_empty() {
        let archives = cifar::ARCHIVES.iter().map(|name| path.join(name));
        let archives = archives.filter(|archive| archive.is_file());
        nested.extend(archives.map(|archive| (cifar::open_archive as Open, archive)));
    }
    match nested.as_slice() {
        [] => match layout::wrapper(path, &names) {
            Some(inner) => open_folders(&inner, known),
            None => layout::open_classes(path, known),
        },
        [(open, child)] => open(child),
        [(_, first), (_, second), ..] => {
            let cause = format!("{} holds more than one data set", path.display());
            let help = format!(
                "name one, such as {} or {}",
                first.display(),
                second.display()
            );
            Err(Error::bad_input(cause).help(help))
        }
    }
}

fn packed_format(folder: &Path) -> Option<Open> {
    if cifar::is_in(folder) {
        Some(cifar::open_folder)
    } else if idx::is_in(folder) {
        Some(idx::open_folder)
    } else {
        None
    }
}

fn open_file(path: &Path, options: &OpenOptions) -> Result<ImageData> {
    if table::is_table(path) {
        return table::open_file(path, options);
    }
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    if [".tar.gz", ".tgz", ".tar"]
        .iter()
        .any(|end| name.ends_with(end))
    {
        return cifar::open_archive(path);
    }
    let cause = format!(
        "{} is neither a folder nor a CIFAR archive nor a table",
        path.display()
    );
    Err(Error::bad_input(cause)
        .help("unpack an archive and name its folder, or save a spreadsheet as CSV"))
}
