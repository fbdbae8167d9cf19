//! NVRTC's functions, in place of `cudarc::nvrtc::sys`.

use std::ffi::{c_char, c_int};

pub use cudarc::nvrtc::sys::*;

functions! {
    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int) -> nvrtcResult;
    fn nvrtcGetErrorString(result: nvrtcResult) -> *const c_char;
    fn nvrtcGetNumSupportedArchs(num_archs: *mut c_int) -> nvrtcResult;
    fn nvrtcGetSupportedArchs(supported_archs: *mut c_int) -> nvrtcResult;
    fn nvrtcCreateProgram(
        prog: *mut nvrtcProgram, src: *const c_char, name: *const c_char, num_headers: c_int,
        headers: *const *const c_char, include_names: *const *const c_char,
    ) -> nvrtcResult;
    fn nvrtcDestroyProgram(prog: *mut nvrtcProgram) -> nvrtcResult;
    fn nvrtcCompileProgram(
        prog: nvrtcProgram, num_options: c_int, options: *const *const c_char,
    ) -> nvrtcResult;
    fn nvrtcGetProgramLogSize(prog: nvrtcProgram, log_size_ret: *mut usize) -> nvrtcResult;
    fn nvrtcGetProgramLog(prog: nvrtcProgram, log: *mut c_char) -> nvrtcResult;
    fn nvrtcGetCUBINSize(prog: nvrtcProgram, cubin_size_ret: *mut usize) -> nvrtcResult;
    fn nvrtcGetCUBIN(prog: nvrtcProgram, cubin: *mut c_char) -> nvrtcResult;
    fn nvrtcGetPTXSize(prog: nvrtcProgram, ptx_size_ret: *mut usize) -> nvrtcResult;
    fn nvrtcGetPTX(prog: nvrtcProgram, ptx: *mut c_char) -> nvrtcResult;
}
