//! Every architecture, by name.

use std::sync::LazyLock;

use burn::tensor::Device;

use crate::Model;
use crate::families::FAMILIES;
use crate::graph::{Kit, Layer};

static ALL: LazyLock<Vec<Architecture>> = LazyLock::new(|| FAMILIES.concat());

/// What the variants of a family share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    name: &'static str,
    /// The main one first.
    heads: &'static [&'static str],
    interpolation: &'static str,
    least_size: usize,
    size_step: usize,
}

impl Family {
    pub(crate) const fn new(name: &'static str, heads: &'static [&'static str]) -> Self {
        Self {
            name,
            heads,
            interpolation: "bilinear",
            least_size: 1,
            size_step: 1,
        }
    }

    pub(crate) const fn bicubic(self) -> Self {
        Self {
            interpolation: "bicubic",
            ..self
        }
    }

    pub(crate) const fn least_size(self, least_size: usize) -> Self {
        Self { least_size, ..self }
    }

    /// For a family that takes only multiples of a size.
    pub(crate) const fn size_step(self, size_step: usize) -> Self {
        Self {
            size_step,
            ..self.least_size(size_step)
        }
    }

    pub(crate) const fn variant(self, name: &'static str, build: fn(Kit) -> Layer) -> Architecture {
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
    build: fn(Kit) -> Layer,
}

/// No architecture has this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no architecture {name:?}\n  help: the nearest is {nearest}")]
pub struct UnknownArchitecture {
    name: String,
    nearest: &'static str,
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
    pub(crate) const fn input(self, image_size: usize, resize: usize) -> Self {
        Self {
            image_size,
            resize,
            ..self
        }
    }

    /// Every architecture, family by family.
    pub fn all() -> &'static [Architecture] {
        &ALL
    }

    /// The architecture with this name, in upper or lower case as in torchvision.
    pub fn find(name: &str) -> Result<Self, UnknownArchitecture> {
        let wanted = name.to_lowercase();
        // A name that is only begun is nearer than any that is misspelt.
        let distance = |known: &&Self| {
            (
                !known.name.starts_with(&wanted),
                strsim::damerau_levenshtein(known.name, &wanted),
            )
        };
        let nearest = ALL.iter().min_by_key(distance).unwrap_or(&ALL[0]);
        if nearest.name == wanted {
            return Ok(*nearest);
        }
        Err(UnknownArchitecture {
            name: name.into(),
            nearest: nearest.name,
        })
    }

    /// The same architecture for images of another side. A ViT's weights depend on it.
    pub fn with_image_size(self, size: usize) -> Result<Self, UnfitImageSize> {
        let next = size
            .max(self.family.least_size)
            .next_multiple_of(self.family.size_step);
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
        Model((self.build)(Kit::new(classes, self.image_size, device)))
    }
}
