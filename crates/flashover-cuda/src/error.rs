//! What can go wrong on the way to a card, and on it.

/// The result of a call to a card.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a card cannot be used, or cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The machine has no driver, as is usual without such a card.
    #[error(
        "NVIDIA's driver is missing\n  help: install it from https://www.nvidia.com/drivers, and check it with `nvidia-smi`"
    )]
    NoDriver,
    /// A library is missing or too old, or the card is. The text names it and the way out.
    #[error("{0}")]
    Unusable(String),
    /// An allocation was refused. The card can go on.
    #[error("the card is out of device memory")]
    OutOfMemory,
    /// Any other call has failed.
    #[error("{0}")]
    Failed(String),
}
