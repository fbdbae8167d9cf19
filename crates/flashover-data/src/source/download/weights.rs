//! Downloading published weights once.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Downloader, MIRROR, TIMEOUT, lock, sha256, unreachable};
use crate::{BoxError, Result};

const TORCHVISION: &str = "https://download.pytorch.org/models";
const HUB: &str = "https://huggingface.co";
const HUB_VARIABLE: &str = "HF_ENDPOINT";

/// The path of one of torchvision's files, such as `resnet34-b627a593.pth`, in the cache.
///
/// The name ends with the start of the file's SHA-256, which a download must match. It comes from
/// `torchvision/` under `FLASHOVER_MIRROR` if that is set.
pub fn from_torchvision(file: &str) -> Result<PathBuf> {
    Downloader::from_env()?.fetch_torchvision(file)
}

/// The path of a Hugging Face repository's `model.safetensors` in the cache.
///
/// A download must match the SHA-256 that the hub announces. `HF_ENDPOINT` names another hub, and
/// `HF_HUB_DOWNLOAD_TIMEOUT` the seconds that it may stay silent.
pub fn from_hugging_face(repository: &str) -> Result<PathBuf> {
    let hub = env::var(HUB_VARIABLE).ok().filter(|hub| !hub.is_empty());
    let seconds = env::var("HF_HUB_DOWNLOAD_TIMEOUT")
        .ok()
        .and_then(|text| text.parse::<u32>().ok());
    let timeout = seconds.map_or(TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
    Downloader::with_timeout(timeout)?.fetch_from_hub(hub.as_deref().unwrap_or(HUB), repository)
}

impl Downloader {
    pub(super) fn fetch_torchvision(&self, file: &str) -> Result<PathBuf> {
        let url = match &self.mirror {
            Some(mirror) => format!("{}/torchvision/{file}", mirror.trim_end_matches('/')),
            None => format!("{TORCHVISION}/{file}"),
        };
        let sum = file.trim_end_matches(".pth").rsplit('-').take(1).collect();
        let path = self.cache.join("weights/torchvision").join(file);
        self.fetch_weights(&url, path, MIRROR, || Ok(sum))
    }

    fn fetch_from_hub(&self, hub: &str, repository: &str) -> Result<PathBuf> {
        let hub = hub.trim_end_matches('/');
        let url = format!("{hub}/{repository}/resolve/main/model.safetensors");
        let path = self.cache.join(format!("weights/{repository}.safetensors"));
        self.fetch_weights(&url, path, HUB_VARIABLE, || self.announced_sum(&url))
    }

    /// `sum` gives the SHA-256 or its start, and `variable` can name another source.
    fn fetch_weights(
        &self,
        url: &str,
        path: PathBuf,
        variable: &str,
        sum: impl FnOnce() -> Result<String, BoxError>,
    ) -> Result<PathBuf> {
        if path.is_file() {
            return Ok(path);
        }
        let _lock = lock(path.parent().unwrap_or(&self.cache))?;
        if !path.is_file() {
            let sum = sum().map_err(|cause| unreachable(url, &path, variable, &cause))?;
            let is_right = |part: &Path| sha256(part, false).is_ok_and(|own| own.starts_with(&sum));
            self.download(url, &path, variable, is_right)?;
        }
        Ok(path)
    }

    /// The hub gives the sum with its redirect to a store, or as the tag of a file that it serves.
    fn announced_sum(&self, url: &str) -> Result<String, BoxError> {
        let request = self.agent.head(url).header("Accept-Encoding", "identity");
        let response = request.config().max_redirects(0).build().call()?;
        let headers = response.headers();
        let tag = headers.get("x-linked-etag").or(headers.get("etag"));
        let tag = tag.and_then(|tag| tag.to_str().ok()).unwrap_or_default();
        match tag.trim_start_matches("W/").trim_matches('"') {
            sum if sum.len() == 64 => Ok(sum.into()),
            _ => Err("the server announces no SHA-256 for it".into()),
        }
    }
}
