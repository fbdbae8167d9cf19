//! The crate's one error type.

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device could not be opened, or weights could not be read, loaded, saved or optimized.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    bad_input: bool,
}

impl Error {
    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            bad_input: true,
        }
    }

    pub(crate) fn failure(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            bad_input: false,
        }
    }

    /// Whether a file or a setting is at fault, so that trying again would not help.
    pub fn is_bad_input(&self) -> bool {
        self.bad_input
    }
}
