//! Image classifiers: torchvision's, with its names, parameters and initialisation; those that a
//! config from the Hugging Face hub describes; and any [`Network`] that a program registers.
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

mod architecture;
mod families;
mod hub;
mod model;
mod parts;
mod registry;

pub use architecture::{Architecture, Family, Spec, UnfitImageSize};
pub use hub::UnsupportedModel;
pub use model::{Logits, Model, Network, Outputs};
pub use registry::{NameTaken, UnknownArchitecture};
