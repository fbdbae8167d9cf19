//! From a name or a path to a data set's splits.

mod cifar;
mod detect;
pub mod download;
pub(crate) mod folders;
mod gzip;
mod idx;
mod pickle;

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use crate::choice::choice;
use crate::{Error, Images, Result};
use download::{Downloader, Published};

const DEMO: &str = "demo";
const SPLITS: [Split; 3] = [Split::Train, Split::Validation, Split::Test];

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
    needs_hold_out: bool,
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
    /// - a folder with `train/` and `val/` or `test/`, each with a folder for each class;
    /// - a folder of class folders;
    /// - CIFAR-10 or CIFAR-100 in either edition: the folder, its parent or the `.tar.gz`;
    /// - a folder of IDX files, gzipped or not, or its parent;
    /// - `cifar10`, `cifar100`, `mnist` or `fashion-mnist`, unless that path exists. These are
    ///   downloaded once, from `FLASHOVER_MIRROR` if it is set, into `FLASHOVER_CACHE` or the
    ///   user's cache folder.
    pub fn open(data: impl AsRef<Path>) -> Result<Self> {
        let data = data.as_ref();
        if data.as_os_str() == DEMO {
            return Ok(Self {
                kind: Kind::Demo,
                ..idx::demo()?
            });
        }
        match Published::named(data) {
            Some(published) => detect::open(&Downloader::from_env()?.fetch(published)?),
            None => detect::open(data),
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

    fn new(origin: &Path, classes: Arc<[String]>, parts: [Option<Part>; 3]) -> Self {
        Self {
            origin: origin.into(),
            kind: Kind::Other,
            classes,
            needs_hold_out: matches!(parts, [_, None, None]),
            parts,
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

    /// Makes a validation split of `share` of each class, unless there is one already.
    ///
    /// It takes the files whose relative paths hash lowest, so it does not depend on a seed, and
    /// an added file moves at most one other. With a share of 0 there is no validation split.
    pub fn hold_out(mut self, share: f64) -> Result<Self> {
        if !(0.0..1.0).contains(&share) {
            let cause = format!("the validation share must be from 0 to below 1, not {share}");
            return Err(Error::bad_input(cause));
        }
        if self.needs_hold_out && share > 0.0 {
            let [train, validation] = self.split(Split::Train)?.hold_out(share);
            if validation.is_empty() {
                let origin = self.origin.display();
                let cause = format!("no class of {origin} has an image to spare for validation");
                return Err(Error::bad_input(cause).help("add images, or use `--val-split 0`"));
            }
            self.parts = [
                Some(Part::Listed(train)),
                Some(Part::Listed(validation)),
                None,
            ];
        }
        self.needs_hold_out = false;
        Ok(self)
    }

    /// Whether [`split`](Self::split) has something to give.
    pub fn has(&self, split: Split) -> bool {
        self.part(split).is_some()
    }

    /// Lists a split's images. Without a validation split, the test split validates too.
    ///
    /// A data set that is not divided gives all of them for any split,
    /// until [`hold_out`](Self::hold_out) divides it.
    pub fn split(&self, split: Split) -> Result<Images> {
        match self.part(split) {
            Some(Part::Listed(images)) => Ok(images.clone()),
            Some(Part::Folder(root)) => {
                let reference = match self.parts.iter().flatten().next() {
                    Some(Part::Folder(first)) => first,
                    _ => root,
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
            _ if self.needs_hold_out => train,
            Split::Train => train,
            Split::Validation => validation.or(test),
            Split::Test => test,
        }
    }

    /// The parts that it has, each once.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (Split, &Part)> {
        let parts = SPLITS.into_iter().zip(&self.parts);
        parts.filter_map(|(split, part)| Some((split, part.as_ref()?)))
    }
}
