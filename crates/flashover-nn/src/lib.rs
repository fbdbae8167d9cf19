//! Layers, traced graphs, losses, optimizers, schedules and state dicts on top of Burn.
#![deny(unsafe_code)]

pub mod cpu;
pub mod device;
mod error;
pub mod graph;
pub mod layers;
pub mod ops;
pub mod optim;
#[doc(hidden)]
pub mod parallel;
pub mod precision;
pub mod profile;
pub mod random;
pub mod state;
pub mod summary;

pub use error::{Error, Result};
