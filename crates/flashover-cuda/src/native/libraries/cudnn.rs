//! Tells which cuDNN is in a folder, and loads all its parts.
//!
//! The parts find each other by their bare names, so whichever graph library is loaded first
//! serves every cuDNN in the process. Some releases can never be unloaded.

use std::path::{Path, PathBuf};
use std::{fs, mem, thread};

use super::{MAJORS, Refusal, check_age, dotted, places, preload, too_new};
use crate::native::api;

pub const OLDEST: usize = 91_900;

#[derive(Clone, Copy, PartialEq)]
pub struct Release {
    pub version: usize,
    /// The major version of CUDA that it is built for.
    pub major: u32,
}

/// The name of cuDNN's front library, or with a suffix that of one of its parts.
pub fn file(part: &str) -> String {
    match cfg!(windows) {
        true => format!("cudnn{part}64_9.dll"),
        false => format!("libcudnn{part}.so.9"),
    }
}

/// The release in `place`, if it will do with a driver for the major version `newest`.
pub fn probe(place: &Path, newest: u32) -> Result<Release, Refusal> {
    let check = |release: Release| {
        check_age(release.version, OLDEST)?;
        match release.major {
            major if major > newest => Err(too_new(major, newest)),
            major if !MAJORS.contains(&major) => Err(format!("it is for CUDA {major}")),
            _ => Ok(release),
        }
    };
    // File names come first, since they can rule one out without loading it.
    if let Some(version) = version_by_link(place) {
        check_age(version, OLDEST)?;
    }
    release_by_wheel(place).map(check).transpose()?;
    check(ask(&place.join(file("_graph")))?)
}

/// Outside of wheels, the front library is a link to such a file as `libcudnn.so.9.10.2`.
fn version_by_link(place: &Path) -> Option<usize> {
    let front = file("");
    let target = if place.is_absolute() {
        fs::canonicalize(place.join(&front)).ok()?
    } else {
        // The front library can be unloaded as long as it is not called.
        let _held = api::open(&front).ok()?;
        let maps = fs::read_to_string("/proc/self/maps").ok()?;
        PathBuf::from(maps.lines().find(|line| line.contains(&front))?)
    };
    parse(target.file_name()?.to_str()?.strip_prefix("libcudnn.so.")?)
}

/// pip leaves such a folder as `nvidia_cudnn_cu12-9.10.2.21.dist-info` beside `nvidia/cudnn/lib`.
fn release_by_wheel(place: &Path) -> Option<Release> {
    const START: &str = "nvidia_cudnn_cu";
    // The wheels for CUDA 12 and 13 overwrite each other's files, so two tell nothing.
    let [folder] = &places::entries(place.ancestors().nth(3)?, START)[..] else {
        return None;
    };
    let name = folder.file_name()?.to_str()?;
    let (major, version) = name.strip_prefix(START)?.split_once('-')?;
    Some(Release {
        version: parse(version)?,
        major: major.parse().ok()?,
    })
}

/// `9.19.0.56` as 91900.
fn parse(version: &str) -> Option<usize> {
    let mut numbers = version
        .split('.')
        .map(|it| it.parse::<u8>().ok().map(usize::from));
    (0..3).try_fold(0, |sum, _| Some(sum * 100 + numbers.next()??))
}

/// Asks a graph library. The front one would load it for good, or abort if it is missing.
fn ask(graph: &Path) -> Result<Release, Refusal> {
    type Get = unsafe extern "C" fn() -> usize;
    let library = api::open(graph)?;
    // SAFETY: both have this type, and `library` outlives the calls.
    let get = |name| unsafe { api::symbol::<Get>(&library, name) };
    let (version, runtime) = (get("cudnnGetVersion")?, get("cudnnGetCudartVersion")?);
    // The calls leave thread-local state, and a library stays loaded while a thread has some.
    let asking = thread::Builder::new().spawn(move || {
        // SAFETY: they take nothing, and this thread is joined before `library` is dropped.
        unsafe { (version(), runtime()) }
    });
    let asked = asking.map_err(|error| error.to_string())?.join();
    let (version, runtime) = asked.map_err(|_| "it does not tell its version")?;
    let major = (runtime / 1000) as u32;
    Ok(Release { version, major })
}

/// Loads the `release` that [`probe`] has found in `place`.
pub fn load(place: &Path, release: Release) -> Result<(), Refusal> {
    let graph = file("_graph");
    mem::forget(api::open(place.join(&graph))?);
    let first = ask(graph.as_ref())?;
    if first != release {
        return Err(format!(
            "cuDNN {} for CUDA {} came before it, and cannot be unloaded",
            dotted(first.version),
            first.major
        ));
    }
    let pattern = file("_*");
    let (start, end) = pattern.split_once('*').unwrap_or_default();
    for part in places::entries(place, start) {
        if part.to_string_lossy().ends_with(end) {
            preload(&part);
        }
    }
    api::cudnn::Functions::find(api::open(place.join(file("")))?)?.keep();
    Ok(())
}
