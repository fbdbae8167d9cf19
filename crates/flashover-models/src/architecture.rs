//! A model that can be built, and the images that it is built for.

use burn::tensor::Device;

use crate::Model;
use crate::hub::Hub;

/// What a model is built for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Spec<'a> {
    /// The number of logits.
    pub classes: usize,
    /// The side of its images.
    pub image_size: usize,
    /// Where its weights go.
    pub device: &'a Device,
}

/// What the variants of a family share. See [`Architecture::register`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Family {
    name: &'static str,
    /// The main one first.
    heads: &'static [&'static str],
    interpolation: &'static str,
    least_size: usize,
    size_step: usize,
}

impl Family {
    /// `heads` are the paths of the layers that give logits: the head, and then any auxiliary ones.
    /// It takes images of any size, resized bilinearly.
    ///
    /// # Panics
    /// If there is no head.
    pub const fn new(name: &'static str, heads: &'static [&'static str]) -> Self {
        assert!(!heads.is_empty(), "a family has a head");
        Self {
            name,
            heads,
            interpolation: "bilinear",
            least_size: 1,
            size_step: 1,
        }
    }

    /// Its images are resized bicubically.
    pub const fn bicubic(self) -> Self {
        Self {
            interpolation: "bicubic",
            ..self
        }
    }

    /// For a family that takes no smaller images.
    pub const fn least_size(self, least_size: usize) -> Self {
        Self { least_size, ..self }
    }

    /// For a family that takes only multiples of a size.
    pub const fn size_step(self, size_step: usize) -> Self {
        Self {
            size_step,
            ..self.least_size(size_step)
        }
    }

    /// A member for images of 224 px, cropped from 256.
    pub const fn variant(self, name: &'static str, build: fn(Spec) -> Model) -> Architecture {
        self.member(name, Build::Code(build))
    }

    pub(crate) const fn member(self, name: &'static str, build: Build) -> Architecture {
        Architecture {
            name,
            family: self,
            image_size: 224,
            resize: 256,
            build,
        }
    }
}

/// A model that can be built, and the images that it is built for.
#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    name: &'static str,
    family: Family,
    image_size: usize,
    resize: usize,
    pub(crate) build: Build,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Build {
    Code(fn(Spec) -> Model),
    Hub(&'static Hub),
}

/// An architecture cannot take images of this size.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} cannot take images of {size} px\n  help: the next size that it takes is {next}")]
pub struct UnfitImageSize {
    name: &'static str,
    size: usize,
    next: usize,
}

impl Architecture {
    /// The same for images of `image_size`, cropped from a shorter side of `resize`.
    #[must_use]
    pub const fn input(self, image_size: usize, resize: usize) -> Self {
        Self {
            image_size,
            resize,
            ..self
        }
    }

    /// The least side from `size` on that it takes.
    pub fn next_size(&self, size: usize) -> usize {
        (size.max(self.family.least_size)).next_multiple_of(self.family.size_step)
    }

    /// The same architecture for images of another side. The weights of torchvision's ViTs
    /// depend on it.
    pub fn with_image_size(self, size: usize) -> Result<Self, UnfitImageSize> {
        let next = self.next_size(size);
        if next != size {
            return Err(UnfitImageSize {
                name: self.name,
                size,
                next,
            });
        }
        Ok(self.input(size, size.saturating_mul(self.resize) / self.image_size))
    }

    /// Its name, which is torchvision's where torchvision has it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The name of its family, such as `resnext`.
    pub fn family(&self) -> &'static str {
        self.family.name
    }

    /// The side of its input.
    pub fn image_size(&self) -> usize {
        self.image_size
    }

    /// The shorter side of an image before the centre crop.
    pub fn resize(&self) -> usize {
        self.resize
    }

    /// The filter that resizes its images: `bilinear` or `bicubic`.
    pub fn interpolation(&self) -> &'static str {
        self.family.interpolation
    }

    /// The paths of the layers that give logits: the head, and then any auxiliary ones.
    pub fn heads(&self) -> &'static [&'static str] {
        self.family.heads
    }

    /// A model with fresh weights, which follow [`flashover_nn::random::seed`].
    ///
    /// # Panics
    /// If `classes` is 0.
    pub fn build(&self, classes: usize, device: &Device) -> Model {
        let spec = Spec {
            classes,
            image_size: self.image_size,
            device,
        };
        match self.build {
            Build::Code(build) => build(spec),
            Build::Hub(hub) => hub.build(spec),
        }
    }
}
