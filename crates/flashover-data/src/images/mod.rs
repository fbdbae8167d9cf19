//! Labelled images, and loaders of them.

mod batch;
mod builder;
mod cache;
mod fingerprint;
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
    /// Those of all items of the store, once they are wanted.
    fingerprints: Arc<OnceLock<Box<[Fingerprint]>>>,
    /// The items that loaders have skipped.
    skipped: Arc<Mutex<HashSet<usize>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// Its place in the store.
    pub item: usize,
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
            fingerprints: Arc::default(),
            skipped: Arc::default(),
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

    /// Each image's label, in order.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = usize> {
        self.samples.iter().map(|sample| sample.label)
    }

    /// How many images each class has.
    pub fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.labels().for_each(|label| counts[label] += 1);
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
        let relabel = |sample: &Sample| match labels[sample.label] {
            Some(&label) => Ok(Sample { label, ..*sample }),
            None => {
                let (origin, name) = (self.store.origin().display(), &self.classes[sample.label]);
                let cause = format!("{origin} has the class {name:?}, which the model lacks");
                Err(Error::bad_input(cause).help(match nearest(name, classes) {
                    Some(near) => format!("the model has {near:?}"),
                    None => format!("the model has {}", some_names(classes)),
                }))
            }
        };
        Ok(Self {
            samples: self.samples.iter().map(relabel).collect::<Result<_>>()?,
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
