//! Reading one sample, and what a bad image leads to.

use rand::RngExt;

use super::Images;
use super::batch::Labelled;
use super::cache::Kept;
use crate::choice::choice;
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
    pub decoding: Decoding,
}

impl Opener {
    pub fn read(&self, item: usize, rng: &mut SampleRng) -> Result<Image> {
        self.images.store.open(item, self.decoding, |source| {
            self.transform.apply_lazy(LazyImage(source), rng)
        })
    }
}

pub(super) struct Reader {
    pub opener: Opener,
    pub kept: Option<Kept>,
    pub on_bad_image: OnBadImage,
    pub replace_skipped: bool,
    pub warn: Warn,
}

impl Reader {
    /// The image and its label, or `None` if it is skipped.
    fn read(&self, index: usize, mut rng: SampleRng) -> Result<Option<Labelled>> {
        let images = &self.opener.images;
        let sample = images.samples[index];
        let label = sample.label;
        let image = match &self.kept {
            Some(kept) => kept.read(index, &self.opener, &mut rng),
            None => self.opener.read(sample.item, &mut rng),
        };
        let error = match image {
            Ok(image) => {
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
        let sample = self.read(index, rng.clone())?;
        if sample.is_some() || !self.replace_skipped {
            return Ok(sample);
        }
        let start = rng.random_range(0..self.len());
        for other in (start..self.len()).chain(0..start) {
            if let Some(sample) = self.read(other, rng.clone())? {
                return Ok(Some(sample));
            }
        }
        Err(self.nothing_readable().into())
    }
}
