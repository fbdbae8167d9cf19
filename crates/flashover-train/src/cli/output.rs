//! What a command writes: results to stdout, everything else to stderr.
//!
//! Of several processes, only rank 0 writes any of it. Control characters are escaped, so that no
//! name can steer the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use flashover_profile::{Profile, printable_lines};
use serde_json::{Value, json};

use super::Parent;

/// Writes a result and a line break to stdout. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) -> io::Result<()> {
    if let Some(parent) = Parent::get() {
        parent.send(json!({ "result": text.to_string() }));
        return Ok(());
    }
    if crate::error::is_silent() {
        return Ok(());
    }
    match writeln!(
        io::stdout(),
        "{}",
        printable_lines(text.to_string().trim_end())
    ) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Writes a command's result: a JSON object, which gets any `profile` as a key, or else a string,
/// which follows its tables.
pub fn print_result(result: impl Into<Value>, profile: Option<&Profile>) -> io::Result<()> {
    match (result.into(), profile) {
        (Value::String(text), Some(profile)) => {
            print(format_args!("{}\n\n{text}", profile.to_string().trim_end()))
        }
        (Value::String(text), None) => print(text),
        (Value::Object(mut object), Some(profile)) => {
            object.insert("profile".into(), serde_json::to_value(profile)?);
            print(Value::Object(object))
        }
        (other, _) => print(other),
    }
}

/// Writes a line of progress to stderr, if anyone still reads it.
pub fn note(text: impl Display) {
    crate::error::tell(text);
}

/// Writes a warning to stderr.
pub fn warn(text: impl Display) {
    crate::error::warn(text);
}
