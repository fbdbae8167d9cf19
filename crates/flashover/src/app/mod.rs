//! The commands of the `flashover` binary.

mod commands;
mod options;
mod report;
mod resolve;

pub use commands::run_image_commands;

/// What the Python module needs beyond the command line. Any release may change it.
pub mod python {
    pub use super::commands::is_repeated;
    pub use super::commands::load::{Loaded, Output};
    pub use super::report::page_of;
}
