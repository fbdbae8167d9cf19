//! NCCL's functions and types. cudarc's are each for one version, and we take any since 2.18.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::driver::CUstream;

/// An `ncclResult_t`. Later versions add values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_USAGE: Self = Self(5);
    pub const IN_PROGRESS: Self = Self(7);
}

pub type Comm = *mut c_void;

#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

pub const FLOAT32: c_int = 7;
pub const SUM: c_int = 0;

/// The `ncclConfig_t` of 2.18. Later versions read its size and version, and fill in the rest.
#[repr(C)]
pub struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cluster_size: c_int,
    min_blocks: c_int,
    max_blocks: c_int,
    network: *const c_char,
    split_share: c_int,
}

impl Config {
    /// Calls return [`Status::IN_PROGRESS`] rather than wait for a rank. All else is left unset.
    pub const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21_800,
        blocking: 0,
        cluster_size: c_int::MIN,
        min_blocks: c_int::MIN,
        max_blocks: c_int::MIN,
        network: std::ptr::null(),
        split_share: c_int::MIN,
    };
}

functions! {
    fn ncclGetVersion(version: *mut c_int) -> Status;
    fn ncclGetErrorString(status: Status) -> *const c_char;
    fn ncclGetLastError(comm: Comm) -> *const c_char;
    fn ncclGetUniqueId(id: *mut UniqueId) -> Status;
    fn ncclCommInitRankConfig(
        comm: *mut Comm, ranks: c_int, id: UniqueId, rank: c_int, config: *mut Config,
    ) -> Status;
    fn ncclCommGetAsyncError(comm: Comm, status: *mut Status) -> Status;
    fn ncclCommFinalize(comm: Comm) -> Status;
    fn ncclCommDestroy(comm: Comm) -> Status;
    fn ncclCommAbort(comm: Comm) -> Status;
    fn ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, data_type: c_int, operation: c_int,
        comm: Comm, stream: CUstream,
    ) -> Status;
}
