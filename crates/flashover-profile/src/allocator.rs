//! Counting the memory that tensors take.
#![allow(unsafe_code, reason = "an allocator's interface is unsafe")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Smaller blocks are nearly all of the calls and nearly none of the bytes. Leaving them out makes
/// counting cheap enough to be always on, so that memory from before a recording is known too.
const SMALLEST: usize = 1024;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

static ON_EXHAUSTION: OnceLock<fn()> = OnceLock::new();

/// Has a [`CountingAllocator`] call `handler` when it cannot allocate, which otherwise aborts the
/// process. The handler must not allocate, and a panic in it aborts.
pub fn on_exhaustion(handler: fn()) {
    ON_EXHAUSTION.get_or_init(|| handler);
}

thread_local! {
    // Constant and without a destructor, so that using it never allocates.
    static TRAFFIC: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
}

/// The bytes that the whole process holds. It is 0 without a [`CountingAllocator`].
pub fn in_use() -> u64 {
    IN_USE.load(Ordering::Relaxed) as u64
}

/// The bytes that this thread has ever allocated, and freed.
pub(crate) fn traffic() -> [u64; 2] {
    TRAFFIC.get()
}

/// Wraps an allocator, so that profiles show memory. Blocks under 1 KiB are not counted.
///
/// ```
/// use flashover_profile::CountingAllocator;
/// use std::alloc::System;
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator<System> = CountingAllocator::new(System);
/// ```
#[derive(Debug)]
pub struct CountingAllocator<A>(A);

impl<A> CountingAllocator<A> {
    /// Leaves all the allocating to `inner`.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

/// An allocator must not unwind, and `extern "C"` turns a panic into an abort.
#[cold]
extern "C" fn report_exhaustion() {
    ON_EXHAUSTION.get().inspect(|handler| handler());
}

#[inline]
fn count_allocated(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        report_exhaustion();
    } else if size >= SMALLEST {
        IN_USE.fetch_add(size, Ordering::Relaxed);
        let [allocated, freed] = TRAFFIC.get();
        TRAFFIC.set([allocated + size as u64, freed]);
    }
    block
}

#[inline]
fn count_freed(size: usize) {
    if size >= SMALLEST {
        IN_USE.fetch_sub(size, Ordering::Relaxed);
        let [allocated, freed] = TRAFFIC.get();
        TRAFFIC.set([allocated, freed + size as u64]);
    }
}

// SAFETY: every call goes to the inner allocator unchanged, and counting neither allocates nor
// unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        count_allocated(unsafe { self.0.alloc(layout) }, layout.size())
    }

    /// # Safety
    /// As for [`GlobalAlloc::alloc_zeroed`].
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        count_allocated(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count_freed(layout.size());
        // SAFETY: the block came from the inner allocator, and the arguments are the caller's.
        unsafe { self.0.dealloc(block, layout) }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from the inner allocator, and the arguments are the caller's.
        let moved = unsafe { self.0.realloc(block, layout, size) };
        if !moved.is_null() {
            count_freed(layout.size());
        }
        count_allocated(moved, size)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, panic, ptr};

    use super::*;

    #[test]
    fn a_panic_in_the_handler_aborts_and_does_not_unwind() {
        const IS_CHILD: &str = "FLASHOVER_TEST_EXHAUSTION";
        if env::var_os(IS_CHILD).is_some() {
            on_exhaustion(|| panic!("the handler ran"));
            // Catching it lets this process succeed, which fails its parent.
            assert!(panic::catch_unwind(|| count_allocated(ptr::null_mut(), 1)).is_err());
            return;
        }
        let child = Command::new(env::current_exe().unwrap())
            .args(["a_panic_in_the_handler", "--nocapture"])
            .env(IS_CHILD, "1")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&child.stderr).contains("the handler ran"));
        assert!(!child.status.success());
    }
}
