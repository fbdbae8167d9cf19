//! All that the executor asks of a card. Tests put the host in its place.
//!
//! A card has one stream of work. Calls only queue on it, in the order in which they are made,
//! unless they say otherwise. Any thread may make them.

use std::time::Duration;

use crate::Result;
use crate::node::Node;

/// A place in a card's memory.
pub type Address = u64;

/// Allocations start at a multiple of this, and so does each operand of a [`Node`].
pub const ALIGNMENT: usize = 256;

/// One piece of work for the stream.
#[derive(Clone, Debug, PartialEq)]
pub enum Launch {
    /// One of our own [`kernels`](crate::kernels).
    Kernel {
        /// Its exported name.
        name: String,
        /// Its first parameter: a struct whose fields all have 8 bytes.
        words: Vec<u64>,
        /// Its second parameter: how many items it works on. There is at least one.
        items: u32,
        /// The threads for each item: 1, or a warp's 32.
        lanes: u32,
    },
    /// A node that [`Backend::prepare`] has found an engine for.
    Node {
        /// What to compute.
        node: Node,
        /// In the order of [`Node::operands`].
        operands: Vec<Address>,
        /// As many bytes of scratch memory as its [`Engine`] needs.
        workspace: Address,
    },
}

/// The way that a library has found to compute a [`Node`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Engine {
    /// The bytes of scratch memory that it needs.
    pub workspace: usize,
    /// How long it took when it was chosen.
    pub seconds: f64,
}

/// What a card says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The maker's name for it.
    pub model: String,
    /// It tells the card from all others, on any host.
    pub uuid: [u8; 16],
    /// In bytes.
    pub memory: u64,
    /// Its compute capability, such as 90 for an H100.
    pub capability: u32,
    /// The most bytes a second that its memory moves.
    pub bandwidth: u64,
    /// The driver's and each library's name and version, such as `cuDNN` and `9.19.0`.
    pub versions: Vec<(&'static str, String)>,
}

/// One card.
pub trait Backend: Send + Sync {
    /// What it is.
    fn properties(&self) -> &Properties;

    /// Memory that holds anything, or [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    fn allocate(&self, bytes: usize) -> Result<Address>;

    /// Waits for all work, and gives an allocation back to the driver.
    fn free(&self, address: Address);

    /// Copies `bytes` to a staging buffer at once, and from there to the card in the stream's order.
    fn upload(&self, bytes: &[u8], to: Address) -> Result<()>;

    /// Like [`upload`](Self::upload) on a second stream. It follows the work that was queued
    /// before this call began, and runs beside what is queued later.
    fn upload_async(&self, bytes: &[u8], to: Address) -> Result<Box<dyn Pending>>;

    /// Waits for the stream, and fills `into`.
    fn download(&self, from: Address, into: &mut [u8]) -> Result<()>;

    /// Waits for the stream.
    fn synchronize(&self) -> Result<()>;

    /// The fastest engine for `node`, or `None` if the libraries offer none. The first call for a
    /// node may time candidates, on memory of its own.
    fn prepare(&self, node: &Node) -> Result<Option<Engine>>;

    /// Queues `launches`.
    fn run(&self, launches: &[Launch]) -> Result<()>;

    /// Records `launches`, which have [`run`](Self::run) before, as a CUDA graph. Nothing runs.
    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Recording>>;

    /// Loads NCCL, or says that it is missing.
    fn check_groups(&self) -> Result<()>;

    /// A name for a new group of cards. One rank makes it, and hands it to the others.
    fn new_group(&self) -> Result<Vec<u8>>;

    /// Joins `group`, and waits for the other ranks to do so.
    ///
    /// If that or a sum takes longer than `timeout`, or a rank dies, the group's work is ended
    /// and every later call to this card fails, since its memory may hold half a sum.
    fn join(
        &self,
        group: &[u8],
        rank: usize,
        world_size: usize,
        timeout: Duration,
    ) -> Result<Box<dyn Group>>;
}

/// Work on another stream.
pub trait Pending: Send + Sync {
    /// Has the card's own stream wait for it. The host does not wait.
    fn join(&self) -> Result<()>;
}

/// Launches that are queued with one call.
pub trait Recording: Send + Sync {
    /// Queues them.
    fn replay(&self) -> Result<()>;
}

/// One rank's end of a channel between cards. Every rank makes the same calls in the same order.
pub trait Group: Send + Sync {
    /// Replaces `len` values of `f32` with their sums over the ranks. It follows the work that is
    /// queued, and runs beside what is queued later.
    fn sum(&self, values: Address, len: usize) -> Result<Box<dyn Pending>>;

    /// Ends this rank's sums, because it or another has failed. Any thread may call this.
    fn abort(&self);
}
