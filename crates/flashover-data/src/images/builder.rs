//! The settings of an image loader.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::cache::Kept;
use super::mix::Mixer;
use super::reader::{Opener, Reader, Warn};
use super::{Cache, Images, OnBadImage, PixelBatch};
use crate::host::cores;
use crate::{BoxTransform, Decoding, Error, Loader, Result, Transform};

/// The settings of a loader of [`Images`]; [`build`](Self::build) finishes it.
#[must_use]
pub struct ImageLoaderBuilder {
    opener: Opener,
    training: bool,
    batch_size: usize,
    shuffle: bool,
    alternates_flips: bool,
    drop_last: bool,
    workers: usize,
    cache: Cache,
    on_bad_image: OnBadImage,
    mixup: f64,
    cutmix: f64,
    warn: Warn,
}

impl ImageLoaderBuilder {
    pub(super) fn new(images: Images, transform: BoxTransform, training: bool) -> Self {
        Self {
            opener: Opener {
                images,
                transform,
                earlier: BTreeMap::new(),
                decoding: Decoding::default(),
            },
            training,
            batch_size: 32,
            shuffle: training,
            alternates_flips: false,
            drop_last: false,
            workers: cores(),
            cache: Cache::default(),
            on_bad_image: OnBadImage::default(),
            mixup: 0.0,
            cutmix: 0.0,
            // A closed pipe is no reason to stop loading.
            warn: Box::new(|text| drop(writeln!(io::stderr(), "warning: {text}"))),
        }
    }

    /// Images in a batch, on each rank (32).
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Whether each epoch has an order of its own.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Uses `transform` in place of the loader's own in the epochs before `end`, as progressive
    /// resizing does. Of several, the one that ends first goes first.
    pub fn until_epoch(mut self, end: usize, transform: impl Transform) -> Self {
        self.opener.earlier.insert(end, Box::new(transform));
        self
    }

    /// Whether each image is mirrored in every other epoch, after its transform, which should not
    /// flip. Two epochs then show both forms of every image, where random flips do so for half.
    pub fn alternate_flips(self, alternates_flips: bool) -> Self {
        Self {
            alternates_flips,
            ..self
        }
    }

    /// Whether a last batch that is not full is left out.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// Threads that decode (one for each core). With 0, the consumer does.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Whether decoded images stay in memory. The pixels are the same either way.
    pub fn cache(self, cache: Cache) -> Self {
        Self { cache, ..self }
    }

    /// What a file that cannot be read leads to.
    pub fn on_bad_image(self, on_bad_image: OnBadImage) -> Self {
        Self {
            on_bad_image,
            ..self
        }
    }

    /// How a file's values become 8-bit RGB. It replaces an earlier
    /// [`ignore_exif`](Self::ignore_exif).
    pub fn decoding(mut self, decoding: Decoding) -> Self {
        self.opener.decoding = decoding;
        self
    }

    /// Whether images are read as stored, as torchvision reads them, instead of upright.
    pub fn ignore_exif(mut self, ignore_exif: bool) -> Self {
        self.opener.decoding.ignore_exif = ignore_exif;
        self
    }

    /// Blends pairs of images, by a share drawn from Beta(`alpha`, `alpha`). 0 turns it off.
    pub fn mixup(self, alpha: f64) -> Self {
        Self {
            mixup: alpha,
            ..self
        }
    }

    /// Pastes a box from another image, of a share drawn from Beta(`alpha`, `alpha`). 0 turns it
    /// off. Together with mixup, each batch gets one of the two.
    pub fn cutmix(self, alpha: f64) -> Self {
        Self {
            cutmix: alpha,
            ..self
        }
    }

    /// Receives the warning about each skipped file, in place of standard error.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            warn: Box::new(warn),
            ..self
        }
    }

    /// The loader, unless a setting is out of range.
    pub fn build(self) -> Result<Loader<PixelBatch>> {
        if self.batch_size == 0 {
            return Err(Error::bad_input("the batch size must be at least 1"));
        }
        let mixer = Mixer::new(self.mixup, self.cutmix)?;
        let reader = Reader {
            kept: Kept::plan(self.cache, &self.opener)?,
            opener: self.opener,
            on_bad_image: self.on_bad_image,
            replace_skipped: self.training,
            alternates_flips: self.alternates_flips,
            warn: self.warn,
        };
        let loader = Loader::builder(reader)
            .batch_size(self.batch_size)
            .shuffle(self.shuffle)
            .drop_last(self.drop_last)
            .even_last(self.training)
            .workers(self.workers)
            .try_collate(move |samples, rng| {
                let samples: Vec<_> = samples.into_iter().flatten().collect();
                let mut batch = PixelBatch::stack(&samples)?;
                mixer.apply(&mut batch, rng);
                Ok(batch)
            });
        Ok(loader.counted_by(PixelBatch::len))
    }
}
