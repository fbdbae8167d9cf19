//! Which tables label a folder's images, and whether its class folders come first.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use super::OpenOptions;
use super::assemble::{assemble, enforce};
use super::names::{is_container, is_labelling, is_sample_submission, is_submission};
use super::rows::{Candidate, Rows, folder_of};
use super::sheet::{Sheet, is_table};
use crate::source::folders::{has_images, subfolders};
use crate::source::{Part, split_of};
use crate::{Error, ImageData, Result, Split, class_key, path_text, some_of};

/// Tables are looked for in the subfolders of DATA, unless there are more: those would be classes.
const MAX_SUBFOLDERS: usize = 8;
/// The lowest [`Candidate::rank`] of a table whose name promises no labels.
const UNPROMISING: usize = 2;

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().display().to_string()
}

fn tables_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut tables: Vec<_> = entries
        .map(|it| it.path())
        .filter(|it| is_table(it))
        .collect();
    // Excel's lock files begin with `~$`.
    tables.retain(|it| !stem(it).starts_with(['.', '~']) && it.is_file());
    tables.sort_by_key(|it| (it.as_os_str().len(), it.clone()));
    tables
}

fn sample_beside(table: &Path) -> Option<PathBuf> {
    let mut tables = tables_in(folder_of(table)).into_iter();
    tables.find(|it| is_sample_submission(&stem(it)))
}

/// The columns of a sample submission beside `table`, which show what is to be predicted.
fn asked_beside(table: &Path) -> Vec<String> {
    let sheet = sample_beside(table).and_then(|path| Sheet::read(&path).ok());
    sheet.map(|it| it.header).unwrap_or_default()
}

impl Candidate {
    /// Whether it labels no test images, as in a competition.
    pub(super) fn labels_training_alone(&self) -> bool {
        match self.split {
            Some(split) => split == Split::Train,
            None => is_labelling(&stem(&self.path)) && sample_beside(&self.path).is_some(),
        }
    }

    /// How surely it labels the training images: 0 is the surest.
    fn rank(&self) -> usize {
        let stem = stem(&self.path);
        let is_plain =
            is_labelling(&stem) || ["train", "training"].contains(&&*stem.to_lowercase());
        match (self.split, is_plain) {
            (Some(Split::Train), true) => 0,
            (None, true) => 1,
            (Some(Split::Train), false) => 2,
            (None, false) => 3,
            (Some(Split::Validation), _) => 4,
            (Some(_), _) => 5,
        }
    }
}

/// The tables in `folder`, which is `root` or one of its folders.
fn candidates(root: &Path, folder: &Path) -> Vec<Candidate> {
    let name = folder
        .strip_prefix(root)
        .unwrap_or(folder)
        .to_string_lossy();
    let mut tables = tables_in(folder);
    tables.retain(|path| !is_submission(&stem(path)));
    let candidate = |path: PathBuf| Candidate {
        split: split_of(&stem(&path)).or(split_of(&name)),
        root: if has_images(folder) { folder } else { root }.into(),
        path,
    };
    tables.into_iter().map(candidate).collect()
}

pub(crate) fn open_file(path: &Path, options: &OpenOptions) -> Result<ImageData> {
    if is_sample_submission(&stem(path)) {
        let cause = format!("{} holds placeholders, not labels", path_text(path));
        return Err(Error::bad_input(cause).help("`flashover predict --submission` fills it in"));
    }
    let table = Candidate {
        path: path.into(),
        split: split_of(&stem(path)),
        root: folder_of(path).into(),
    };
    let rows = table.read(options, &asked_beside(path), false)?;
    let data = assemble(&table.root, &Vec::from_iter(rows), options)?;
    enforce(data, options.on_bad_row)
}

/// The data set of the tables of `root`, or else what its `folders` have given.
pub(crate) fn open_folder(
    root: &Path,
    folders: Result<ImageData>,
    options: &OpenOptions,
) -> Result<ImageData> {
    let is_forced = options.names_a_column() || !options.images.is_empty();
    let mut levels = [candidates(root, root), Vec::new()];
    let names = subfolders(root).unwrap_or_default();
    let classes = folders.as_ref().map_or(Vec::new(), class_folders);
    let are_classes = !classes.is_empty() && !is_forced;
    let known: HashSet<_> = options.classes.iter().map(|it| class_key(it)).collect();
    if are_classes
        && options.usual.is_none()
        && classes.iter().all(|it| known.contains(&class_key(it)))
    {
        return folders;
    }
    // Patients and batches are numbered, as some classes are.
    let are_numbered = classes.iter().all(|it| it.contains(char::is_numeric));
    if names.len() <= MAX_SUBFOLDERS && (!are_classes || are_numbered) {
        levels[1] = names
            .iter()
            .flat_map(|name| candidates(root, &root.join(name)))
            .collect();
    }
    let opened = levels
        .iter()
        .map(|level| open_best(root, level, options, are_classes));
    let opened = opened.into_iter().find_map(Result::transpose);
    match (opened, folders) {
        (None, folders) => folders,
        (Some(table), Ok(mut folders)) if are_classes => {
            let remark = match table {
                Ok(table) if replaces(&table, &folders, &classes, are_numbered) => {
                    return enforce(table, options.on_bad_row);
                }
                Ok(table) => format!(
                    "{} is not used; give it as DATA to use it",
                    path_text(table.origin())
                ),
                Err(error) => format!("a table is not used: {}", error.one_line()),
            };
            folders.warn([format!("the class folders give the labels, and {remark}")]);
            Ok(folders)
        }
        (Some(table), _) => enforce(table?, options.on_bad_row),
    }
}

pub(crate) fn no_table(data: &Path) -> Error {
    let cause = format!(
        "a column is named, but no table labels the images of {}",
        path_text(data)
    );
    Error::bad_input(cause).help("give the CSV, TSV or JSON Lines file as DATA")
}

/// The folders of `data` that hold images, if there are several and they are named like classes.
fn class_folders(data: &ImageData) -> Vec<String> {
    let Some((_, Part::Folder(root))) = data.parts().next() else {
        return Vec::new();
    };
    let mut names = data.classes().to_vec();
    // A thousand classes need no proof, and listing them takes time.
    names.retain(|name| data.classes().len() > MAX_SUBFOLDERS || has_images(&root.join(name)));
    let is_other = |name: &&String| is_container(name) || split_of(name).is_some();
    match names.len() > 1 && 2 * names.iter().filter(is_other).count() <= names.len() {
        true => names,
        false => Vec::new(),
    }
}

/// Whether the `classes` of `folders` are only where the images of `table` are kept: they are
/// unlike its labels, and are its groups, or are numbered, or are a competition's.
fn replaces(
    table: &ImageData,
    folders: &ImageData,
    classes: &[String],
    are_numbered: bool,
) -> bool {
    let (Ok(labelled), Ok(all)) = (table.all(), folders.all()) else {
        return folders.all().is_err();
    };
    let parents = || {
        labelled
            .paths()
            .map(|it| folder_of(&it).file_name().map(ToOwned::to_owned))
    };
    let are_groups = labelled
        .groups()
        .is_some_and(|it| is_one_to_one(parents(), it));
    let names: HashSet<_> = classes.iter().collect();
    let are_labels = table.classes().iter().any(|it| names.contains(it))
        || is_one_to_one(parents(), labelled.labels());
    let are_incidental = are_groups || are_numbered || sample_beside(table.origin()).is_some();
    2 * labelled.len() >= all.len() && !are_labels && are_incidental
}

fn is_one_to_one<A: Hash + Eq, B: Hash + Eq + Copy>(
    left: impl Iterator<Item = A>,
    right: impl IntoIterator<Item = B>,
) -> bool {
    let mut pairs = HashMap::new();
    left.zip(right)
        .all(|(a, b)| *pairs.entry(a).or_insert(b) == b)
        && HashSet::<_>::from_iter(pairs.values()).len() == pairs.len()
}

/// The data set of the surest of `tables` that names images, with those of the other splits.
fn open_best(
    root: &Path,
    tables: &[Candidate],
    options: &OpenOptions,
    has_classes: bool,
) -> Result<Option<ImageData>> {
    let mut ranks: Vec<_> = tables.iter().map(Candidate::rank).collect();
    ranks.retain(|&rank| rank < UNPROMISING || !has_classes);
    ranks.sort_unstable();
    ranks.dedup();
    for rank in ranks {
        let may_be_unrelated = has_classes || rank >= UNPROMISING;
        let read = |it: &Candidate| it.read(options, &asked_beside(&it.path), may_be_unrelated);
        let peers = tables.iter().filter(|it| it.rank() == rank);
        let (opened, failed): (Vec<_>, Vec<_>) = peers
            .filter_map(|it| read(it).transpose())
            .partition(Result::is_ok);
        if opened.len() > 1 {
            let paths = Vec::from_iter(opened.iter().flatten().map(|it| path_text(&it.sheet.path)));
            let cause = format!(
                "several tables label images: {}",
                some_of(paths.into_iter())
            );
            return Err(Error::bad_input(cause).help("give one of them as DATA"));
        }
        if let Some(first) = opened.into_iter().chain(failed).next() {
            return with_other_splits(root, first?, tables, options).map(Some);
        }
    }
    Ok(None)
}

fn with_other_splits(
    root: &Path,
    first: Rows,
    tables: &[Candidate],
    options: &OpenOptions,
) -> Result<ImageData> {
    let (mut all, mut warnings) = (vec![first], Vec::new());
    let own = tables.iter().find(|it| it.path == all[0].sheet.path);
    for split in [Split::Validation, Split::Test] {
        if own.is_some_and(|it| it.split == Some(split)) {
            continue;
        }
        for table in tables.iter().filter(|it| it.split == Some(split)) {
            match table.read_beside(&all[0], options)? {
                Some(rows) => {
                    all.push(rows);
                    break;
                }
                None if split == Split::Test => {}
                None => warnings.push(format!(
                    "{} lacks the labels' column, and is not used",
                    path_text(&table.path)
                )),
            }
        }
    }
    let mut data = assemble(root, &all, options)?;
    data.warn(warnings);
    Ok(data)
}
