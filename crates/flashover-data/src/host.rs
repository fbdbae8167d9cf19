//! This process's share of its host, where other ranks run there too.

use std::sync::OnceLock;
use std::thread;

static SHARE: OnceLock<Share> = OnceLock::new();

struct Share {
    cores: usize,
    processes: usize,
}

/// Has later loaders count on so many `cores`, and on the memory of one among so many `processes`.
#[doc(hidden)]
pub fn share_host(cores: usize, processes: usize) {
    SHARE.get_or_init(|| Share { cores, processes });
}

pub(crate) fn cores() -> usize {
    let all = || thread::available_parallelism().map_or(1, usize::from);
    SHARE.get().map_or_else(all, |share| share.cores)
}

pub(crate) fn processes() -> u64 {
    SHARE.get().map_or(1, |share| share.processes as u64)
}
