//! Safe calls into `bridge.cc`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::IpAddr;
use std::time::Duration;
use std::{ptr, slice};

use crate::number::{Number, add_to};
use crate::{Error, Result};

#[repr(C)]
struct Outcome {
    code: i32,
    peer: i32,
    text: [u8; 512],
}

type Handle = *mut c_void;
type Sum = unsafe extern "C" fn(*mut c_void, *const c_void, *const c_void, usize);

// SAFETY: these match the definitions in `bridge.cc`, from which no exception escapes. Each needs a
// live handle, strings that end in a zero, and buffers of the lengths that it is given.
unsafe extern "C" {
    fn flashover_gloo_listen(
        address: *const c_char,
        rank: c_int,
        size: c_int,
        timeout_ms: i64,
        ranks: &mut Handle,
        outcome: &mut Outcome,
    );
    fn flashover_gloo_address(
        ranks: Handle,
        peer: c_int,
        address: *mut u8,
        length: &mut usize,
        outcome: &mut Outcome,
    );
    fn flashover_gloo_connect(
        ranks: Handle,
        peer: c_int,
        address: *const u8,
        length: usize,
        outcome: &mut Outcome,
    );
    fn flashover_gloo_all_reduce(
        ranks: Handle,
        tag: u32,
        values: *mut c_void,
        count: usize,
        width: usize,
        sum: Sum,
        outcome: &mut Outcome,
    );
    fn flashover_gloo_broadcast(
        ranks: Handle,
        tag: u32,
        bytes: *mut u8,
        length: usize,
        root: c_int,
        outcome: &mut Outcome,
    );
    fn flashover_gloo_all_gather(
        ranks: Handle,
        tag: u32,
        all: *mut u8,
        length: usize,
        outcome: &mut Outcome,
    );
    fn flashover_gloo_close(ranks: Handle);
    fn flashover_gloo_free(ranks: Handle);
}

/// Makes a call that may wait for `timeout`.
fn call(timeout: Duration, function: impl FnOnce(&mut Outcome)) -> Result<()> {
    let mut outcome = Outcome {
        code: 0,
        peer: 0,
        text: [0; _],
    };
    function(&mut outcome);
    let text = CStr::from_bytes_until_nul(&outcome.text).unwrap_or_default();
    let (text, peer) = (text.to_string_lossy(), outcome.peer as usize);
    match outcome.code {
        0 => Ok(()),
        2 => Err(Error::left(peer)),
        3 => Err(Error::silent(peer, timeout)),
        _ => Err(Error::failure(format!("Gloo failed: {text}"))),
    }
}

/// A rank with a socket for each of the others, not yet connected.
pub(super) struct Listening(Mesh);

/// A rank that is connected to each of the others. Calls at the same time need different tags.
pub(super) struct Mesh {
    handle: Handle,
    pub(super) rank: usize,
    pub(super) world_size: usize,
    timeout: Duration,
}

// SAFETY: the handle is tied to no thread, and only `drop` frees it.
unsafe impl Send for Mesh {}
// SAFETY: Gloo and the bridge lock whatever calls at the same time share.
unsafe impl Sync for Mesh {}

impl Listening {
    pub(super) fn new(
        address: IpAddr,
        rank: usize,
        world_size: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let address = format!("{address}\0");
        let mut handle = ptr::null_mut();
        // SAFETY: `address` ends in a zero, and Gloo checks the numbers.
        call(timeout, |outcome| unsafe {
            flashover_gloo_listen(
                address.as_ptr().cast(),
                rank as c_int,
                world_size as c_int,
                timeout.as_millis().max(1) as i64,
                &mut handle,
                outcome,
            );
        })?;
        Ok(Self(Mesh {
            handle,
            rank,
            world_size,
            timeout,
        }))
    }

    fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.0.world_size).filter(|&peer| peer != self.0.rank)
    }

    /// Where each other rank is to connect, in their order.
    pub(super) fn addresses(&self) -> Result<Vec<Vec<u8>>> {
        let address = |peer| {
            let mut bytes = [0; 512];
            let (at, mut length) = (bytes.as_mut_ptr(), bytes.len());
            // SAFETY: `peer` has a pair, and `length` is the room at `at`.
            self.0.call(|ranks, outcome| unsafe {
                flashover_gloo_address(ranks, peer as c_int, at, &mut length, outcome);
            })?;
            Ok(bytes[..length].to_vec())
        };
        self.peers().map(address).collect()
    }

    /// Connects to each other rank, at the address that it made for this one.
    pub(super) fn connect(self, address_of: impl Fn(usize) -> Result<Vec<u8>>) -> Result<Mesh> {
        for peer in self.peers() {
            let address = address_of(peer)?;
            let (at, length) = (address.as_ptr(), address.len());
            // SAFETY: `peer` has a pair, and Gloo checks the address's length.
            let connected = self.0.call(|ranks, outcome| unsafe {
                flashover_gloo_connect(ranks, peer as c_int, at, length, outcome);
            });
            connected.map_err(|cause| Error::unreachable(peer, cause))?;
        }
        Ok(self.0)
    }
}

impl Mesh {
    fn call(&self, function: impl FnOnce(Handle, &mut Outcome)) -> Result<()> {
        call(self.timeout, |outcome| function(self.handle, outcome))
    }

    pub(super) fn all_reduce<T: Number>(&self, tag: u32, values: &mut [T]) -> Result<()> {
        let (at, count) = (values.as_mut_ptr().cast(), values.len());
        // SAFETY: Gloo lets go of the values before it returns, even after a failure.
        self.call(|ranks, outcome| unsafe {
            flashover_gloo_all_reduce(ranks, tag, at, count, size_of::<T>(), sum::<T>, outcome);
        })
    }

    pub(super) fn broadcast(&self, tag: u32, bytes: &mut [u8], root: usize) -> Result<()> {
        let (at, length) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: as in `all_reduce`. Gloo checks the root.
        self.call(|ranks, outcome| unsafe {
            flashover_gloo_broadcast(ranks, tag, at, length, root as c_int, outcome);
        })
    }

    /// Fills `all` with each rank's `mine`.
    pub(super) fn all_gather(&self, tag: u32, mine: &[u8], all: &mut [u8]) -> Result<()> {
        all[self.rank * mine.len()..][..mine.len()].copy_from_slice(mine);
        let (at, length) = (all.as_mut_ptr(), all.len());
        // SAFETY: as in `all_reduce`.
        self.call(|ranks, outcome| unsafe {
            flashover_gloo_all_gather(ranks, tag, at, length, outcome);
        })
    }

    /// Has the connections closed, after what was sent on them.
    pub(super) fn close(&self) {
        // SAFETY: the handle lives until `drop`.
        unsafe { flashover_gloo_close(self.handle) }
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        // SAFETY: no call is under way, and none follows.
        unsafe { flashover_gloo_free(self.handle) }
    }
}

/// # Safety
/// Each points to `count` numbers, and only `first` may overlap `sums`.
unsafe extern "C" fn sum<T: Number>(
    sums: *mut c_void,
    first: *const c_void,
    second: *const c_void,
    count: usize,
) {
    let (sums, first) = (sums.cast::<T>(), first.cast::<T>());
    // SAFETY: the caller's promise.
    unsafe {
        if !ptr::eq(sums, first) {
            ptr::copy(first, sums, count);
        }
        let second = slice::from_raw_parts(second.cast(), count);
        add_to(slice::from_raw_parts_mut(sums, count), second);
    }
}
