//! Finds NVIDIA's libraries, checks their versions and binds [`api`] to them, once in a process.

mod cudnn;
mod places;

use std::fs::File;
use std::io::Read;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::api::{self, cublaslt, nccl, nvrtc};
use super::driver;
use crate::{Error, Result};
pub use places::set_python_path;

/// The major versions of CUDA that we work with, the preferred one first.
pub const MAJORS: [u32; 2] = [13, 12];
const OLDEST_NCCL: usize = 21_800;

/// The versions of the libraries in use, as their makers write them.
#[derive(Debug)]
pub struct Versions {
    /// The major version of CUDA that they are all built for.
    pub major: u32,
    pub cudnn: String,
    pub cublaslt: String,
    pub nvrtc: String,
}

/// Loads cuDNN, cuBLASLt and NVRTC. It needs no card, and a stub or no driver will do.
pub fn load() -> Result<&'static Versions> {
    static LOADED: OnceLock<Result<Versions>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| Search::new()?.load());
    loaded.as_ref().map_err(Error::clone)
}

/// Loads NCCL, which only a group of cards needs.
pub fn load_nccl() -> Result<()> {
    static LOADED: OnceLock<Result<()>> = OnceLock::new();
    (LOADED.get_or_init(|| Search::new()?.load_nccl(load()?.major))).clone()
}

/// Why a file will not do.
type Refusal = String;

struct Search {
    places: Vec<PathBuf>,
    /// The newest major version of CUDA that the driver runs.
    newest: u32,
    /// A line for each file that was found and refused.
    refused: Vec<String>,
}

impl Search {
    fn new() -> Result<Self> {
        let newest = match driver::version() {
            Ok(version) => MAJORS[0].min(version / 1000),
            Err(Error::NoDriver) => MAJORS[0],
            Err(error) => return Err(error),
        };
        Ok(Self {
            places: places::all(),
            newest,
            refused: Vec::new(),
        })
    }

    /// cuDNN decides on the major version of CUDA, since it loads the other two by their names.
    fn load(mut self) -> Result<Versions> {
        let mut lacking = None;
        for place in self.places.clone() {
            let newest = self.newest;
            let graph = place.join(cudnn::file("_graph"));
            let Some(release) = self.offer(&graph, |_| cudnn::probe(&place, newest)) else {
                continue;
            };
            let major = release.major;
            match self.load_beside_cudnn(major) {
                Ok((cublaslt, nvrtc)) => {
                    cudnn::load(&place, release).map_err(|refusal| {
                        Error::Unusable(format!(
                            "cannot use {}: {refusal}\n  help: name the folder of a whole cuDNN in {}",
                            graph.display(),
                            places::VARIABLE
                        ))
                    })?;
                    let cudnn = dotted(release.version);
                    return Ok(Versions {
                        major,
                        cudnn,
                        cublaslt,
                        nvrtc,
                    });
                }
                Err(name) => _ = lacking.get_or_insert((name, major)),
            }
        }
        let (what, major) = match lacking {
            Some((name, major)) => (format!("{name} for CUDA {major}"), major),
            None => (
                format!("cuDNN {} or newer", dotted(cudnn::OLDEST)),
                self.newest,
            ),
        };
        let others = match major {
            12 => "nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12",
            _ => r#""nvidia-cublas==13.*" "nvidia-cuda-nvrtc==13.*""#,
        };
        Err(self.missing(
            &what,
            &format!(r#""nvidia-cudnn-cu{major}>=9.19,<10" {others}"#),
        ))
    }

    /// The versions of cuBLASLt and NVRTC, or the name of the one that is missing.
    fn load_beside_cudnn(&mut self, major: u32) -> Result<(String, String), &'static str> {
        let [cublaslt_file, nvrtc_file] = if cfg!(windows) {
            [
                format!("cublasLt64_{major}.dll"),
                format!("nvrtc64_{major}0_0.dll"),
            ]
        } else {
            [
                format!("libcublasLt.so.{major}"),
                format!("libnvrtc.so.{major}"),
            ]
        };
        let find = |file: &Path| cublaslt::Functions::find(api::open(file)?);
        let cublaslt = self.first(&cublaslt_file, find).ok_or("cuBLASLt")?;
        let find = |file: &Path| Ok((nvrtc::Functions::find(api::open(file)?)?, file.to_owned()));
        let (nvrtc, file) = self.first(&nvrtc_file, find).ok_or("NVRTC")?;
        cublaslt.keep();
        nvrtc.keep();

        let [mut major, mut minor] = [0; 2];
        // SAFETY: both pointers are to live integers.
        unsafe { nvrtc::nvrtcVersion(&mut major, &mut minor) };
        // NVRTC loads this by its bare name, and not every build looks in its own folder.
        preload(&file.with_file_name(if cfg!(windows) {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        }));
        // SAFETY: it takes nothing.
        let version = unsafe { cublaslt::cublasLtGetVersion() };
        Ok((dotted(version), format!("{major}.{minor}")))
    }

    fn load_nccl(mut self, major: u32) -> Result<()> {
        if cfg!(windows) {
            let text = "several cards need NCCL, which Windows lacks\n  help: use WSL, or one card";
            return Err(Error::Unusable(text.into()));
        }
        let newest = self.newest;
        let found = self.first("libnccl.so.2", |file| {
            let functions = nccl::Functions::find(api::open(file)?)?;
            let mut version = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { (functions.ncclGetVersion)(&mut version) };
            check_age(version as usize, OLDEST_NCCL)?;
            // NCCL has its own copy of CUDA's runtime, so it only has to suit the driver.
            if newest < MAJORS[0] && file.is_absolute() && mentions(file, b"+cuda13.") {
                return Err(too_new(13, newest));
            }
            Ok(functions)
        });
        found.map(nccl::Functions::keep).ok_or_else(|| {
            let what = format!("NCCL {} or newer", dotted(OLDEST_NCCL));
            self.missing(&what, &format!(r#""nvidia-nccl-cu{major}>=2.18""#))
        })
    }

    /// What `accept` makes of the first file called `name` that it takes.
    fn first<T>(&mut self, name: &str, accept: impl Fn(&Path) -> Result<T, Refusal>) -> Option<T> {
        let mut places = self.places.clone().into_iter();
        places.find_map(|place| self.offer(&place.join(name), &accept))
    }

    fn offer<T>(&mut self, file: &Path, accept: impl Fn(&Path) -> Result<T, Refusal>) -> Option<T> {
        if file.is_absolute() && !file.exists() {
            return None;
        }
        let refusal = match accept(file) {
            Ok(accepted) => return Some(accepted),
            Err(refusal) => refusal,
        };
        let line = match file.is_absolute() {
            true => format!("\n  note: cannot use {}: {refusal}", file.display()),
            false => format!("\n  note: on the system's path for libraries: {refusal}"),
        };
        if !self.refused.contains(&line) {
            self.refused.push(line);
        }
        None
    }

    fn missing(&self, what: &str, packages: &str) -> Error {
        Error::Unusable(format!(
            "{what} was not found{}\n  help: run `pip install {packages}`, or name its folder in {}",
            self.refused.concat(),
            places::VARIABLE,
        ))
    }
}

/// Loads `file` for good. If it fails to, the library that needs it will say so.
fn preload(file: &Path) {
    mem::forget(api::open(file).ok());
}

fn check_age(version: usize, oldest: usize) -> Result<(), Refusal> {
    match version < oldest {
        true => Err(format!("its version is {}", dotted(version))),
        false => Ok(()),
    }
}

fn too_new(major: u32, newest: u32) -> Refusal {
    format!("it is for CUDA {major}, and only those up to CUDA {newest} run here")
}

/// 91900 as `9.19.0`.
fn dotted(version: usize) -> String {
    format!(
        "{}.{}.{}",
        version / 10_000,
        version / 100 % 100,
        version % 100
    )
}

/// Whether `text` is in `file`, which may have hundreds of megabytes.
fn mentions(file: &Path, text: &[u8]) -> bool {
    let Ok(file) = File::open(file) else {
        return false;
    };
    let mut window = Vec::new();
    while let Ok(1..) = (&file).take(1 << 20).read_to_end(&mut window) {
        if memchr::memmem::find(&window, text).is_some() {
            return true;
        }
        window.drain(..window.len().saturating_sub(text.len()));
    }
    false
}
