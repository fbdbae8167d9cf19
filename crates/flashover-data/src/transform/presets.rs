//! The usual chains of transforms.

use super::{
    BoxTransform, HorizontalFlip, PadCrop, RandomErasing, RandomResizedCrop, ReflectCrop,
    ResizeCenterCrop, Transform, TrivialAugment,
};
use crate::Interpolation;
use crate::choice::choice;

choice! {
    /// How training images are varied.
    Augment {
        /// A random resized crop and a flip.
        Imagenet = "imagenet",
        /// The evaluation transform, a shift by up to an eighth of the side, and a flip.
        Cifar = "cifar",
        /// Likewise by up to a sixteenth, with reflected edges in place of black ones.
        Shift = "shift",
        /// Whichever of the first two suits the images, then TrivialAugment and random erasing.
        Modern = "modern",
        /// A random resized crop of half the area or more, and no flip, which could change a class.
        Light = "light",
        /// The evaluation transform alone.
        None = "none",
    }
}

impl Augment {
    /// What suits images of that [`native_size`](crate::ImageData::native_size).
    pub fn for_size(native_size: Option<usize>) -> Self {
        match native_size {
            Some(..=64) => Self::Cifar,
            _ => Self::Imagenet,
        }
    }
}

/// What a model expects of its images, from which the transforms follow.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Preprocessing {
    size: usize,
    resize: usize,
    interpolation: Interpolation,
    stretches: bool,
    flip: HorizontalFlip,
    erasing: RandomErasing,
}

impl Preprocessing {
    /// Images of `size × size` pixels. Evaluation first makes the shorter side `resize` long.
    pub fn new(size: usize, resize: usize) -> Self {
        Self {
            size,
            resize,
            interpolation: Interpolation::default(),
            stretches: false,
            flip: HorizontalFlip::new(),
            erasing: RandomErasing::new(0.1),
        }
    }

    /// The filter (bilinear).
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            ..self
        }
    }

    /// Whether evaluation makes both sides `resize` long, whatever the image's proportions.
    pub fn stretch(self, stretches: bool) -> Self {
        Self { stretches, ..self }
    }

    /// Whether the training transforms that flip at random do so (they do).
    pub fn flips(self, flips: bool) -> Self {
        let flip = self.flip.probability(if flips { 0.5 } else { 0.0 });
        Self { flip, ..self }
    }

    /// The mean that normalisation subtracts, from 0 to 1. Random erasing paints with it.
    pub fn mean(self, mean: [f32; 3]) -> Self {
        let erasing = self
            .erasing
            .color(mean.map(|mean| (255.0 * mean).round() as u8));
        Self { erasing, ..self }
    }

    /// A resize and a centre crop.
    pub fn evaluation(&self) -> BoxTransform {
        let crop = ResizeCenterCrop::new(self.resize, self.size).stretch(self.stretches);
        Box::new(crop.interpolation(self.interpolation))
    }

    /// The transform that `augment` names, for images of that
    /// [`native_size`](crate::ImageData::native_size).
    pub fn training(&self, augment: Augment, native_size: Option<usize>) -> BoxTransform {
        match augment {
            Augment::Imagenet => RandomResizedCrop::new(self.size)
                .interpolation(self.interpolation)
                .then(self.flip),
            Augment::Cifar => self
                .evaluation()
                .then(PadCrop::new(self.size.div_ceil(8)))
                .then(self.flip),
            Augment::Shift => self
                .evaluation()
                .then(ReflectCrop::new(self.size.div_ceil(16)))
                .then(self.flip),
            Augment::Modern => self
                .training(Augment::for_size(native_size), native_size)
                .then(TrivialAugment::new())
                .then(self.erasing),
            Augment::Light => Box::new(
                RandomResizedCrop::new(self.size)
                    .scale(0.5, 1.0)
                    .interpolation(self.interpolation),
            ),
            Augment::None => self.evaluation(),
        }
    }
}
