//! Placing large blocks of memory side by side.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use range_alloc::RangeAllocator;

/// The sizes that are placed here. Smaller ones waste little, and larger ones a small share.
const PLACED: Range<usize> = 1 << 20..512 << 20;
/// Segments grow quickly, so that a small program takes little address space and a large one has
/// few ends of segments.
const SEGMENT: Range<usize> = 16 << 20..2 << 30;
/// A cache line.
const ALIGN: usize = 64;

/// Wraps an allocator, and puts each block of a megabyte or more in the smallest gap that fits it.
///
/// General allocators keep sizes apart, so tensors of a few large sizes leave gaps that no other
/// can use: a quarter of a training step's memory, with mimalloc. The segments that this takes
/// from the inner allocator are never given back, so a step causes no page faults.
pub struct BestFit<A> {
    inner: A,
    /// The free addresses of each. These lists are small blocks, so they take no lock to grow.
    segments: Mutex<Vec<RangeAllocator<usize>>>,
}

fn is_placed(layout: Layout) -> bool {
    PLACED.contains(&layout.size()) && layout.align() <= ALIGN
}

impl<A: GlobalAlloc> BestFit<A> {
    /// Leaves small blocks to `inner`, and takes its segments from there.
    pub const fn new(inner: A) -> Self {
        let segments = Mutex::new(Vec::new());
        Self { inner, segments }
    }

    fn segments(&self) -> MutexGuard<'_, Vec<RangeAllocator<usize>>> {
        self.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if no segment has room, and there is no memory for another.
    fn place(&self, size: usize) -> Option<*mut u8> {
        let (size, mut segments) = (size.next_multiple_of(ALIGN), self.segments());
        // The oldest first, so that the end of the newest stays untouched.
        let found = (segments.iter_mut()).find_map(|it| it.allocate_range(size).ok());
        let block = found.or_else(|| {
            let so_far: usize = segments.iter().map(|it| it.initial_range().len()).sum();
            let len = (3 * so_far).max(size).clamp(SEGMENT.start, SEGMENT.end);
            // SAFETY: the layout is not empty.
            let first = unsafe { self.inner.alloc(Layout::from_size_align(len, ALIGN).ok()?) };
            let start = (!first.is_null()).then(|| first.expose_provenance())?;
            segments.push(RangeAllocator::new(start..start + len));
            segments.last_mut()?.allocate_range(size).ok()
        })?;
        Some(std::ptr::with_exposed_provenance_mut(block.start))
    }

    fn holds(&self, block: *mut u8) -> bool {
        (self.segments().iter()).any(|it| it.initial_range().contains(&block.addr()))
    }

    /// Whether the block lay in a segment, where it is now free.
    fn release(&self, block: *mut u8, size: usize) -> bool {
        let (start, mut segments) = (block.addr(), self.segments());
        let own = (segments.iter_mut()).find(|it| it.initial_range().contains(&start));
        (own.map(|it| it.free_range(start..start + size.next_multiple_of(ALIGN)))).is_some()
    }
}

// SAFETY: a placed block is an aligned part of a segment that no other block overlaps, and segments
// are never freed. All other blocks are the inner allocator's.
unsafe impl<A: GlobalAlloc> GlobalAlloc for BestFit<A> {
    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let placed = is_placed(layout).then(|| self.place(layout.size()));
        // SAFETY: the caller's layout is passed on unchanged.
        (placed.flatten()).unwrap_or_else(|| unsafe { self.inner.alloc(layout) })
    }

    /// The inner allocator knows which of its pages are zeros already.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::alloc_zeroed`].
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        unsafe { self.inner.alloc_zeroed(layout) }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !(is_placed(layout) && self.release(block, layout.size())) {
            // SAFETY: a block outside the segments came from the inner allocator.
            unsafe { self.inner.dealloc(block, layout) }
        }
    }

    /// A block that grows is no tensor, and goes to the inner allocator.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: a block outside the segments came from the inner allocator. Otherwise the caller
        // vouches for the new layout, and both blocks hold the bytes that are copied.
        unsafe {
            if !(is_placed(layout) && self.holds(block)) {
                return self.inner.realloc(block, layout, size);
            }
            let moved = self
                .inner
                .alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::System;

    use proptest::prelude::*;

    use super::*;

    const MIB: usize = 1 << 20;

    fn layout(size: usize) -> Layout {
        Layout::from_size_align(size, 4).unwrap()
    }

    #[test]
    fn a_block_takes_the_smallest_gap_and_neighbouring_gaps_join() {
        static HEAP: BestFit<System> = BestFit::new(System);
        // SAFETY: each block is freed once, with its own layout.
        unsafe {
            let sizes = [3, 1, 2, 1].map(|count| layout(count * MIB));
            let blocks = sizes.map(|size| HEAP.alloc(size));
            [0, 2]
                .into_iter()
                .for_each(|at| HEAP.dealloc(blocks[at], sizes[at]));
            assert_eq!(HEAP.alloc(sizes[2]), blocks[2]);
            HEAP.dealloc(blocks[1], sizes[1]);
            assert_eq!(HEAP.alloc(layout(4 * MIB)), blocks[0]);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(24))]

        #[test]
        fn blocks_of_every_kind_keep_their_bytes_and_leave_the_segments_empty(
            steps in prop::collection::vec((0..6usize, 0..3u8, 0..26u32, 1..1000usize), 40),
        ) {
            static HEAP: BestFit<System> = BestFit::new(System);
            let mut slots: [Option<(*mut u8, usize)>; 6] = [None; 6];
            // SAFETY: each slot holds a live block and its size, and only its ends are touched.
            unsafe {
                for (slot, action, power, extra) in steps {
                    let (size, mark) = ((1 << power) + extra, slot as u8 + 1);
                    if let Some((block, old)) = slots[slot] {
                        prop_assert_eq!([*block, *block.add(old - 1)], [mark; 2]);
                    }
                    let block = match (slots[slot].take(), action) {
                        (None, 0) => HEAP.alloc_zeroed(layout(size)),
                        (None, _) => HEAP.alloc(layout(size)),
                        (Some((block, old)), 0) => {
                            HEAP.dealloc(block, layout(old));
                            continue;
                        }
                        (Some((block, old)), _) => {
                            let moved = HEAP.realloc(block, layout(old), size);
                            prop_assert_eq!(*moved, mark);
                            moved
                        }
                    };
                    (*block, *block.add(size - 1)) = (mark, mark);
                    slots[slot] = Some((block, size));
                }
                slots.into_iter().flatten().for_each(|(block, size)| HEAP.dealloc(block, layout(size)));
            }
            prop_assert!(HEAP.segments().iter().all(RangeAllocator::is_empty));
        }
    }
}
