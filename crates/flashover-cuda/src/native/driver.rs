//! Loads the driver, and asks it about the cards. None of this needs a context.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::api::driver::{self as sys, CUdevice, CUdevice_attribute, CUresult};
use super::{api, libraries};
use crate::backend::Properties;
use crate::{Error, Result};

/// Turing's, which is the oldest that CUDA 13 compiles for.
const OLDEST_CAPABILITY: u32 = 75;
const UPDATE: &str = "help: install a newer one from https://www.nvidia.com/drivers";

/// The error, if any, that the driver's function `call` has returned.
pub fn check(call: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        _ => Err(Error::Failed(format!(
            "{call} failed: {}",
            describe(status)
        ))),
    }
}

/// Calls one of the driver's functions, and [`check`]s its result.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::native::driver::check(
            stringify!($name),
            $crate::native::api::driver::$name($($argument),*),
        )
    };
}
pub(super) use call;

fn describe(status: CUresult) -> String {
    let [mut name, mut text] = [std::ptr::null(); 2];
    // SAFETY: each pointer stays null, or is set to a static string.
    let [name, text] = unsafe {
        sys::cuGetErrorName(status, &mut name);
        sys::cuGetErrorString(status, &mut text);
        [api::text(name), api::text(text)]
    };
    match name.is_empty() {
        true => format!("error {}", status as u32),
        false => format!("{text} ({name})"),
    }
}

/// Loads the driver. Returns the version of CUDA that it runs, such as 12080 for 12.8.
pub fn version() -> Result<u32> {
    static LOADED: OnceLock<Result<u32>> = OnceLock::new();
    LOADED.get_or_init(load).clone()
}

fn load() -> Result<u32> {
    // A plain `libcuda.so` is often the toolkit's stub for the linker.
    let name = if cfg!(windows) {
        "nvcuda.dll"
    } else {
        "libcuda.so.1"
    };
    let library = api::open(name).map_err(|_| Error::NoDriver)?;
    let unusable =
        |why| Error::Unusable(format!("NVIDIA's driver cannot be used: {why}\n  {UPDATE}"));

    type GetVersion = unsafe extern "C" fn(*mut c_int) -> CUresult;
    let mut version = 0;
    // SAFETY: that is the function's type, and the pointer is to a live integer.
    let status = unsafe {
        api::symbol::<GetVersion>(&library, "cuDriverGetVersion").map_err(unusable)?(&mut version)
    };
    if status == CUresult::CUDA_ERROR_STUB_LIBRARY {
        return Err(Error::NoDriver);
    }
    let version = version as u32;
    let [.., oldest] = libraries::MAJORS;
    if version / 1000 < oldest {
        let why = format!("it runs CUDA {}, and {oldest} is needed", dotted(version));
        return Err(unusable(why));
    }
    sys::Functions::find(library).map_err(unusable)?.keep();
    Ok(version)
}

fn dotted(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// How many cards the driver sees, or [`Error::NoDriver`].
pub fn count() -> Result<usize> {
    version()?;
    // SAFETY: it may be called at any time, and its flags must be 0.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_SUCCESS => {}
        CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
        CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(Error::NoDriver),
        status => {
            return Err(Error::Unusable(format!(
                "cuInit failed: {}\n  help: check the driver with `nvidia-smi`",
                describe(status)
            )));
        }
    }
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

pub fn device(index: usize) -> Result<CUdevice> {
    let count = count()?;
    if index >= count {
        return Err(Error::Unusable(format!(
            "there is no card {index}, since the driver sees {count}\n  help: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )));
    }
    let mut device = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(cuDeviceGet(&mut device, index as c_int)) }?;
    Ok(device)
}

/// What the card at `index` says of itself. It lists the libraries' versions if they load.
pub fn properties(index: usize) -> Result<Properties> {
    use CUdevice_attribute::*;

    let device = device(index)?;
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
    };
    let (mut name, mut uuid, mut memory) = ([0; 256], sys::CUuuid { bytes: [0; 16] }, 0);
    // SAFETY: the pointers are to live values, and the last byte of `name` stays 0.
    let model = unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
        // Unlike the first version, this tells the MIG instances of a card apart.
        call!(cuDeviceGetUuid_v2(&mut uuid, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
        api::text(name.as_ptr())
    };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let capability = major * 10 + minor;
    if capability < OLDEST_CAPABILITY {
        return Err(Error::Unusable(format!(
            "the {model} has compute capability {major}.{minor}, and 7.5 is needed\n  help: use a card of the Turing generation or later"
        )));
    }
    let kilohertz = u64::from(attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?);
    let bus_bits = u64::from(attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?);

    let mut versions = vec![("CUDA driver", dotted(version()?))];
    if let Ok(loaded) = libraries::load() {
        versions.push(("cuDNN", loaded.cudnn.clone()));
        versions.push(("cuBLASLt", loaded.cublaslt.clone()));
        versions.push(("NVRTC", loaded.nvrtc.clone()));
    }
    Ok(Properties {
        model,
        uuid: bytemuck::cast(uuid.bytes),
        memory: memory as u64,
        capability,
        // The memory moves data on both edges of its clock.
        bandwidth: 2 * kilohertz * 1000 * bus_bits / 8,
        versions,
    })
}
