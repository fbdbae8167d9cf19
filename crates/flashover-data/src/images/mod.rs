//! Labelled images, and loaders of them.

mod batch;
mod builder;
mod cache;
mod fingerprint;
mod groups;
mod loose;
mod memory;
mod mix;
mod range;
mod reader;
mod store;
mod subsets;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::random::stable_hash;
use crate::text::{class_key, nearest, some_names};
use crate::{Error, Result, Transform};
pub use batch::PixelBatch;
pub use builder::ImageLoaderBuilder;
pub use cache::Cache;
pub(crate) use fingerprint::{FINGERPRINT_BITS, Fingerprint};
pub use memory::available_memory;
pub use reader::OnBadImage;
pub(crate) use store::{Packed, Store};
pub(crate) use subsets::held_out_count;

/// Labelled images: one split of an [`ImageData`](crate::ImageData). Clones are cheap.
#[derive(Clone)]
pub struct Images {
    pub(crate) store: Arc<Store>,
    pub(crate) samples: Arc<[Sample]>,
    classes: Arc<[String]>,
    /// The sorted classes of each item of the store, if an image may have any number.
    tags: Option<Arc<[Box<[usize]>]>>,
    /// The group of each item of the store.
    groups: Option<Arc<[u32]>>,
    is_from_table: bool,
    /// Those of all items of the store, once they are wanted.
    fingerprints: Arc<OnceLock<Box<[Fingerprint]>>>,
    /// The items that loaders have skipped.
    skipped: Arc<Mutex<HashSet<usize>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// Its place in the store.
    pub item: usize,
    /// Of several tags the rarest, and 0 for none.
    pub label: usize,
}

impl Images {
    /// Every item of `store`, each with its label.
    pub(crate) fn new(
        store: Store,
        labels: impl IntoIterator<Item = usize>,
        classes: Arc<[String]>,
    ) -> Self {
        let samples = labels.into_iter().enumerate();
        Self {
            store: Arc::new(store),
            samples: samples
                .map(|(item, label)| Sample { item, label })
                .collect(),
            classes,
            tags: None,
            groups: None,
            is_from_table: false,
            fingerprints: Arc::default(),
            skipped: Arc::default(),
        }
    }

    /// Every item of `store`, each with its sorted tags.
    pub(crate) fn tagged(store: Store, tags: Vec<Box<[usize]>>, classes: Arc<[String]>) -> Self {
        let mut counts = vec![0; classes.len()];
        tags.iter().flatten().for_each(|&tag| counts[tag] += 1);
        let rarest = tags
            .iter()
            .map(|own| own.iter().min_by_key(|&&tag| counts[tag]));
        let images = Self::new(store, rarest.map(|it| it.copied().unwrap_or(0)), classes);
        Self {
            tags: Some(tags.into()),
            ..images
        }
    }

    /// As the rows of a table, which may give each its group.
    pub(crate) fn of_table(self, groups: Option<Vec<u32>>) -> Self {
        Self {
            is_from_table: true,
            groups: groups.map(Into::into),
            ..self
        }
    }

    /// The number of images.
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// Whether there are no images.
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// The class names. A label is a place in this list.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Each image's label, in order. Of an image's [`tags`](Self::tags) it is the rarest, or 0.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = usize> {
        self.samples.iter().map(|sample| sample.label)
    }

    /// Whether an image has any number of tags, in place of one class.
    pub fn is_multi_label(&self) -> bool {
        self.tags.is_some()
    }

    /// The classes of the image at `index`, in order: its tags, or its one label.
    pub fn tags(&self, index: usize) -> &[usize] {
        let sample = &self.samples[index];
        match &self.tags {
            Some(tags) => &tags[sample.item],
            None => std::slice::from_ref(&sample.label),
        }
    }

    /// Each image's label, or a hash of its tags, which records store.
    pub(crate) fn label_ids(&self) -> impl Iterator<Item = u32> {
        (0..self.len()).map(|index| match self.tags(index) {
            &[only] => only as u32,
            tags => {
                let bytes = tags.iter().flat_map(|&tag| (tag as u32).to_le_bytes());
                // Above any class's number.
                stable_hash(bytes) as u32 | 1 << 31
            }
        })
    }

    /// A number for each image that is equal within a group, if a table has given groups.
    pub fn groups(&self) -> Option<impl Iterator<Item = u32>> {
        let groups = self.groups.as_ref()?;
        Some(self.samples.iter().map(|sample| groups[sample.item]))
    }

    /// How many images each class has.
    pub fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        let tags = (0..self.len()).flat_map(|index| self.tags(index));
        tags.for_each(|&class| counts[class] += 1);
        counts
    }

    /// Each image's path, in order. In a file of many, an image is called `FILE#NUMBER`.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = std::path::PathBuf> {
        self.samples
            .iter()
            .map(|sample| self.store.path(sample.item))
    }

    /// The same images, labelled by the place of their class's name in `classes`.
    pub fn relabel(&self, classes: &[String]) -> Result<Self> {
        let places: HashMap<_, _> = classes.iter().map(|it| class_key(it)).zip(0..).collect();
        let place = |name: &String| places.get(&*class_key(name));
        let labels: Vec<_> = self.classes.iter().map(place).collect();
        let mut used = (0..self.len()).flat_map(|index| self.tags(index));
        if let Some(&lacking) = used.find(|&&class| labels[class].is_none()) {
            let (origin, name) = (self.store.origin().display(), &self.classes[lacking]);
            let cause = format!("{origin} has the class {name:?}, which the model lacks");
            return Err(Error::bad_input(cause).help(match nearest(name, classes) {
                Some(near) => format!("the model has {near:?}"),
                None => format!("the model has {}", some_names(classes)),
            }));
        }
        let relabel = |sample: &Sample| Sample {
            label: labels[sample.label].copied().unwrap_or(0),
            ..*sample
        };
        let retag = |tags: &[usize]| {
            let mut tags = Vec::from_iter(tags.iter().filter_map(|&tag| labels[tag].copied()));
            tags.sort_unstable();
            tags.into()
        };
        Ok(Self {
            samples: self.samples.iter().map(relabel).collect(),
            tags: (self.tags.as_ref()).map(|all| all.iter().map(|it| retag(it)).collect()),
            classes: classes.into(),
            ..self.clone()
        })
    }

    /// Starts a loader that shuffles. It replaces a skipped image with another, so that every
    /// epoch has the same steps.
    pub fn training_loader(&self, transform: impl Transform) -> ImageLoaderBuilder {
        ImageLoaderBuilder::new(self.clone(), Box::new(transform), true)
    }

    /// Starts a loader that reads in order. It leaves out a skipped image, so that none counts
    /// twice; batches may then be smaller and fewer than [`Loader`](crate::Loader) foretells.
    pub fn evaluation_loader(&self, transform: impl Transform) -> ImageLoaderBuilder {
        ImageLoaderBuilder::new(self.clone(), Box::new(transform), false)
    }

    /// How many different files its loaders have skipped so far.
    pub fn skipped(&self) -> usize {
        self.skipped
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .len()
    }

    /// Notes a skipped item. If it is new, returns how many there now are.
    fn note_skipped(&self, item: usize) -> Option<usize> {
        let mut skipped = self.skipped.lock().unwrap_or_else(PoisonError::into_inner);
        skipped.insert(item).then(|| skipped.len())
    }

    /// A few items from all over the list.
    pub(crate) fn spread(&self) -> impl Iterator<Item = usize> {
        let step = self.len().div_ceil(32).max(1);
        self.samples.iter().step_by(step).map(|sample| sample.item)
    }
}

impl fmt::Debug for Images {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} images of {}",
            self.len(),
            self.store.origin().display()
        )
    }
}
