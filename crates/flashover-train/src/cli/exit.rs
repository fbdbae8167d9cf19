//! Exit statuses: 0 done, 1 failure, 2 bad input, 128+N after signal N.

use std::ffi::OsString;
use std::process::ExitCode;

use flashover_nn::device::catch_out_of_memory;
use flashover_profile::printable_lines;
use serde_json::json;

use super::{CommandLine, Parent, Settings, UsageError};
use crate::error::{RANK, tell_anyway};
use crate::{Error, Result, StopReason, is_bad_input};

/// The body of a `main`: parses `arguments`, runs `command` on the settings, and reports an error
/// on stderr, with status 2 if the input is at fault and 1 if not.
pub fn main(
    program: &CommandLine,
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
    command: impl FnOnce(Settings) -> Result<ExitCode>,
) -> ExitCode {
    let outcome = match program.parse(arguments) {
        Ok(Some(settings)) => catch_out_of_memory(|| command(settings)),
        Ok(None) => Ok(ExitCode::SUCCESS),
        Err(error) => Err(error.into()),
    };
    outcome.unwrap_or_else(|error| {
        let rank = RANK.get().filter(|&&rank| rank > 0);
        let rank = rank.map(|rank| format!(" on rank {rank}"));
        match Parent::get() {
            Some(parent) => parent.send(json!({ "error": printable_lines(&format!("{error:#}")) })),
            None => tell_anyway(format_args!("error{}: {error:#}", rank.unwrap_or_default())),
        }
        match blames_input(&error) {
            true => ExitCode::from(2),
            false => ExitCode::FAILURE,
        }
    })
}

/// Whether `error` is the fault of the arguments, or of a file that they name.
pub fn blames_input(error: &Error) -> bool {
    error.is::<UsageError>() || is_bad_input(error)
}

/// The status of a run that stopped for `reason`.
pub fn exit_status(reason: StopReason) -> ExitCode {
    match reason {
        StopReason::Signal(number) => ExitCode::from(128 + number as u8),
        _ => ExitCode::SUCCESS,
    }
}
