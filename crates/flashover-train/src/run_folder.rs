//! Choosing, creating and locking the folder of a run.

use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use flashover_nn::state::write_atomically;
use flashover_profile::Breakdown;

use crate::error::{require, tell, warn};
use crate::{Error, Result, bad_input};

const CHECKPOINTS: &str = "checkpoints";
pub(crate) const CONFIG: &str = "config.yaml";
pub(crate) const TABLES: &str = "profile.txt";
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
    /// The last one in the folder given to `out`. If that has no checkpoint at all, the run starts
    /// fresh.
    Auto,
    /// This file, or this run folder's last one. A run's last checkpoint continues in its own
    /// folder, and any other in a new one.
    From(PathBuf),
}

impl Resume {
    /// What the value of `--resume` stands for.
    pub(crate) fn named(path: Option<PathBuf>) -> Self {
        match path {
            Some(path) if path == Path::new("auto") => Self::Auto,
            Some(path) => Self::From(path),
            None => Self::No,
        }
    }

    /// The file that a fit into `out` would continue from.
    pub fn checkpoint(&self, out: Option<&Path>) -> Result<Option<PathBuf>> {
        match (self, out) {
            (Self::No, _) => Ok(None),
            (Self::Auto, None) => Err(bad_input(
                "resuming with `auto` needs a folder to look in\n  help: give one with --out",
            )),
            (Self::Auto, Some(out)) => {
                let last = checkpoint_in(out, LAST);
                match last.exists() || other_checkpoint(&last).is_some() {
                    true => Self::From(last).checkpoint(None),
                    false => Ok(None),
                }
            }
            (Self::From(path), _) => {
                let file = if path.is_dir() {
                    checkpoint_in(path, LAST)
                } else {
                    path.clone()
                };
                if !file.exists() {
                    let cause = format!(
                        "cannot resume from {}: there is no such file",
                        file.display()
                    );
                    return Err(suggest_other_checkpoint(bad_input(cause), &file));
                }
                Ok(Some(file))
            }
        }
    }
}

fn checkpoint_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(CHECKPOINTS).join(format!("{name}.safetensors"))
}

/// The best checkpoint beside `file`, or else the newest, if `file` is among a run's checkpoints.
fn other_checkpoint(file: &Path) -> Option<PathBuf> {
    let folder = file.parent().filter(|it| it.ends_with(CHECKPOINTS))?;
    let others = files_in(folder, "safetensors").filter(|other| other != file);
    others.max_by_key(|other| {
        let is_best = other.file_stem().is_some_and(|stem| stem == BEST);
        (is_best, other.metadata().and_then(|it| it.modified()).ok())
    })
}

/// Adds to the `error` about a lost checkpoint the other one that its run still has.
pub(crate) fn suggest_other_checkpoint(error: Error, lost: &Path) -> Error {
    match other_checkpoint(lost).filter(|_| !error.to_string().contains("help: ")) {
        Some(other) => bad_input(format_args!(
            "{error:#}\n  help: the run still has {}; give that to --resume to go on in a new folder, or to --weights",
            other.display()
        )),
        None => error,
    }
}

/// Where a run keeps the file `name` if a user's file has that name: `config.run.yaml`.
#[doc(hidden)]
pub fn second_choice(folder: &Path, name: &str) -> PathBuf {
    let path = folder.join(name);
    let extension = path.extension().unwrap_or_default().display().to_string();
    path.with_extension(format!("run.{extension}").trim_end_matches('.'))
}

/// The config of the run in `folder`.
#[doc(hidden)]
pub fn config_of(folder: &Path) -> PathBuf {
    Some(second_choice(folder, CONFIG))
        .filter(|it| it.exists())
        .unwrap_or(folder.join(CONFIG))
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
    /// Whether no run has been in it.
    is_new: bool,
    lock: File,
}

impl RunFolder {
    pub fn open(root: &Path, out: Option<&Path>, resume: &Resume) -> Result<Self> {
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
                let new = next_version(root)?;
                warn(format_args!(
                    "{} holds later checkpoints, so the run continues in {}",
                    out.display(),
                    new.display()
                ));
                (new, false)
            }
            (None, _) => (next_version(root)?, false),
        };
        let lock = lock(&path)?;
        let has_checkpoints = files_in(&path.join(CHECKPOINTS), "safetensors")
            .next()
            .is_some();
        let holds_run = has_checkpoints || has_our_metrics(&path);
        // A launch that fails before its first row leaves its timings alone.
        let has_timings = matches!(Breakdown::read(&path), Ok(Some(_)));
        // One that is killed by then has only begun its events.
        let is_events =
            |it: fs::DirEntry| it.file_name().as_encoded_bytes().starts_with(b"events.");
        let is_new = !holds_run && !entries_of(&path).any(is_events);
        let ours = match has_timings {
            true => &[METRICS][..],
            false => &[METRICS, TABLES, Breakdown::FILE],
        };
        let mut ours = ours.iter().map(|name| path.join(name));
        if let Some(file) = ours.find(|file| !holds_run && file.exists()) {
            return Err(bad_input(format_args!(
                "the run would replace {}\n  help: move that file, or choose another --out",
                file.display()
            )));
        }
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
            is_new,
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
        write(&self.path.join(name), text)
    }

    /// Writes `text` as `name`, or beside a user's file of that name. It replaces what an earlier
    /// launch may have written, which `is_ours` tells by the text.
    pub fn keep_file(&self, name: &str, text: &str, is_ours: fn(&str) -> bool) -> Result<()> {
        let (first, second) = (self.path.join(name), second_choice(&self.path, name));
        let is_replaceable = |old: String| old == text || (!self.is_new && is_ours(&old));
        if second.exists() {
            return write(&second, text);
        }
        if !first.exists() || fs::read_to_string(&first).is_ok_and(is_replaceable) {
            return write(&first, text);
        }
        tell(format_args!(
            "{} stays as it is, and the run's own is {}",
            first.display(),
            second.display()
        ));
        write(&second, text)
    }

    /// Renames the best checkpoint, which those from `step` on cannot be compared with.
    pub fn set_best_aside(&self, step: u64) -> Result<()> {
        let [best, aside] =
            [BEST, &format!("{BEST}-until-step-{step}")].map(|it| checkpoint_in(&self.path, it));
        if best.exists() {
            fs::rename(&best, &aside)
                .with_context(|| format!("cannot rename {}", best.display()))?;
            warn(format_args!(
                "the run is now validated in another way, so its best checkpoint so far is kept as {}",
                aside.display()
            ));
        }
        Ok(())
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    write_atomically(path, |file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn has_our_metrics(folder: &Path) -> bool {
    let header = File::open(folder.join(METRICS)).map(|file| BufReader::new(file).lines().next());
    match header {
        Ok(Some(Ok(line))) => line
            .trim_start_matches('\u{feff}')
            .starts_with("epoch,step,lr"),
        Ok(None) => true,
        _ => false,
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
    folder.parent().map(without_verbatim_prefix)
}

/// On Windows a canonical path starts with `\\?\`, which many programs cannot open.
fn without_verbatim_prefix(path: &Path) -> PathBuf {
    let plain = path.to_str().and_then(|text| text.strip_prefix(r"\\?\"));
    let plain = plain.map(Path::new).filter(|plain| same(plain, path));
    plain.unwrap_or(path).into()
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

/// Creates `version_N` in `runs`, one past the highest that there is.
fn next_version(runs: &Path) -> Result<PathBuf> {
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
