//! Errors, and telling a user's mistake from a failure.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

/// Any error. `?` works on every standard error inside a step or a hook.
pub type Error = anyhow::Error;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

/// An error that blames an argument or a file that the user supplied.
pub fn bad_input(message: impl Display) -> Error {
    BadInput(message.to_string()).into()
}

/// Whether the user's input caused `error`, so that trying again would not help.
pub fn is_bad_input(error: &Error) -> bool {
    error.chain().any(|cause| {
        cause.is::<BadInput>()
            || cause
                .downcast_ref()
                .is_some_and(flashover_data::Error::is_bad_input)
            || cause
                .downcast_ref()
                .is_some_and(flashover_nn::Error::is_bad_input)
            || cause
                .downcast_ref()
                .is_some_and(flashover_dist::Error::is_bad_input)
    })
}

/// Returns a [`bad_input`] error with the formatted message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::bad_input(format_args!($($message)+)));
        }
    };
}
pub(crate) use require;

/// This process's rank, once a command line has joined others. Only rank 0 speaks, but for errors.
pub(crate) static RANK: OnceLock<usize> = OnceLock::new();

pub(crate) fn is_silent() -> bool {
    RANK.get().is_some_and(|&rank| rank > 0)
}

/// Prints a line on stderr. Unlike `eprintln!`, it survives a closed pipe.
pub(crate) fn tell_anyway(line: impl Display) {
    let text = flashover_profile::printable_lines(&format!("{line}\n"));
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(crate) fn tell(line: impl Display) {
    if !is_silent() {
        tell_anyway(line);
    }
}

pub(crate) fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}
