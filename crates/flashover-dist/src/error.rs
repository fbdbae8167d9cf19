//! What can go wrong, and whose fault it is.

use std::fmt::Display;
use std::time::Duration;

/// The result of a collective, or of joining a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a rank could not join the others, or lost them.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    BadInput,
    Failure,
    PeerFailure,
}

impl Error {
    /// An option or an environment variable is wrong.
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(Kind::BadInput, message)
    }

    /// Something failed on this rank.
    pub fn failure(message: impl Into<String>) -> Self {
        Self::new(Kind::Failure, message)
    }

    /// Another rank left, aborted or did not answer in time.
    pub fn peer_failure(message: impl Into<String>) -> Self {
        Self::new(Kind::PeerFailure, message)
    }

    /// Whether an option or an environment variable is wrong.
    pub fn is_bad_input(&self) -> bool {
        self.kind == Kind::BadInput
    }

    /// Whether the cause lies with another rank, whose own error says more.
    pub fn is_peer_failure(&self) -> bool {
        self.kind == Kind::PeerFailure
    }

    pub(crate) fn left(rank: usize) -> Self {
        Self::peer_failure(format!("rank {rank} has failed or left the job"))
    }

    pub(crate) fn silent(rank: usize, timeout: Duration) -> Self {
        Self::peer_failure(format!(
            "rank {rank} did not answer within {timeout:?}\n  help: if it is only slow, raise --dist-timeout"
        ))
    }

    pub(crate) fn unreachable(rank: usize, cause: impl Display) -> Self {
        Self::peer_failure(format!(
            "cannot connect to rank {rank}: {cause}\n  help: set GLOO_SOCKET_IFNAME to an interface that reaches the other hosts"
        ))
    }

    pub(crate) fn lost_address(rank: usize) -> Self {
        Self::failure(format!("the rendezvous lost rank {rank}'s address"))
    }

    fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }
}
