//! Files from the Hugging Face hub, with the variables and the cache of Python's
//! `huggingface_hub`.

mod cache;
mod metadata;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::client::{Client, Source};
use super::folder::Folder;
use crate::{Error, Result};
use cache::SharedCache;
use metadata::Metadata;

const ENDPOINT: &str = "HF_ENDPOINT";

pub(super) struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    /// The variable that forbids requests, if one does.
    offline: Option<&'static str>,
    metadata_timeout: Option<Duration>,
    download_timeout: Option<Duration>,
}

impl Hub {
    pub fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let text = |name: &str| Some(variable(name)?.to_string_lossy().trim().to_owned());
        let path = |name: &str| variable(name).map(|path| expand_home(path.into()));
        let is_true = |name: &str| {
            text(name).is_some_and(|it| ["1", "ON", "YES", "TRUE"].contains(&&*it.to_uppercase()))
        };
        let timeout = |name: &str| {
            let seconds = text(name)?.parse::<u32>().ok().filter(|&it| it > 0)?;
            Some(Duration::from_secs(seconds.into()))
        };

        // It is `~/.cache` on every system.
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name: &str| Some(home.as_ref()?.join(name));
        let cache = path(cache::VARIABLE)
            .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| in_home("hub"))
            .ok_or_else(|| Error::bad_input("there is no cache folder").help("set HF_HOME"))?;
        let token = text("HF_TOKEN")
            .or_else(|| text("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| {
                let file = path("HF_TOKEN_PATH").or_else(|| in_home("token"))?;
                Some(fs::read_to_string(file).ok()?.trim().into())
            });
        let endpoint = text(ENDPOINT).unwrap_or_else(|| "https://huggingface.co".into());
        let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
            .into_iter()
            .find(|name| variable(name).is_some());
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache,
            token: token.filter(|it| !it.is_empty() && !is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: offline.filter(|name| is_true(name)),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        })
    }

    /// The path of a repository's file. `placed` is its path under `FLASHOVER_CACHE`.
    pub fn fetch(
        &self,
        client: &Client,
        [repository, file]: [&str; 2],
        placed: &Path,
    ) -> Result<PathBuf> {
        let cache = SharedCache::new(&self.cache, repository);
        if let Some(path) = cache.find(file) {
            return Ok(path);
        }
        let url = format!("{}/{repository}/resolve/main/{file}", self.endpoint);
        let mut source = Source::new(url, ENDPOINT, placed);
        if let Some(variable) = self.offline {
            let (cache, placed) = (self.cache.display(), placed.display());
            let cause = format!("{variable} is set, and the file is not in {cache}");
            let help = format!("unset {variable}, or save the file as {placed}");
            return Err(source.failed(cause).help(help));
        }
        source.token.clone_from(&self.token);
        let download_timeout = self.download_timeout.unwrap_or(source.timeout);
        source.timeout = self.metadata_timeout.unwrap_or(download_timeout);
        let metadata = Metadata::request(client, &mut source, file.ends_with(".json"))?;
        source.timeout = download_timeout;

        let verify = |file: &Path| metadata.describes(file);
        let Some(commit) = &metadata.commit else {
            // A plain web server names no commit, and the shared cache files everything under one.
            let folder = Folder::in_own_cache(placed.parent().unwrap_or(placed))?;
            folder.download(client, &source, placed, verify)?;
            return Ok(placed.into());
        };
        cache.add(file, commit, &metadata.checksum, |folder, blob| {
            // Removing a damaged file from a snapshot leaves its blob behind.
            if blob.exists() && !verify(blob) {
                fs::remove_file(blob).map_err(folder.unwritable(blob))?;
            }
            folder.download(client, &source, blob, verify)
        })
    }
}

/// No shell has expanded a `~` that was set in a Dockerfile or a `.env` file.
fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
