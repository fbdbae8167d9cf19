//! Which folders of a data set are wrappers, which are splits and which are classes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::folders::{classes_in, has_images, no_classes, subfolders};
use super::{ImageData, Part, SPLITS, Split};
use crate::decode::Format;
use crate::text::{class_key, some_names};
use crate::{Error, Result};

/// In the order of [`Split`], the likeliest first.
const SPLIT_WORDS: [&[&str]; 3] = [
    &["train", "training"],
    &[
        "val",
        "valid",
        "validation",
        "validate",
        "dev",
        "eval",
        "evaluation",
    ],
    &["test", "testing", "holdout"],
];
/// What may follow one of those with nothing in between, as in `trainset`.
const ENDINGS: [&str; 5] = ["", "set", "data", "dataset", "images"];

/// The split that a folder's name stands for, and the match's priority, of which 0 is the highest.
fn split_named(name: &str) -> Option<(usize, usize)> {
    let find = |word: &str, endings: &[&str]| {
        (SPLIT_WORDS.iter().enumerate()).find_map(|(split, known)| {
            let is_word = |it: &&str| {
                word.strip_prefix(it)
                    .is_some_and(|end| endings.contains(&end))
            };
            Some((split, known.iter().position(is_word)?))
        })
    };
    if let Some(exact) = find(&name.to_lowercase(), &[""]) {
        return Some(exact);
    }
    // `seg_train`, `Train2017` and `PublicTest` are made of words.
    let mut spaced = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    let spaced = spaced.to_lowercase();
    let words = spaced.split(|letter: char| !letter.is_alphabetic());
    let splits: HashSet<_> = words
        .filter_map(|word| Some(find(word, &ENDINGS)?.0))
        .collect();
    let split = splits.iter().next().filter(|_| splits.len() == 1)?;
    Some((*split, IN_A_PHRASE))
}

/// The priority of a split's word inside a longer name, such as `seg_train`.
const IN_A_PHRASE: usize = usize::MAX;

/// The split that the name of a file or a folder, or a cell, stands for.
pub(crate) fn split_of(name: &str) -> Option<Split> {
    Some(SPLITS[split_named(name)?.0])
}

/// How many images lie in `folder` itself.
fn loose_images(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_loose = |entry: &fs::DirEntry| {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        !is_hidden && Format::named_by(&entry.path()).is_some() && !entry.path().is_dir()
    };
    entries.filter(is_loose).count()
}

/// The one among `names` that has all the images of `root` in folders, as an archive leaves them.
pub(super) fn wrapper(root: &Path, names: &[String]) -> Option<PathBuf> {
    let mut folders = names.iter().map(|name| root.join(name));
    let folder = match names {
        [_] => folders.next()?,
        _ => {
            let mut filled = folders.filter(|folder| has_images(folder));
            filled.next().filter(|_| filled.next().is_none())?
        }
    };
    let wraps = match subfolders(&folder).ok()?.len() {
        0 => false,
        1 => loose_images(&folder) == 0,
        _ => true,
    };
    wraps.then_some(folder)
}

/// The folder in or at `split` that holds its class folders, which may be among `classes`.
fn class_root(mut split: PathBuf, classes: &HashSet<String>) -> Result<PathBuf> {
    loop {
        let names = subfolders(&split)?;
        let is_class = |name: &String| classes.contains(&*class_key(name));
        match wrapper(&split, &names).filter(|_| names.len() == 1 && !is_class(&names[0])) {
            Some(inner) => split = inner,
            None => return Ok(split),
        }
    }
}

/// Opens `root` if some of its folders, which are `names`, are splits.
pub(super) fn open_splits(
    root: &Path,
    names: &[String],
    known: &HashSet<String>,
) -> Result<Option<ImageData>> {
    let mut named: Vec<_> = (names.iter())
        .filter_map(|name| Some((split_named(name)?, name)))
        .collect();
    named.sort_unstable();
    // `bullet_train` is a class, unless it stands beside something like `bullet_test` and little else.
    let kinds: HashSet<_> = named.iter().map(|((split, _), _)| split).collect();
    if kinds.len() < 2 || 3 * named.len() < names.len() {
        named.retain(|&((_, priority), _)| priority != IN_A_PHRASE);
    }

    let (mut chosen, mut folders) = (HashSet::new(), [None, None, None]);
    let (mut classes, mut keys) = (Vec::new(), known.clone());
    for &((split, priority), name) in &named {
        if folders[split].is_some() {
            continue;
        }
        let folder = class_root(root.join(name), &keys)?;
        let inside = classes_in(&folder)?;
        let has_labels = match &inside[..] {
            [] => false,
            // Competitions ship `test/` without labels, or with one folder of all its images.
            [only] if split == 2 && !classes.is_empty() => keys.contains(&*class_key(only)),
            [_] => priority != IN_A_PHRASE || !classes.is_empty(),
            _ => true,
        };
        // Validation images without labels are a mistake, which listing them names.
        let is_validation = split == 1 && priority != IN_A_PHRASE && !classes.is_empty();
        if !has_labels && !is_validation {
            // Beside "bus" and "car", a folder of images called "train" is a class.
            if classes.is_empty() && priority != IN_A_PHRASE {
                return match named.len() == names.len() {
                    true => Err(no_classes(&folder)),
                    false => Ok(None),
                };
            }
            continue;
        }
        if classes.is_empty() {
            keys.extend(inside.iter().map(|name| class_key(name).into_owned()));
            classes = inside;
        }
        chosen.insert(name);
        folders[split] = Some(folder);
    }
    let Some(first) = folders.iter().flatten().next().cloned() else {
        return match named.first() {
            Some((_, name)) if named.len() == names.len() => Err(no_classes(&root.join(name))),
            _ => Ok(None),
        };
    };

    let mut warnings = class_warnings(&first, &classes, known)?;
    let unused = names.iter().filter(|name| !chosen.contains(name));
    let unused: Vec<_> = unused
        .filter(|name| has_images(&root.join(name)))
        .cloned()
        .collect();
    if !unused.is_empty() {
        warnings.push(format!(
            "the images in {} of {} are not used: only one folder of classes each for training, validation and test is",
            some_names(&unused),
            root.display()
        ));
    }
    let parts = folders.map(|folder| folder.map(Part::Folder));
    Ok(Some(ImageData {
        warnings,
        ..ImageData::new(root, classes.into(), parts)
    }))
}

/// Opens `root` as a folder of class folders.
pub(super) fn open_classes(root: &Path, known: &HashSet<String>) -> Result<ImageData> {
    let classes = classes_in(root)?;
    if classes.is_empty() {
        return Err(no_classes(root));
    }
    let parts = [Some(Part::Folder(root.into())), None, None];
    Ok(ImageData {
        warnings: class_warnings(root, &classes, known)?,
        ..ImageData::new(root, classes.into(), parts)
    })
}

/// Whether `names`, the folders of `root`, are `known` classes rather than folders that hold them.
pub(super) fn are_known_classes(root: &Path, names: &[String], known: &HashSet<String>) -> bool {
    let is_known = |name: &String| known.contains(&*class_key(name));
    let holds_classes = |name| subfolders(&root.join(name)).is_ok_and(|it| it.iter().any(is_known));
    names.iter().all(is_known) && names.first().is_some_and(|first| !holds_classes(first))
}

/// Warnings about taking the folders of `root` for `classes`, or an error if they are hardly those.
fn class_warnings(root: &Path, classes: &[String], known: &HashSet<String>) -> Result<Vec<String>> {
    let (shown, mut warnings) = (root.display(), Vec::new());
    match loose_images(root) {
        0 => {}
        1 => warnings.push(format!(
            "1 image of {shown} is in no class folder, and is not used"
        )),
        count => warnings.push(format!(
            "{count} images of {shown} are in no class folder, and are not used"
        )),
    }
    let shared = shared_subfolders(root, classes)?;
    if shared.is_empty() || are_known_classes(root, classes, known) {
        return Ok(warnings);
    }
    let finding = format!(
        "the folders {} of {shown} all hold {}",
        some_names(classes),
        some_names(&shared)
    );
    let names_a_split = classes.iter().chain(&shared).any(|name| {
        split_named(name).is_some_and(|(_, priority)| priority != IN_A_PHRASE || classes.len() < 8)
    });
    if names_a_split || shared.len() > classes.len() {
        let help = format!(
            "name the folder of class folders, such as {}, or call the splits train, val and test; \
             if those are the classes, list them in a file for --classes",
            root.join(&classes[0]).display()
        );
        return Err(Error::bad_input(format!("{finding}, so they are hardly classes")).help(help));
    }
    warnings.push(format!(
        "{finding}; the outer ones are taken for the classes. If the inner ones are, give one of the outer ones as DATA"
    ));
    Ok(warnings)
}

/// The subfolders that all of `classes` hold, if they are several, and most of those that any holds.
fn shared_subfolders(root: &Path, classes: &[String]) -> Result<Vec<String>> {
    let mut counts = HashMap::<String, usize>::new();
    for class in classes {
        let inside = classes_in(&root.join(class))?;
        if inside.len() < 2 || classes.len() < 2 {
            return Ok(Vec::new());
        }
        for name in inside {
            *counts.entry(class_key(&name).into()).or_default() += 1;
        }
    }
    let all = counts.len();
    counts.retain(|_, count| *count == classes.len());
    let mut shared: Vec<_> = counts.into_keys().collect();
    shared.sort_unstable();
    Ok(if shared.len() >= 2 && 2 * shared.len() >= all {
        shared
    } else {
        Vec::new()
    })
}
