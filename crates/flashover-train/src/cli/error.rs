//! The error behind exit status 2.

use std::fmt;

/// Wrong arguments or bad input: running the same command again would not help.
///
/// It displays as the cause, followed by a `help:` line where there is a way out.
#[derive(Clone, Debug)]
pub struct UsageError {
    cause: String,
    help: Option<String>,
}

impl UsageError {
    /// An error that names what is wrong.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self {
            cause: cause.to_string(),
            help: None,
        }
    }

    /// Adds the way out.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        let mut help = self.help.iter();
        help.try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for UsageError {}
