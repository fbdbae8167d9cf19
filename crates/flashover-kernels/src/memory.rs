//! Outputs that are never zeroed first, and scratch space that is reused.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut, Range};

use crate::simd::LINE;

/// An output that several tasks write at once, each its own part.
#[derive(Clone, Copy)]
pub(crate) struct Shared<T = f32>(*mut T);

// SAFETY: this is only an address. Whoever writes through it shows that the parts are disjoint.
unsafe impl<T: Send> Send for Shared<T> {}
// SAFETY: as for `Send`. A reference to it gives only a copy of the address.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub(crate) fn new(values: &mut [T]) -> Self {
        Self(values.as_mut_ptr())
    }

    /// For values that nothing may write.
    pub(crate) fn reading(values: &[T]) -> Self {
        Self(values.as_ptr().cast_mut())
    }

    pub(crate) fn at(self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }

    pub(crate) fn cast<U>(self) -> Shared<U> {
        Shared(self.0.cast())
    }

    pub(crate) fn skip(self, offset: usize) -> Self {
        Self(self.at(offset))
    }

    /// # Safety
    /// `part` is allocated, and nothing else touches it while the slice lives.
    pub(crate) unsafe fn uninit<'a>(self, part: Range<usize>) -> &'a mut [MaybeUninit<T>] {
        // SAFETY: the caller lends `part`, and `MaybeUninit` may hold anything.
        unsafe { std::slice::from_raw_parts_mut(self.at(part.start).cast(), part.len()) }
    }

    /// # Safety
    /// As for [`Shared::uninit`], and `part` has been written.
    pub(crate) unsafe fn slice<'a>(self, part: Range<usize>) -> &'a mut [T] {
        // SAFETY: the caller lends `part`, which is initialised.
        unsafe { std::slice::from_raw_parts_mut(self.at(part.start), part.len()) }
    }
}

/// The product of `lengths`. It panics where a plain product would wrap around, and so let a short
/// buffer pass for a long one.
pub(crate) fn volume<const N: usize>(lengths: [usize; N]) -> usize {
    let product = lengths.into_iter().try_fold(1, usize::checked_mul);
    product.unwrap_or_else(|| panic!("{lengths:?} is too large a shape"))
}

/// Allocates `len` values and has `fill` write them.
///
/// # Safety
/// `fill` writes every value.
pub(crate) unsafe fn filled_by<T>(len: usize, fill: impl FnOnce(Shared<T>)) -> Vec<T> {
    let mut values = Vec::with_capacity(len);
    fill(Shared(values.as_mut_ptr()));
    // SAFETY: the capacity is at least `len`, and `fill` has written that many values.
    unsafe { values.set_len(len) };
    values
}

/// Whether each [`Scratch`] is an allocation of exactly its length, in which a sanitizer can see an
/// overrun. Reused and padded space would hide it.
const IS_EXACT: bool = cfg!(test) && option_env!("FLASHOVER_EXACT_SCRATCH").is_some();

thread_local! {
    static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// Floats that start on a cache line and hold whatever their last user left.
#[derive(Default)]
pub(crate) struct Scratch {
    is_borrowed: bool,
    storage: Vec<f32>,
    start: usize,
    len: usize,
}

impl Scratch {
    /// From this thread's spare space, to which it returns.
    pub(crate) fn new(len: usize) -> Self {
        let spare = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        Self::within(spare, len, true)
    }

    /// For values that outlive the call.
    pub(crate) fn lasting(len: usize) -> Self {
        Self::within(Vec::new(), len, false)
    }

    fn within(mut storage: Vec<f32>, len: usize, is_borrowed: bool) -> Self {
        if IS_EXACT {
            return Self {
                is_borrowed: false,
                storage: vec![0.0; len],
                start: 0,
                len,
            };
        }
        if storage.len() < len + LINE {
            storage = vec![0.0; len + LINE];
        }
        let misalignment = storage.as_ptr().addr() / size_of::<f32>() % LINE;
        Self {
            is_borrowed,
            storage,
            start: (LINE - misalignment) % LINE,
            len,
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.is_borrowed {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.storage)));
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}

/// A stride of at least `len` floats that is an odd number of cache lines, so that rows that far
/// apart spread over all the sets of a cache.
pub(crate) fn spread(len: usize) -> usize {
    (len.div_ceil(LINE) | 1) * LINE
}
