//! Runs programs on NVIDIA's cards. Its libraries are loaded at run time, so it builds anywhere.
//!
//! It is for Flashover's own crates, and any release may change it.

pub mod backend;
mod error;
pub mod kernels;
pub mod native;
pub mod node;

pub use error::{Error, Result};
