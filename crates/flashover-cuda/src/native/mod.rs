//! A real card, through NVIDIA's libraries.
//!
//! `libraries::load` finds them, and they are then called through `api`, never through cudarc.

mod api;
mod cublas;
mod cudnn;
mod driver;
mod engines;
mod libraries;
pub mod offline;
mod places;
mod tuning;

pub use driver::{count, properties};

use crate::Result;

/// Loads cuDNN, cuBLASLt and NVRTC, or says which is missing. It needs no card and no driver.
pub fn check_libraries() -> Result<()> {
    libraries::load().map(drop)
}
