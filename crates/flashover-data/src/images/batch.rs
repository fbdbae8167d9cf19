//! What an image loader yields.

use std::fmt;

use crate::{Error, Image, Result};

/// An image on its way into a batch.
pub(super) struct Labelled {
    pub image: Image,
    pub label: usize,
    /// If an image may have any number.
    pub tags: Option<Box<[usize]>>,
    pub index: usize,
}

/// RGB images of one size as `u8`, with their labels.
#[derive(Clone, PartialEq)]
pub struct PixelBatch {
    pub(super) pixels: Vec<u8>,
    shape: [usize; 4],
    labels: Vec<usize>,
    tags: Option<Vec<Box<[usize]>>>,
    indices: Vec<usize>,
    /// The share of each image that is its own. The rest is from the image before it.
    pub(super) own_share: f32,
}

impl PixelBatch {
    /// Wraps `pixels` of the shape `[images, height, width, 3]`, with a label for each image.
    pub fn new(pixels: Vec<u8>, shape: [usize; 4], labels: Vec<usize>) -> Result<Self> {
        let len = shape.into_iter().fold(1, usize::saturating_mul);
        if pixels.len() != len || labels.len() != shape[0] || shape[3] != 3 {
            return Err(Error::bad_input(format!(
                "{} bytes and {} labels are not a batch of RGB images of the shape {shape:?}",
                pixels.len(),
                labels.len()
            )));
        }
        Ok(Self {
            pixels,
            shape,
            indices: (0..labels.len()).collect(),
            labels,
            tags: None,
            own_share: 1.0,
        })
    }

    pub(super) fn stack(samples: &[Labelled]) -> Result<Self> {
        let [width, height] = samples.first().map_or([0, 0], |first| first.image.size());
        let mut pixels = Vec::with_capacity(samples.len() * height * width * 3);
        for Labelled { image, .. } in samples {
            if image.size() != [width, height] {
                let (other_width, other_height) = (image.width(), image.height());
                let cause = format!(
                    "a batch cannot hold both {width}×{height} and {other_width}×{other_height} images"
                );
                return Err(Error::bad_input(cause).help("add a crop to the transform"));
            }
            pixels.extend_from_slice(image.pixels());
        }
        let labels = samples.iter().map(|sample| sample.label).collect();
        Ok(Self {
            indices: samples.iter().map(|sample| sample.index).collect(),
            tags: samples.iter().map(|sample| sample.tags.clone()).collect(),
            ..Self::new(pixels, [samples.len(), height, width, 3], labels)?
        })
    }

    /// The bytes, laid out as [`shape`](Self::shape) says.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// `[images, height, width, 3]`.
    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    /// Each image's own label. In a mixed batch, train on [`targets`](Self::targets).
    pub fn labels(&self) -> &[usize] {
        &self.labels
    }

    /// Whether an image has any number of tags, in place of one class.
    pub fn is_multi_label(&self) -> bool {
        self.tags.is_some()
    }

    /// The classes of one of the images, in order: its tags, or its one label.
    pub fn tags(&self, image: usize) -> &[usize] {
        match &self.tags {
            Some(tags) => &tags[image],
            None => std::slice::from_ref(&self.labels[image]),
        }
    }

    /// Each image's place among the [`Images`](crate::Images) that it was loaded from. In a batch
    /// from [`new`](Self::new) they count from 0.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    /// The number of images.
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// Whether there are no images. A loader never yields such a batch.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// Whether mixup or cutmix has put a part of another image into each.
    pub fn is_mixed(&self) -> bool {
        self.own_share < 1.0
    }

    /// Each image's class probabilities, as `[images, classes]`, with mixing and smoothing applied.
    /// Each of an image's tags counts as fully as a label does.
    ///
    /// # Panics
    /// If a label is not below `classes`.
    pub fn targets(&self, classes: usize, label_smoothing: f32) -> Vec<f32> {
        let mut targets = vec![label_smoothing / classes as f32; self.len() * classes];
        for (image, row) in targets.chunks_exact_mut(classes).enumerate() {
            let before = (image + self.len() - 1) % self.len();
            for (source, share) in [(image, self.own_share), (before, 1.0 - self.own_share)] {
                let classes = self.tags(source).iter();
                classes.for_each(|&class| row[class] += (1.0 - label_smoothing) * share);
            }
        }
        targets
    }
}

impl fmt::Debug for PixelBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PixelBatch of {:?}, labelled {:?}",
            self.shape, self.labels
        )
    }
}
