//! Runs programs on NVIDIA's cards. Its libraries are loaded at run time, so it builds anywhere.
//!
//! A [`Builder`] turns layers into a [`Program`]: a list of launches, with every value at a planned
//! place in one arena. A [`Run`] queues it on a [`Card`], from the second time as a CUDA graph.
//! What outlives a run is an [`Array`], which never changes.
//!
//! It is for Flashover's own crates, and any release may change it.
#![deny(unsafe_code)]

pub mod backend;
mod card;
mod error;
pub mod kernels;
pub mod layers;
mod many;
#[allow(unsafe_code)]
pub mod native;
pub mod node;
mod pool;
mod program;

pub use card::{Array, Card, Uploading};
pub use error::{Error, Result};
pub use many::{Mix, Rule, Update};
pub use program::{Builder, Program, Run, Slot};
