//! Transforms of `u8` images, with torchvision's arithmetic and distributions.
//!
//! They compose with [`Transform::then`], and a closure is a transform too:
//!
//! ```
//! use flashover_data::transform::{HorizontalFlip, RandomResizedCrop, Transform};
//! use flashover_data::{Image, SampleRng};
//!
//! let invert = |mut image: Image, _: &mut SampleRng| {
//!     image.pixels_mut().iter_mut().for_each(|value| *value = !*value);
//!     Ok(image)
//! };
//! let transform = RandomResizedCrop::new(224).then(HorizontalFlip::new()).then(invert);
//! ```

mod color;
mod crop;
mod erase;
mod flip;
mod presets;
mod trivial;

use rand::RngExt;

use crate::{Image, LazyImage, Result, SampleRng};
pub use crop::{PadCrop, RandomResizedCrop, ReflectCrop, ResizeCenterCrop};
pub use erase::RandomErasing;
pub use flip::HorizontalFlip;
pub use presets::{Augment, Preprocessing};
pub use trivial::TrivialAugment;

/// A step from one image to another.
pub trait Transform: Send + Sync + 'static {
    /// Transforms `image`. Draw every random choice from `rng`, so that runs repeat.
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image>;

    /// What a loader calls on the first transform. One that keeps only a part of the image can
    /// override it, and save decoding the rest.
    fn apply_lazy(&self, image: LazyImage<'_>, rng: &mut SampleRng) -> Result<Image> {
        self.apply(image.decode()?, rng)
    }

    /// Whether an image can give different results. If not, a cache keeps the result.
    fn is_random(&self) -> bool {
        true
    }

    /// This transform, followed by `next`.
    fn then(self, next: impl Transform) -> BoxTransform
    where
        Self: Sized,
    {
        Box::new(Then(Box::new(self), Box::new(next)))
    }
}

/// Any transform.
pub type BoxTransform = Box<dyn Transform>;

impl Transform for BoxTransform {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        (**self).apply(image, rng)
    }

    fn apply_lazy(&self, image: LazyImage<'_>, rng: &mut SampleRng) -> Result<Image> {
        (**self).apply_lazy(image, rng)
    }

    fn is_random(&self) -> bool {
        (**self).is_random()
    }
}

impl<F> Transform for F
where
    F: Fn(Image, &mut SampleRng) -> Result<Image> + Send + Sync + 'static,
{
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        self(image, rng)
    }
}

struct Then(BoxTransform, BoxTransform);

impl Transform for Then {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        self.1.apply(self.0.apply(image, rng)?, rng)
    }

    fn apply_lazy(&self, image: LazyImage<'_>, rng: &mut SampleRng) -> Result<Image> {
        self.1.apply(self.0.apply_lazy(image, rng)?, rng)
    }

    fn is_random(&self) -> bool {
        self.0.is_random() || self.1.is_random()
    }
}

fn uniform([low, high]: [f64; 2], rng: &mut SampleRng) -> f64 {
    low + (high - low) * rng.random::<f64>()
}

/// The sides of a rectangle with a share `scale` of `area`, and a log-uniform ratio between them.
fn random_sides(area: usize, scale: [f64; 2], ratio: [f64; 2], rng: &mut SampleRng) -> [usize; 2] {
    let area = area as f64 * uniform(scale, rng);
    let ratio = uniform(ratio.map(f64::ln), rng).exp();
    [area * ratio, area / ratio].map(|square| round(square.sqrt()))
}

/// Rounds as Python does.
fn round(value: f64) -> usize {
    value.round_ties_even() as usize
}
