//! From a name or a path to a data set's splits.

mod cifar;
mod detect;
pub mod download;
pub(crate) mod folders;
mod gzip;
mod idx;
mod layout;
mod pickle;

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use crate::choice::choice;
use crate::images::Store;
use crate::table::{self, Table};
use crate::{ColumnNames, DataRecord, Division, Error, Images, OpenOptions, Result};
use download::{Downloader, Published};
pub(crate) use layout::split_of;

const DEMO: &str = "demo";
pub(crate) const SPLITS: [Split; 3] = [Split::Train, Split::Validation, Split::Test];

choice! {
    /// A part of a data set.
    Split {
        /// What a model learns from.
        Train = "train",
        /// What training is steered by.
        Validation = "validation",
        /// What the final figure comes from.
        Test = "test",
    }
}

/// A data set of labelled images, in any of the forms that [`open`](Self::open) finds.
#[derive(Clone, Debug)]
pub struct ImageData {
    origin: PathBuf,
    kind: Kind,
    classes: Arc<[String]>,
    /// In the order of [`Split`].
    parts: [Option<Part>; 3],
    /// Whether it still lacks a validation split of its own, and none has been held out.
    needs_hold_out: bool,
    warnings: Vec<String>,
    table: Option<Arc<Table>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Demo,
    Cifar,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Listed(Images),
    /// Class folders that are listed when they are wanted, since that can take seconds.
    Folder(PathBuf),
}

impl ImageData {
    /// Opens `data`, which is one of:
    ///
    /// - `demo`, a subset of Fashion-MNIST that is built in;
    /// - a folder with `train/` and `val/` or `test/`, under any of their usual names, each with a
    ///   folder for each class;
    /// - a folder of class folders;
    /// - a CSV, TSV or JSON Lines table of images and labels, or a folder with one;
    /// - a folder that only wraps one of these, as an archive leaves it;
    /// - CIFAR-10 or CIFAR-100 in either edition: the folder, its parent or the `.tar.gz`;
    /// - a folder of IDX files, gzipped or not, or its parent;
    /// - `cifar10`, `cifar100`, `mnist` or `fashion-mnist`, unless that path exists. These are
    ///   downloaded once, from `FLASHOVER_MIRROR` if it is set, into `FLASHOVER_CACHE` or the
    ///   user's cache folder.
    pub fn open(data: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_classes(data, &[])
    }

    /// Like [`open`](Self::open), but folders that are named like `classes` are class folders,
    /// whatever else they look like.
    pub fn open_with_classes(data: impl AsRef<Path>, classes: &[String]) -> Result<Self> {
        let options = OpenOptions {
            classes: classes.into(),
            ..OpenOptions::default()
        };
        Self::open_with(data, &options)
    }

    /// Like [`open`](Self::open), with a say in how a table is read.
    pub fn open_with(data: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        let path = data.as_ref();
        let data = match Published::named(path) {
            _ if path.as_os_str() == DEMO => Self {
                kind: Kind::Demo,
                ..idx::demo()?
            },
            Some(published) => detect::open(&Downloader::from_env()?.fetch(published)?, options)?,
            None => detect::open(path, options)?,
        };
        match data.table.is_none() && options.names_a_column() {
            true => Err(table::no_table(path)),
            false => Ok(data),
        }
    }

    /// A spelling of `data` that means the same in any working folder.
    pub fn resolve(data: impl AsRef<Path>) -> PathBuf {
        let data = data.as_ref();
        if data.as_os_str() == DEMO || Published::named(data).is_some() {
            return data.into();
        }
        path::absolute(data).unwrap_or_else(|_| data.into())
    }

    pub(crate) fn new(origin: &Path, classes: Arc<[String]>, parts: [Option<Part>; 3]) -> Self {
        Self {
            origin: origin.into(),
            kind: Kind::Other,
            classes,
            needs_hold_out: matches!(parts, [Some(_), None, None | Some(Part::Folder(_))]),
            parts,
            warnings: Vec::new(),
            table: None,
        }
    }

    pub(crate) fn of_table(self, table: Table, warnings: Vec<String>) -> Self {
        Self {
            needs_hold_out: matches!(self.parts, [Some(_), None, _]),
            table: Some(table.into()),
            warnings,
            ..self
        }
    }

    pub(crate) fn table(&self) -> Option<&Table> {
        self.table.as_deref()
    }

    pub(crate) fn origin(&self) -> &Path {
        &self.origin
    }

    pub(crate) fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.warnings.extend(warnings);
    }

    /// Which tables and columns were taken for what, if its labels come from a table.
    pub fn table_summary(&self) -> Option<&str> {
        Some(&self.table()?.summary)
    }

    #[doc(hidden)]
    pub fn columns(&self) -> Option<&ColumnNames> {
        Some(&self.table()?.columns)
    }

    /// Whether an image has any number of tags, in place of one class.
    pub fn is_multi_label(&self) -> bool {
        (self.parts()).any(|(_, part)| matches!(part, Part::Listed(it) if it.is_multi_label()))
    }

    /// Whether its images are in CIFAR or IDX files, as the demo's are.
    pub fn is_packed(&self) -> bool {
        let is_packed = |images: &Images| matches!(*images.store, Store::Packed(_));
        (self.parts()).any(|(_, part)| matches!(part, Part::Listed(it) if is_packed(it)))
    }

    /// What a user should know about how its folders were read, such as which are not used.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The folder that holds a split's class folders, unless its images are listed already.
    pub fn folder(&self, split: Split) -> Option<&Path> {
        match &self.parts[split as usize] {
            Some(Part::Folder(root)) => Some(root),
            _ => None,
        }
    }

    /// Whether it is the built-in demo.
    pub fn is_demo(&self) -> bool {
        self.kind == Kind::Demo
    }

    /// Whether it is CIFAR-10 or CIFAR-100, in one of their own formats.
    pub fn is_cifar(&self) -> bool {
        self.kind == Kind::Cifar
    }

    /// The class names. Folders are sorted as torchvision sorts them.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The median longer side of a few of the images, if any of them can be read.
    pub fn native_size(&self) -> Option<usize> {
        let images = match self.parts.iter().flatten().next()? {
            Part::Listed(images) => images.clone(),
            Part::Folder(root) => folders::glimpse(root, &self.classes).ok()?,
        };
        let sizes = images.spread().filter_map(|item| images.store.size(item));
        let mut sides: Vec<_> = sizes.map(|[width, height]| width.max(height)).collect();
        sides.sort_unstable();
        sides.get(sides.len() / 2).copied()
    }

    /// Holds `share` of each class out of the training split to validate, unless there is a
    /// validation split already. CIFAR and IDX files stay as they are.
    ///
    /// It takes the files whose relative paths hash lowest, so it does not depend on a seed, and an
    /// added file moves at most one other. Identical files stay on one side, as a table's groups
    /// do. With a share of 0 there is no validation split.
    pub fn hold_out(mut self, share: f64) -> Result<Self> {
        if !(0.0..1.0).contains(&share) {
            let cause = format!("the validation share must be from 0 to below 1, not {share}");
            return Err(Error::bad_input(cause));
        }
        if self.needs_hold_out && share > 0.0 {
            let division = Division::new(&self, Split::Train, share, &DataRecord::default())?;
            self.parts[0] = Some(Part::Listed(division.training));
            self.parts[1] = division.validation.map(Part::Listed);
        }
        self.needs_hold_out = false;
        Ok(self)
    }

    /// Whether it has this very split, so that no other stands in for it.
    pub fn has_own(&self, split: Split) -> bool {
        self.parts[split as usize].is_some()
    }

    /// The images of all its splits.
    pub fn all(&self) -> Result<Images> {
        let mut splits = self.parts().map(|(split, _)| self.split(split));
        let first = splits.next().expect("a data set has a split")?;
        splits.try_fold(first, |all, next| all.chain(&next?))
    }

    /// Whether [`split`](Self::split) has something to give.
    pub fn has(&self, split: Split) -> bool {
        self.part(split).is_some()
    }

    /// Lists a split's images. Until [`hold_out`](Self::hold_out) is called, the test split stands
    /// in for a missing validation split, and a data set that has neither gives all its images for
    /// any split.
    pub fn split(&self, split: Split) -> Result<Images> {
        match self.part(split) {
            Some(Part::Listed(images)) => Ok(images.clone()),
            Some(Part::Folder(root)) => {
                let reference = match self.parts.iter().flatten().next() {
                    Some(Part::Folder(first)) => first,
                    Some(Part::Listed(first)) => first.store.origin(),
                    None => root,
                };
                folders::list(root, reference, &self.classes)
            }
            None => {
                let present = SPLITS.iter().filter(|&&split| self.has(split));
                let present: Vec<_> = present.map(Split::to_string).collect();
                let cause = format!("{} has no {split} split", self.origin.display());
                Err(Error::bad_input(cause).help(format!("it has {}", present.join(" and "))))
            }
        }
    }

    fn part(&self, split: Split) -> Option<&Part> {
        let [train, validation, test] = self.parts.each_ref().map(Option::as_ref);
        match split {
            _ if self.needs_hold_out && test.is_none() => train,
            Split::Train => train,
            // After a hold-out of nothing, the test images of folders and tables must not steer training.
            Split::Validation => validation
                .or(test.filter(|_| self.needs_hold_out || train.is_none() || self.is_packed())),
            Split::Test => test,
        }
    }

    /// The parts that it has, each once.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (Split, &Part)> {
        let parts = SPLITS.into_iter().zip(&self.parts);
        parts.filter_map(|(split, part)| Some((split, part.as_ref()?)))
    }
}
