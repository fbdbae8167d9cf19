//! The crate's behaviour, through its public interface.

mod batches;
mod check;
mod common;
mod decoding;
mod folders;
mod groups;
mod layouts;
mod loader;
mod packed;
mod record;
mod tables;
mod transforms;
