//! The crate's one error type.

use std::path::Path;
use std::{fmt, io};

/// Any error, as a user's [`Dataset`](crate::Dataset) may return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why data could not be loaded.
///
/// It displays as the cause, followed by a `help:` line where there is a way out.
#[derive(Debug)]
pub struct Error {
    cause: BoxError,
    help: Option<String>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    BadInput,
    /// Bad input that a loader may skip.
    BadImage,
    Failure,
}

impl Error {
    /// A fault in what the user supplied, such as a missing folder or a broken image.
    pub fn bad_input(cause: impl Into<BoxError>) -> Self {
        Self::new(Kind::BadInput, cause.into())
    }

    /// Any other fault, such as a lost connection or a full disk.
    pub fn failure(cause: impl Into<BoxError>) -> Self {
        Self::new(Kind::Failure, cause.into())
    }

    /// Adds the way out.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Whether the user's input is at fault, so that trying again would not help.
    pub fn is_bad_input(&self) -> bool {
        self.kind != Kind::Failure
    }

    fn new(kind: Kind, cause: BoxError) -> Self {
        Self {
            cause,
            help: None,
            kind,
        }
    }

    pub(crate) fn bad_image(cause: impl fmt::Display) -> Self {
        Self::new(Kind::BadImage, cause.to_string().into())
    }

    pub(crate) fn is_bad_image(&self) -> bool {
        self.kind == Kind::BadImage
    }

    /// The user's input is at fault when the path is wrong or the content is, not when the disk is.
    pub(crate) fn reading(path: &Path, cause: io::Error) -> Self {
        use io::ErrorKind::*;
        let kind = match cause.kind() {
            NotFound | PermissionDenied | NotADirectory | IsADirectory | InvalidFilename
            | InvalidData | InvalidInput | UnexpectedEof => Kind::BadInput,
            _ => Kind::Failure,
        };
        Self::new(kind, cause.into()).in_file(path)
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        let cause = format!("cannot read {}: {}", crate::path_text(path), self.cause).into();
        Self { cause, ..self }
    }

    /// Lets a loader skip the file, if the user's input is at fault.
    pub(crate) fn skippable(mut self) -> Self {
        if self.is_bad_input() {
            self.kind = Kind::BadImage;
        }
        self
    }

    pub(crate) fn or_help(mut self, help: &str) -> Self {
        self.help.get_or_insert_with(|| help.into());
        self
    }

    /// The cause and the way out, on one line.
    pub(crate) fn one_line(&self) -> String {
        flashover_profile::printable(&match &self.help {
            Some(help) => format!("{}; {help}", self.cause),
            None => self.cause.to_string(),
        })
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        error.downcast().map_or_else(Self::failure, |ours| *ours)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        self.help
            .iter()
            .try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}
