//! Downloading data sets and published weights, once.
//!
//! A file is used only when its checksum is right. The hub's files go to the cache that Hugging
//! Face's libraries share, and the others to `FLASHOVER_CACHE` or the user's cache folder.

mod catalog;
mod client;
mod folder;
mod hub;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::gzip::gunzipped;
use crate::{Error, Result};
pub(super) use catalog::Published;
use client::{Client, Source};
use folder::Folder;
use hub::Hub;

const CACHE: &str = "FLASHOVER_CACHE";
const MIRROR: &str = "FLASHOVER_MIRROR";
const TORCHVISION: &str = "https://download.pytorch.org/models";
/// More than any published file has.
const MAX_BYTES: u64 = 4 << 30;
const WEIGHTS: &str = "model.safetensors";

/// The path of one of torchvision's files, such as `resnet34-b627a593.pth`, in the cache.
///
/// The name ends with the start of the file's SHA-256, which a download must match. It comes from
/// `torchvision/` under `FLASHOVER_MIRROR` if that is set.
pub fn from_torchvision(file: &str) -> Result<PathBuf> {
    Downloader::from_env()?.fetch_torchvision(file)
}

/// The path of a Hugging Face repository's `model.safetensors`.
///
/// That is `weights/REPOSITORY.safetensors` under `FLASHOVER_CACHE` if such a file is there, and
/// otherwise in the cache that Python's `huggingface_hub` uses. A download must match the SHA-256
/// that the hub announces. `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` and
/// `HF_HUB_OFFLINE` mean what they mean there.
pub fn from_hugging_face(repository: &str) -> Result<PathBuf> {
    file_from_hugging_face(repository, WEIGHTS)
}

/// The same for another file of the repository, such as `config.json`, whose place under
/// `FLASHOVER_CACHE` is `weights/REPOSITORY.config.json`.
pub fn file_from_hugging_face(repository: &str, file: &str) -> Result<PathBuf> {
    let is_plain = |part: &str| {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
    };
    // Both become parts of a path and of a URL.
    if !repository.splitn(2, '/').chain([file]).all(is_plain) {
        let cause = format!("{repository:?} is no folder, and no name on the Hugging Face hub");
        return Err(Error::bad_input(cause).help("a name there is OWNER/NAME"));
    }
    Downloader::from_env()?.fetch_from_hub(&Hub::from_variables(variable)?, repository, file)
}

/// `FLASHOVER_CACHE`, or else a folder in the user's cache.
#[doc(hidden)]
pub fn cache_folder() -> Result<PathBuf> {
    let cache = variable(CACHE).map(PathBuf::from);
    let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("flashover")));
    cache.ok_or_else(|| Error::bad_input("there is no cache folder").help(format!("set {CACHE}")))
}

pub(super) struct Downloader {
    cache: PathBuf,
    mirror: Option<String>,
    client: Client,
}

impl Downloader {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            cache: cache_folder()?,
            mirror: variable(MIRROR).map(|mirror| mirror.to_string_lossy().into()),
            client: Client::from_env(),
        })
    }

    /// The folder that holds the data set's files.
    pub fn fetch(&self, published: &Published<'_>) -> Result<PathBuf> {
        let folder = self.cache.join("datasets").join(published.name);
        for (name, sum) in published.files {
            let url = self.url(published.home, published.name, name);
            self.fetch_file(url, &folder, name, |file| {
                sha256(file, published.sums_unzipped).is_ok_and(|found| found == *sum)
            })?;
        }
        Ok(folder)
    }

    fn fetch_torchvision(&self, name: &str) -> Result<PathBuf> {
        let stem = name.trim_end_matches(".pth");
        let sum = stem.rsplit_once('-').map_or(stem, |(_, sum)| sum);
        let url = self.url(TORCHVISION, "torchvision", name);
        self.fetch_file(url, &self.cache.join("weights/torchvision"), name, |file| {
            sha256(file, false).is_ok_and(|found| found.starts_with(sum))
        })
    }

    fn fetch_from_hub(&self, hub: &Hub, repository: &str, file: &str) -> Result<PathBuf> {
        let end = file.strip_prefix("model.").unwrap_or(file);
        let placed = self.cache.join(format!("weights/{repository}.{end}"));
        if placed.is_file() {
            return Ok(placed);
        }
        hub.fetch(&self.client, [repository, file], &placed)
    }

    fn url(&self, home: &str, mirror_folder: &str, name: &str) -> String {
        match &self.mirror {
            Some(mirror) => format!("{}/{mirror_folder}/{name}", mirror.trim_end_matches('/')),
            None => format!("{home}/{name}"),
        }
    }

    fn fetch_file(
        &self,
        url: String,
        folder: &Path,
        name: &str,
        verify: impl Fn(&Path) -> bool,
    ) -> Result<PathBuf> {
        let path = folder.join(name);
        if !path.is_file() {
            let source = Source::new(url, MIRROR, &path);
            Folder::in_own_cache(folder)?.download(&self.client, &source, &path, verify)?;
        }
        Ok(path)
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn sha256(path: &Path, unzipped: bool) -> io::Result<String> {
    let file = BufReader::new(File::open(path)?);
    let content = if unzipped {
        gunzipped(file)?
    } else {
        Box::new(file)
    };
    let mut hasher = Sha256::new();
    io::copy(&mut content.take(MAX_BYTES), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

#[cfg(test)]
mod tests;
