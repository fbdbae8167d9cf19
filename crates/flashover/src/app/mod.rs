//! The commands of the `flashover` binary.

mod commands;
mod options;
mod report;
mod resolve;

pub use commands::run_image_commands;
