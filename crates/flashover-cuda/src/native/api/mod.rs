//! The C functions that we call, bound to the very files that [`libraries`](super::libraries) chose.
//!
//! Import these modules, as in `use super::api::cudnn as sys`, and not cudarc's `sys` modules.
//! They have the same names and signatures. But cudarc's own functions panic on a missing symbol,
//! and load the first `libcudnn.so` on the system's path even if we have chosen another.
//!
//! A function must be listed here before it is called, and have one ABI in CUDA 12 and 13.

#![allow(non_camel_case_types, non_snake_case, clippy::too_many_arguments)]

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_char};

use libloading::Library;

/// Declares a library's functions, with `Functions::find` and `Functions::keep` to bind them.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        /// A library that has all of our functions. Dropping it unloads that.
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        static KEPT: std::sync::OnceLock<Functions> = std::sync::OnceLock::new();

        impl Functions {
            /// Looks them all up, so that none is found missing in the middle of a run.
            pub fn find(library: libloading::Library) -> Result<Self, String> {
                Ok(Self {
                    // SAFETY: the field has the type in the header, and `self` keeps the library.
                    $($name: unsafe { super::symbol(&library, stringify!($name)) }?,)*
                    _library: library,
                })
            }

            /// Has this module's functions call these, until the process ends.
            pub fn keep(self) {
                KEPT.get_or_init(|| self);
            }
        }

        $(
            // Some are only called through `Functions`, before the library is kept.
            #[allow(dead_code)]
            pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
                match KEPT.get() {
                    // SAFETY: the caller keeps the C function's contract.
                    Some(kept) => unsafe { (kept.$name)($($argument),*) },
                    None => super::Unloaded::RESULT,
                }
            }
        )*
    };
}

pub mod cublaslt;
pub mod cudnn;
pub mod driver;
pub mod nccl;
pub mod nvrtc;

/// What a function returns while its library is not loaded.
trait Unloaded {
    const RESULT: Self;
}

macro_rules! unloaded {
    ($($type:ty => $result:expr,)*) => {
        $(impl Unloaded for $type {
            const RESULT: Self = $result;
        })*
    };
}

unloaded! {
    () => (),
    usize => 0,
    *const c_char => c"the library is not loaded".as_ptr(),
    cublaslt::cublasStatus_t => Self::CUBLAS_STATUS_NOT_INITIALIZED,
    cudnn::cudnnStatus_t => Self::CUDNN_STATUS_NOT_INITIALIZED,
    driver::CUresult => Self::CUDA_ERROR_NOT_INITIALIZED,
    nccl::Status => Self::INVALID_USAGE,
    nvrtc::nvrtcResult => Self::NVRTC_ERROR_INTERNAL_ERROR,
}

/// Loads one of NVIDIA's libraries, by its path or its name. The error is the loader's text.
pub fn open(file: impl AsRef<OsStr>) -> Result<Library, String> {
    // SAFETY: what these libraries run when they are loaded or unloaded asks nothing of us.
    unsafe { Library::new(file.as_ref()) }.map_err(|error| match error.source() {
        Some(cause) => cause.to_string(),
        None => error.to_string(),
    })
}

/// # Safety
/// `F` is the type of the function `name`, and is not called once `library` is dropped.
pub unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type.
    let found = unsafe { library.get::<F>(name) };
    found
        .map(|it| *it)
        .map_err(|_| format!("it lacks `{name}`"))
}

/// # Safety
/// `pointer` is null, or points to a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_string_lossy().trim().to_owned()
}
