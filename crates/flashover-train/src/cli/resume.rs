//! Which settings a run records, and which a resumed run restores.

use std::path::PathBuf;

use flashover_nn::device::Choice;
use serde_json::Value;

use super::machine::kind;
use super::{Settings, UsageError, warn};
use crate::ranks::Ranks;
use crate::{Checkpoint, Result, Resume};

/// The key of the settings in a checkpoint's metadata.
pub(crate) const CONFIG_KEY: &str = "config";

/// The key of the device's kind, such as `cuda`, in a checkpoint's settings.
const DEVICE_KIND: &str = "device_kind";

/// Options that say where one launch runs. They are not stored, so a stored config starts a new
/// run.
const LAUNCH_KEYS: [&str; 7] = [
    "out",
    "default_root_dir",
    "resume",
    "dist_backend",
    "dist_url",
    "world_size",
    "rank",
];

/// Further options that may differ between the hosts of one run.
const PER_HOST_KEYS: [&str; 10] = [
    "path",
    "images",
    "weights",
    "classes",
    "device",
    "gpu",
    "threads",
    "workers",
    "cache",
    "dist_timeout",
];

/// Limits on one launch. A resumed run that restored them would stop at once.
const LIMIT_KEYS: [&str; 2] = ["max_steps", "max_time"];

/// Profiling applies to one launch, and not to later uses of its checkpoints.
const PROFILER_KEYS: [&str; 3] = ["profiler", "trace", "prof"];

/// Short enough to type again, and for every reader of JSON to hold exactly.
fn draw_seed() -> u64 {
    rand::random::<u32>().into()
}

impl Settings {
    /// Falls back on the settings of the run that saved `checkpoint`.
    ///
    /// The seed, the first epoch and the options in `fixed` made that run what it is, so they are
    /// taken from it even if they were given.
    pub fn resume_from(
        &mut self,
        checkpoint: &Checkpoint,
        fixed: &[&str],
    ) -> Result<(), UsageError> {
        let saved = checkpoint.metadata(CONFIG_KEY);
        saved.map_or(Ok(()), |saved| self.resume_from_config(saved, fixed))
    }

    /// Likewise, from what [`checkpoint_config`](Self::checkpoint_config) gave.
    #[doc(hidden)]
    pub fn resume_from_config(&mut self, saved: &Value, fixed: &[&str]) -> Result<(), UsageError> {
        let given = self.to_json();
        for &key in ["seed", "start_epoch"].iter().chain(fixed) {
            if self.is_set(key) && given[key] != saved[key] {
                let flag = key.replace('_', "-");
                warn(format!("--{flag} is ignored: a resumed run keeps its own"));
            }
            self.set(key, &saved[key])?;
        }
        self.fall_back_on(saved)?;
        match self.command() {
            "fit" => self.keep_device(saved[DEVICE_KIND].as_str()),
            _ => Ok(()),
        }
    }

    /// Where `auto` would now take another kind of device than the run had, it takes the run's.
    fn keep_device(&mut self, had: Option<&str>) -> Result<(), UsageError> {
        let Some(auto) = self.read::<Choice>("device").filter(|it| it.is_auto()) else {
            return Ok(());
        };
        let found = auto
            .find()
            .ok()
            .flatten()
            .map_or("cpu".into(), |it| it.to_string());
        // A run that has not recorded its kind is from before CUDA was in every build.
        let had = had.or((kind(&found) == "cuda").then_some("cpu"));
        match had.filter(|&had| had != kind(&found) && !self.is_set("gpu")) {
            Some(had) => self.set("device", &had.into()),
            None => Ok(()),
        }
    }

    /// The file that `--resume` names, if any.
    pub fn checkpoint(&self) -> Result<Option<PathBuf>> {
        Resume::named(self.path("resume")).checkpoint(self.path("out").as_deref())
    }

    /// Draws a seed unless there is one, so that the run can record it, and seeds the weights that
    /// this thread initialises from here on.
    pub fn seed_everything(&mut self) -> Result<(), UsageError> {
        let seed = self.read("seed").unwrap_or_else(draw_seed);
        flashover_nn::random::seed(seed);
        self.set("seed", &seed.into())
    }

    /// Refuses settings that differ between `processes`, and gives them one seed if they have none.
    pub(super) fn agree(&mut self, processes: &Ranks) -> Result<()> {
        processes.require_same(self.without(&[&LAUNCH_KEYS[..], &PER_HOST_KEYS].concat()))?;
        let seed = processes.follow(draw_seed())?;
        Ok(self.fall_back_on(&serde_json::json!({ "seed": seed }))?)
    }

    /// What a run folder's `config.yaml` holds.
    pub(super) fn run_config(&self) -> Value {
        self.without(&LAUNCH_KEYS)
    }

    /// The settings that a checkpoint stores, and a resumed run restores.
    #[doc(hidden)]
    pub fn checkpoint_config(&self) -> Value {
        let mut config = self.without(
            &[
                &LAUNCH_KEYS[..],
                &LIMIT_KEYS,
                &PROFILER_KEYS,
                &["num_nodes"],
            ]
            .concat(),
        );
        if let Some(kind) = &self.device_kind {
            config[DEVICE_KIND] = kind.as_str().into();
        }
        config
    }

    fn without(&self, keys: &[&str]) -> Value {
        let mut all = self.to_json();
        if let Some(all) = all.as_object_mut() {
            all.retain(|key, _| !keys.contains(&key.as_str()));
        }
        all
    }
}
