//! A real card, through NVIDIA's libraries.
//!
//! `libraries::load` finds them, and they are then called through `api`, never through cudarc.

mod api;
mod card;
mod context;
mod cublas;
mod cudnn;
mod driver;
mod engines;
mod launcher;
mod libraries;
mod nccl;
mod nvrtc;
pub mod offline;
mod pinned;
mod tuning;

pub use card::open;
pub use driver::{count, properties};
pub use libraries::set_python_path;
pub use nvrtc::compile;

use std::io::{self, Write};
use std::path::Path;

use crate::Result;

/// Loads cuDNN, cuBLASLt and NVRTC, or says which is missing. It needs no card and no driver.
pub fn check_libraries() -> Result<()> {
    libraries::load().map(drop)
}

/// Writes a file of the cache. Several ranks may do so at once, so it is renamed into place.
fn write_cached(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = file.parent().expect("it lies in the cache's folder");
    std::fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    partial.write_all(bytes)?;
    partial.persist(file)?;
    Ok(())
}
