//! Reading one sample, and what a bad image leads to.

use std::collections::BTreeMap;

use rand::RngExt;

use super::Images;
use super::batch::Labelled;
use super::cache::Kept;
use crate::choice::choice;
use crate::random::stable_hash;
use crate::{
    BoxError, BoxTransform, Dataset, Decoding, Error, Image, LazyImage, Result, SampleRng,
};

choice! {
    /// What a file that cannot be read as an image leads to.
    #[derive(Default)]
    OnBadImage {
        /// An error that names the file.
        #[default]
        Error = "error",
        /// A warning that names the file, once.
        Skip = "skip",
    }
}

pub(super) type Warn = Box<dyn Fn(&str) + Send + Sync>;

/// What decides an item's pixels.
pub(super) struct Opener {
    pub images: Images,
    pub transform: BoxTransform,
    /// Transforms that replace it in early epochs, by the epoch that each ends before.
    pub earlier: BTreeMap<usize, BoxTransform>,
    pub decoding: Decoding,
}

impl Opener {
    pub fn transform(&self, epoch: usize) -> &BoxTransform {
        let earlier = self.earlier.range(epoch + 1..).next();
        earlier.map_or(&self.transform, |(_, transform)| transform)
    }

    /// Whether an image can give different results.
    pub fn varies(&self) -> bool {
        self.transform.is_random() || !self.earlier.is_empty()
    }

    pub fn read(&self, item: usize, epoch: usize, rng: &mut SampleRng) -> Result<Image> {
        self.images.store.open(item, self.decoding, |source| {
            self.transform(epoch).apply_lazy(LazyImage(source), rng)
        })
    }
}

pub(super) struct Reader {
    pub opener: Opener,
    pub kept: Option<Kept>,
    pub on_bad_image: OnBadImage,
    pub replace_skipped: bool,
    pub alternates_flips: bool,
    pub warn: Warn,
}

impl Reader {
    /// The image and its label, or `None` if it is skipped.
    fn read(&self, index: usize, epoch: usize, mut rng: SampleRng) -> Result<Option<Labelled>> {
        let images = &self.opener.images;
        let sample = images.samples[index];
        let label = sample.label;
        let image = match &self.kept {
            Some(kept) => kept.read(index, &self.opener, epoch, &mut rng),
            None => self.opener.read(sample.item, epoch, &mut rng),
        };
        let error = match image {
            Ok(mut image) => {
                let phase = || stable_hash((index as u64).to_le_bytes()) % 2;
                if self.alternates_flips && phase() == epoch as u64 % 2 {
                    image.mirror();
                }
                return Ok(Some(Labelled {
                    image,
                    label,
                    tags: (images.is_multi_label()).then(|| images.tags(index).into()),
                    index,
                }));
            }
            Err(error) if error.is_bad_image() => error,
            Err(error) => return Err(error),
        };
        if self.on_bad_image == OnBadImage::Error {
            return Err(error.or_help(
                "`flashover check` lists every bad image, and `--on-bad-image skip` passes over them",
            ));
        }
        if let Some(count) = images.note_skipped(sample.item) {
            (self.warn)(&format!("{} (skipped; {count} so far)", error.one_line()));
        }
        if images.skipped() == images.len() {
            return Err(self.nothing_readable());
        }
        Ok(None)
    }

    fn nothing_readable(&self) -> Error {
        let images = &self.opener.images;
        let (len, origin) = (images.len(), images.store.origin().display());
        Error::bad_input(format!("none of the {len} images in {origin} can be read"))
    }
}

impl Dataset for Reader {
    type Item = Option<Labelled>;

    fn len(&self) -> usize {
        self.opener.images.len()
    }

    fn item(&self, index: usize, rng: &mut SampleRng) -> Result<Self::Item, BoxError> {
        self.item_in_epoch(index, 0, rng)
    }

    fn item_in_epoch(
        &self,
        index: usize,
        epoch: usize,
        rng: &mut SampleRng,
    ) -> Result<Self::Item, BoxError> {
        let sample = self.read(index, epoch, rng.clone())?;
        if sample.is_some() || !self.replace_skipped {
            return Ok(sample);
        }
        let start = rng.random_range(0..self.len());
        for other in (start..self.len()).chain(0..start) {
            if let Some(sample) = self.read(other, epoch, rng.clone())? {
                return Ok(Some(sample));
            }
        }
        Err(self.nothing_readable().into())
    }
}
