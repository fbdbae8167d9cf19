//! cuDNN's state on one card, and its errors.

use std::fmt::Display;
use std::ptr::null_mut;

use crate::native::api::cudnn::{self as sys, cudnnHandle_t, cudnnStatus_t};
use crate::native::api::text;
use crate::{Error, Result};

/// The error, if any, that `call` has just returned on this thread.
pub(super) fn check(status: cudnnStatus_t, call: impl Display) -> Result<()> {
    match status {
        cudnnStatus_t::CUDNN_STATUS_SUCCESS => return Ok(()),
        cudnnStatus_t::CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => {
            return Err(Error::OutOfMemory);
        }
        _ => {}
    }
    let mut reason = [0; 1024];
    // SAFETY: the last byte of `reason` stays 0, and a status's name is a static string.
    let (name, reason) = unsafe {
        sys::cudnnGetLastErrorString(reason.as_mut_ptr(), reason.len() - 1);
        (
            text(sys::cudnnGetErrorString(status)),
            text(reason.as_ptr()),
        )
    };
    Err(Error::Failed(match reason.is_empty() {
        true => format!("{call} failed with {name}"),
        false => format!("{call} failed with {name}: {reason}"),
    }))
}

/// It belongs to the context that was current when it was made.
#[repr(transparent)]
pub(super) struct Handle(cudnnHandle_t);

impl Handle {
    pub fn new() -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a live handle.
        check(unsafe { sys::cudnnCreate(&mut raw) }, "cudnnCreate")?;
        Ok(Self(raw))
    }

    pub fn raw(&self) -> cudnnHandle_t {
        self.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: every graph and plan that names it has been dropped.
        unsafe { sys::cudnnDestroy(self.0) };
    }
}
