//! A tensor's bytes that are fetched from a card when they are first read.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::{Arc, OnceLock};

use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};
use flashover_cuda::Array;

use super::OrFault;

struct Lazy {
    array: Arc<Array>,
    fetched: OnceLock<Vec<f32>>,
}

pub(super) fn bytes(array: Arc<Array>) -> Bytes {
    let lazy = Lazy {
        array,
        fetched: OnceLock::new(),
    };
    let len = lazy.capacity();
    // SAFETY: all of the memory that `Lazy` shows is initialised, and it has this length.
    unsafe { Bytes::from_controller(Box::new(lazy), len) }
}

impl Lazy {
    fn values(&self) -> &[f32] {
        self.fetched.get_or_init(|| self.array.read().or_fault())
    }
}

impl AllocationController for Lazy {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Device
    }

    fn capacity(&self) -> usize {
        self.array.count() * size_of::<f32>()
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: these are the bytes of the values, for as long as those are borrowed.
        Ok(unsafe { slice::from_raw_parts(self.values().as_ptr().cast(), self.capacity()) })
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        let len = size_of_val(self.values());
        let values = self.fetched.get_mut().expect("they were just fetched");
        // SAFETY: likewise. The caller writes only initialised bytes, and any four are an `f32`.
        Ok(unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), len) })
    }
}
