//! Choosing, creating and locking the folder of a run.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use flashover_nn::state::write_atomically;

use crate::error::{require, warn};
use crate::{Result, bad_input};

const RUNS: &str = "runs";
const CHECKPOINTS: &str = "checkpoints";
pub(crate) const METRICS: &str = "metrics.csv";
pub(crate) const TRACES: &str = "traces";
pub(crate) const LAST: &str = "last";
pub(crate) const BEST: &str = "best";

/// Which checkpoint a fit continues from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resume {
    /// None: the run starts fresh.
    #[default]
    No,
    /// The last one in the folder given to `out`. If there is none, the run starts fresh.
    Auto,
    /// This file, or this run folder's last one. A run's last checkpoint continues in its own
    /// folder, and any other in a new one.
    From(PathBuf),
}

impl Resume {
    /// The file that a fit into `out` would continue from.
    pub fn checkpoint(&self, out: Option<&Path>) -> Result<Option<PathBuf>> {
        match (self, out) {
            (Self::No, _) => Ok(None),
            (Self::Auto, None) => Err(bad_input(
                "resuming with `auto` needs a folder to look in\n  help: give one with --out",
            )),
            (Self::Auto, Some(out)) => {
                Ok(Some(checkpoint_in(out, LAST)).filter(|last| last.exists()))
            }
            (Self::From(path), _) => {
                let file = if path.is_dir() {
                    checkpoint_in(path, LAST)
                } else {
                    path.clone()
                };
                require!(
                    file.exists(),
                    "cannot resume from {}: there is no such file",
                    file.display()
                );
                Ok(Some(file))
            }
        }
    }
}

fn checkpoint_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(CHECKPOINTS).join(format!("{name}.safetensors"))
}

/// `path` itself if it is no folder, or else that run's best or last checkpoint.
pub(crate) fn best_checkpoint(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let mut candidates = [BEST, LAST]
        .into_iter()
        .map(|name| checkpoint_in(path, name));
    candidates.find(|file| file.exists()).ok_or_else(|| {
        bad_input(format_args!(
            "{} holds no checkpoint\n  help: give a run folder or a .safetensors file",
            path.display()
        ))
    })
}

/// A run's folder, locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct RunFolder {
    pub path: PathBuf,
    /// Whether the run that is resumed was in this folder.
    pub continues: bool,
    lock: File,
}

impl RunFolder {
    pub fn open(out: Option<&Path>, resume: &Resume) -> Result<Self> {
        let file = resume.checkpoint(out)?;
        let home = file.as_deref().and_then(home_of);
        let is_last = file
            .zip(home.as_ref())
            .is_some_and(|(file, home)| same(&file, &checkpoint_in(home, LAST)));
        let out_is_home = out
            .zip(home.as_ref())
            .is_some_and(|(out, home)| same(out, home));
        let (path, continues) = match (out, home) {
            (Some(out), _) if *resume == Resume::Auto || (out_is_home && is_last) => {
                (out.into(), true)
            }
            (None, Some(home)) if is_last => (home, true),
            (Some(out), _) if !out_is_home => (out.into(), false),
            (Some(out), _) => {
                let new = next_version()?;
                warn(format_args!(
                    "{} holds later checkpoints, so the run continues in {}",
                    out.display(),
                    new.display()
                ));
                (new, false)
            }
            (None, _) => (next_version()?, false),
        };
        let lock = lock(&path)?;
        let holds_run = path.join(METRICS).exists()
            || files_in(&path.join(CHECKPOINTS), "safetensors")
                .next()
                .is_some();
        require!(
            continues || !holds_run,
            "{} already holds a run\n  help: continue it with --resume auto, or choose another --out",
            path.display()
        );
        // Only a process that was killed while saving leaves these behind.
        let partial = [&path, &path.join(CHECKPOINTS)].map(|folder| files_in(folder, "partial"));
        for file in partial.into_iter().flatten().filter(|file| is_hidden(file)) {
            let _ = fs::remove_file(file);
        }
        Ok(Self {
            path,
            continues,
            lock,
        })
    }

    /// Where the checkpoint called `name` goes. Its folder is created if need be.
    pub fn checkpoint(&self, name: &str) -> Result<PathBuf> {
        require!(
            !name.is_empty() && !name.contains(['/', '\\']),
            "the checkpoint name {name:?} is not a plain file name"
        );
        let folder = self.path.join(CHECKPOINTS);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(checkpoint_in(&self.path, name))
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        write_atomically(&path, |file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        // Closing alone leaves the lock with any child that another thread is just spawning.
        let _ = self.lock.unlock();
    }
}

/// The run folder that `checkpoint` lies in, if it lies in one.
fn home_of(checkpoint: &Path) -> Option<PathBuf> {
    let checkpoint = checkpoint.canonicalize().ok()?;
    let folder = checkpoint
        .parent()
        .filter(|folder| folder.ends_with(CHECKPOINTS))?;
    folder.parent().map(Path::to_owned)
}

fn same(left: &Path, right: &Path) -> bool {
    matches!((left.canonicalize(), right.canonicalize()), (Ok(left), Ok(right)) if left == right)
}

fn entries_of(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn files_in(folder: &Path, extension: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = entries_of(folder).map(|entry| entry.path());
    paths.filter(move |path| path.extension().is_some_and(|found| found == extension))
}

fn is_hidden(file: &Path) -> bool {
    (file.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn unusable(path: &Path, cause: std::io::Error) -> crate::Error {
    bad_input(format_args!(
        "cannot write to {}: {cause}\n  help: choose another folder with --out",
        path.display()
    ))
}

/// Creates `runs/version_N`, one past the highest that there is.
fn next_version() -> Result<PathBuf> {
    let runs = Path::new(RUNS);
    fs::create_dir_all(runs).map_err(|cause| unusable(runs, cause))?;
    let number = |entry: fs::DirEntry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix("version_")?
            .parse::<u32>()
            .ok()
    };
    let mut next = entries_of(runs)
        .filter_map(number)
        .max()
        .map_or(0, |highest| u64::from(highest) + 1);
    loop {
        let path = runs.join(format!("version_{next}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            // Another run started at the same moment.
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => next += 1,
            Err(cause) => return Err(unusable(&path, cause)),
        }
    }
}

/// The system releases the lock however the process ends, so it never goes stale.
fn lock(folder: &Path) -> Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(".lock")));
    let file = file.map_err(|cause| unusable(folder, cause))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            return Err(bad_input(format_args!(
                "{} is in use by a live run\n  help: wait for it to end, or choose another --out",
                folder.display()
            )));
        }
        // Some cluster file systems are mounted without locks.
        Err(TryLockError::Error(cause)) => {
            warn(format_args!("cannot lock {}: {cause}", folder.display()))
        }
    }
    Ok(file)
}
