//! Mirroring.

use rand::RngExt;

use super::Transform;
use crate::{Image, Result, SampleRng};

/// Swaps left and right in some of the images.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct HorizontalFlip {
    probability: f64,
}

impl HorizontalFlip {
    /// Flips half of the images.
    pub fn new() -> Self {
        Self { probability: 0.5 }
    }

    /// The share of images that are flipped.
    pub fn probability(self, probability: f64) -> Self {
        Self { probability }
    }
}

impl Default for HorizontalFlip {
    fn default() -> Self {
        Self::new()
    }
}

impl Transform for HorizontalFlip {
    fn apply(&self, mut image: Image, rng: &mut SampleRng) -> Result<Image> {
        if rng.random::<f64>() < self.probability {
            image.mirror();
        }
        Ok(image)
    }
}
