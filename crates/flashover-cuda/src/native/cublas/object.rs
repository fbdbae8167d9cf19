//! cuBLASLt's objects, and its errors.

use crate::native::api::cublaslt::{self as sys, cublasStatus_t as Status};
use crate::native::api::text;
use crate::{Error, Result};

pub fn check(call: &str, status: Status) -> Result<()> {
    match status {
        Status::CUBLAS_STATUS_SUCCESS => Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory),
        _ => {
            // SAFETY: it returns a static string.
            let reason = unsafe { text(sys::cublasLtGetStatusString(status)) };
            Err(Error::Failed(format!(
                "{call} failed: {reason} ({status:?})"
            )))
        }
    }
}

/// Calls one of cuBLASLt's functions, and [`check`]s its result.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::native::cublas::object::check(stringify!($name), sys::$name($($argument),*))
    };
}

/// Makes an [`Object`] with a function that takes the place for it first.
macro_rules! create {
    ($name:ident($($argument:expr),*), $destroy:ident) => {{
        let mut raw = std::ptr::null_mut();
        // SAFETY: the pointer is to a live handle, and the other arguments are plain values.
        let made = unsafe { call!($name(&mut raw, $($argument),*)) };
        made.map(|()| Object { raw, destroy: sys::$destroy })
    }};
}

/// Sets an attribute of an [`Object`], with the function for its kind.
macro_rules! set {
    ($name:ident($object:expr, $attribute:expr, $value:expr)) => {{
        let value = $value;
        // SAFETY: the object is live, and cuBLASLt copies the value after it has checked its size.
        unsafe {
            call!($name(
                $object.raw,
                $attribute,
                std::ptr::from_ref(&value).cast(),
                size_of_val(&value)
            ))
        }
    }};
}

pub(super) use {call, create, set};

/// Something that cuBLASLt has allocated.
pub struct Object<T> {
    pub raw: *mut T,
    pub destroy: unsafe fn(*mut T) -> Status,
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: `destroy` is for this kind of object, which is not used again.
        unsafe { (self.destroy)(self.raw) };
    }
}
