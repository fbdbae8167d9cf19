//! Command lines and YAML configs.
//!
//! [`run`] gives a [`Task`](crate::Task) the commands `fit`, `validate` and `test`. A program with
//! other commands is put together from [`CommandLine`], [`Settings`] and the groups of options.

mod arguments;
mod command_line;
mod declaration;
mod error;
mod exit;
mod given;
mod help;
mod lightning;
mod machine;
mod options;
mod output;
mod parent;
mod parent_folder;
mod program;
pub(crate) mod resume;
mod settings;
pub mod value;
pub(crate) mod yaml;

pub use command_line::CommandLine;
pub use error::UsageError;
#[doc(hidden)]
pub use exit::blames_input;
pub use exit::{exit_status, main};
pub use machine::Machine;
pub use options::{
    CheckpointOptions, EvaluationOptions, MachineOptions, ProfilerOptions, TrainerOptions,
};
pub use output::{note, print, print_result, warn};
#[doc(hidden)]
pub use parent::Parent;
#[doc(hidden)]
pub use parent_folder::ParentFolder;
pub use program::{run, run_from};
pub use settings::Settings;

#[cfg(test)]
mod tests;
