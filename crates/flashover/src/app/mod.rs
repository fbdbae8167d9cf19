//! The commands of the `flashover` binary. Any release may change this module.

mod commands;
mod options;
mod report;
mod resolve;

pub use commands::run;
