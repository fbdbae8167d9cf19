//! Downloading a file once, into `FLASHOVER_CACHE` or the user's cache folder.
//!
//! A file grows as `NAME.part`, from wherever an earlier attempt stopped, and gets its name only
//! when its checksum is right.

mod catalog;
mod weights;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::gzip::gunzipped;
use crate::{BoxError, Error, Result};
pub(super) use catalog::Published;
pub use weights::{from_hugging_face, from_torchvision};

const CACHE: &str = "FLASHOVER_CACHE";
const MIRROR: &str = "FLASHOVER_MIRROR";
const CERTIFICATES: &str = "SSL_CERT_FILE";
/// Attempts in a row that may add nothing to a file.
const PATIENCE: u32 = 3;
/// More than any published file has.
const MAX_BYTES: u64 = 4 << 30;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Downloader {
    cache: PathBuf,
    mirror: Option<String>,
    agent: Agent,
    pause: Duration,
}

impl Downloader {
    pub fn from_env() -> Result<Self> {
        Self::with_timeout(TIMEOUT)
    }

    fn with_timeout(timeout: Duration) -> Result<Self> {
        let cache = env::var_os(CACHE)
            .filter(|cache| !cache.is_empty())
            .map(PathBuf::from);
        let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("flashover")));
        let no_cache = || Error::bad_input("there is no cache folder").help(format!("set {CACHE}"));
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(trusted()).build())
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout));
        Ok(Self {
            cache: cache.ok_or_else(no_cache)?,
            mirror: env::var(MIRROR).ok().filter(|mirror| !mirror.is_empty()),
            agent: config.build().into(),
            pause: Duration::from_secs(1),
        })
    }

    /// The folder that holds the data set's files.
    pub fn fetch(&self, published: &Published<'_>) -> Result<PathBuf> {
        let folder = self.cache.join("datasets").join(published.name);
        let is_missing = |(name, _): &&(&str, &str)| !folder.join(name).is_file();
        if !published.files.iter().any(|file| is_missing(&file)) {
            return Ok(folder);
        }
        let _lock = lock(&folder)?;
        for (name, sum) in published.files.iter().filter(is_missing) {
            let url = match &self.mirror {
                Some(mirror) => {
                    format!("{}/{}/{name}", mirror.trim_end_matches('/'), published.name)
                }
                None => format!("{}/{name}", published.home),
            };
            let is_right = |part: &Path| {
                sha256(part, published.sums_unzipped).is_ok_and(|found| found == *sum)
            };
            self.download(&url, &folder.join(name), MIRROR, is_right)?;
        }
        Ok(folder)
    }

    /// `variable` is the one that can name another source.
    fn download(
        &self,
        url: &str,
        path: &Path,
        variable: &str,
        is_right: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let part = path.with_added_extension("part");
        let failed = |cause: &dyn Display| unreachable(url, path, variable, cause);
        // What an earlier run left may be what is wrong, so that gets a second go from the start.
        for _ in 0..=u8::from(part.exists()) {
            let file = File::options()
                .create(true)
                .append(true)
                .open(&part)
                .map_err(unwritable(&part))?;
            self.complete(url, &file).map_err(|cause| failed(&cause))?;
            file.sync_all().map_err(unwritable(&part))?;
            drop(file);
            if is_right(&part) {
                return fs::rename(&part, path).map_err(unwritable(path));
            }
            fs::remove_file(&part).map_err(unwritable(&part))?;
        }
        Err(failed(&"its checksum is wrong"))
    }

    /// Tries again for as long as that gets further.
    fn complete(&self, url: &str, file: &File) -> Result<(), BoxError> {
        if !io::stderr().is_terminal() {
            // The bar stays hidden, and a closed pipe is no reason to stop.
            let _ = writeln!(io::stderr(), "downloading {url}");
        }
        let (mut furthest, mut fruitless) = (file.metadata()?.len(), 0);
        loop {
            let Err(cause) = self.append(url, file) else {
                return Ok(());
            };
            let len = file.metadata()?.len();
            fruitless = if len > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(len);
            if fruitless == PATIENCE {
                return Err(cause);
            }
            thread::sleep(self.pause * fruitless);
        }
    }

    fn append(&self, url: &str, mut file: &File) -> Result<(), BoxError> {
        let mut start = file.metadata()?.len();
        let request = self.agent.get(url).header("Accept-Encoding", "identity");
        let response = match request.header("Range", format!("bytes={start}-")).call() {
            // Nothing lies beyond what the file has.
            Err(ureq::Error::StatusCode(416)) => return Ok(()),
            response => response?,
        };
        if response.status() != StatusCode::PARTIAL_CONTENT {
            file.set_len(0)?;
            start = 0;
        }
        let body = response.into_body();
        let bar = body
            .content_length()
            .map_or_else(ProgressBar::no_length, |rest| {
                ProgressBar::new(start.saturating_add(rest))
            });
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
        let name = url.rsplit('/').next().unwrap_or(url).to_owned();
        let bar = bar.with_style(ProgressStyle::with_template(template)?);
        let bar = bar.with_message(name).with_position(start);
        io::copy(
            &mut bar.wrap_read(body.into_reader().take(MAX_BYTES)),
            &mut file,
        )?;
        Ok(())
    }
}

/// The authorities of `SSL_CERT_FILE`, as behind a company's proxy, or else Mozilla's.
fn trusted() -> RootCerts {
    let Some(pem) = env::var_os(CERTIFICATES).and_then(|path| fs::read(path).ok()) else {
        return RootCerts::WebPki;
    };
    let certificates = parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    RootCerts::new_with_certs(&certificates.collect::<Vec<_>>())
}

/// Other ranks on this host wait here, and then find nothing missing.
fn lock(folder: &Path) -> Result<File> {
    let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(".lock")));
    lock.and_then(|lock| lock.lock().map(|()| lock))
        .map_err(unwritable(folder))
}

fn unreachable(url: &str, path: &Path, variable: &str, cause: &dyn Display) -> Error {
    let path = path.display();
    let help = format!("set {variable} to another source, or save the file as {path}");
    Error::failure(format!("cannot download {url}: {cause}")).help(help)
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        Error::failure(format!("cannot write {}: {cause}", path.display()))
            .help(format!("{CACHE} picks another folder"))
    }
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
