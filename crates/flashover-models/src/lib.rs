//! Image classifiers with torchvision's names, parameters and initialisation.
//!
//! ```
//! use burn::tensor::{Device, Tensor};
//! use flashover_models::Architecture;
//!
//! let device = Device::flex();
//! let model = Architecture::find("resnet18")?.build(10, &device);
//! assert_eq!(model.forward(Tensor::ones([2, 64, 64, 3], &device)).dims(), [2, 10]);
//! # Ok::<(), flashover_models::UnknownArchitecture>(())
//! ```
#![forbid(unsafe_code)]

mod families;
mod graph;
mod model;
mod registry;

pub use model::{Logits, Model};
pub use registry::{Architecture, UnfitImageSize, UnknownArchitecture};
