//! Compiles our kernels for a card, and keeps the result on disk.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::{fs, io, ptr};

use xxhash_rust::xxh3::xxh3_128;

use super::api::nvrtc::{self as sys, nvrtcProgram, nvrtcResult};
use super::{api, libraries, write_cached};
use crate::{Error, Result, kernels};

/// Our kernels for a compute capability, such as 90. It needs no card and no driver.
///
/// They are a cubin. If NVRTC is older than the card, they are PTX for the driver to finish.
pub fn compile(capability: u32) -> Result<Vec<u8>> {
    compile_or_reuse(capability, None)
}

/// Like [`compile`], but only once for the folder `cache`.
pub fn compile_or_reuse(capability: u32, cache: Option<&Path>) -> Result<Vec<u8>> {
    let version = &libraries::load()?.nvrtc;
    let known = known_capabilities()?;
    let Some(target) = known.into_iter().filter(|&it| it <= capability).max() else {
        return Err(Error::Unusable(format!(
            "NVRTC {version} cannot compile for compute capability {}.{}",
            capability / 10,
            capability % 10
        )));
    };
    let is_cubin = target == capability;
    let kind = if is_cubin { "sm" } else { "compute" };
    let options = [
        format!("--gpu-architecture={kind}_{target}"),
        "--std=c++17".into(),
    ];
    let source = kernels::source();

    let key = xxh3_128(format!("{version} {options:?} {source}").as_bytes());
    let name = format!("kernels-{key:032x}.bin");
    if let Some(image) = cache.and_then(|folder| read(&folder.join(&name))) {
        return Ok(image);
    }
    let program = Program::new(&source)?;
    program.compile(&options)?;
    let image = match is_cubin {
        true => program.get("nvrtcGetCUBIN", sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?,
        false => program.get("nvrtcGetPTX", sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?,
    };
    if let Some(folder) = cache {
        // Without the file, the next run compiles again.
        _ = write(&folder.join(name), &image);
    }
    Ok(image)
}

/// The file ends with a hash, since the driver trusts the lengths in an image.
fn read(file: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(file).ok()?;
    let (image, hash) = bytes.split_last_chunk()?;
    (xxh3_128(image).to_le_bytes() == *hash).then(|| image.to_vec())
}

fn write(file: &Path, image: &[u8]) -> io::Result<()> {
    write_cached(file, &[image, &xxh3_128(image).to_le_bytes()].concat())
}

fn known_capabilities() -> Result<Vec<u32>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    let status = unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) };
    check("nvrtcGetNumSupportedArchs", status)?;
    let mut known = vec![0; count as usize];
    // SAFETY: it writes `count` integers.
    let status = unsafe { sys::nvrtcGetSupportedArchs(known.as_mut_ptr()) };
    check("nvrtcGetSupportedArchs", status)?;
    Ok(bytemuck::cast_slice(&known).to_vec())
}

struct Program(nvrtcProgram);

impl Program {
    fn new(source: &str) -> Result<Self> {
        let (source, name) = (c_string(source)?, c"kernels.cu");
        let (mut raw, none) = (ptr::null_mut(), ptr::null());
        // SAFETY: both are C strings, and there are no headers.
        let status = unsafe {
            sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), name.as_ptr(), 0, none, none)
        };
        check("nvrtcCreateProgram", status).map(|()| Self(raw))
    }

    fn compile(&self, options: &[String]) -> Result<()> {
        let options: Vec<_> = (options.iter().map(|it| c_string(it))).collect::<Result<_>>()?;
        let pointers: Vec<_> = options.iter().map(|it| it.as_ptr()).collect();
        // SAFETY: they are that many C strings.
        let status =
            unsafe { sys::nvrtcCompileProgram(self.0, pointers.len() as c_int, pointers.as_ptr()) };
        check("nvrtcCompileProgram", status).or_else(|error| {
            let call = "nvrtcGetProgramLog";
            let log = self.get(call, sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            Err(Error::Failed(format!("{error}\n{log}")))
        })
    }

    /// One of its outputs, by the functions that give its size and its bytes.
    fn get(
        &self,
        call: &str,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        fill: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the pointer is to a live integer.
        check(call, unsafe { size(self.0, &mut len) })?;
        let mut bytes = vec![0_u8; len];
        // SAFETY: it writes `len` bytes.
        check(call, unsafe { fill(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Failed(format!("NVRTC's input: {error}")))
}

fn check(call: &str, status: nvrtcResult) -> Result<()> {
    if status == nvrtcResult::NVRTC_SUCCESS {
        return Ok(());
    }
    // SAFETY: it returns a static string.
    let text = unsafe { api::text(sys::nvrtcGetErrorString(status)) };
    Err(Error::Failed(format!("{call} failed: {text}")))
}
