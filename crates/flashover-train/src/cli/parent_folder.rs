//! The folder of several runs that belong together.

use std::path::PathBuf;

use super::{Machine, Settings, yaml};
use crate::run_folder::{CONFIG, RunFolder};
use crate::{Result, Resume};

/// A folder that is chosen like a run's, and locked for as long as this lives.
#[derive(Debug)]
pub struct ParentFolder {
    /// The same on every rank.
    pub path: PathBuf,
    /// Only rank 0 has it.
    _lock: Option<RunFolder>,
}

impl ParentFolder {
    /// Opens `--out`, or the next `version_N`. A folder that `is_new` gets the config.
    pub fn open(settings: &Settings, machine: &Machine, is_new: bool) -> Result<Self> {
        let root = settings.path("default_root_dir").unwrap_or("runs".into());
        let open = || RunFolder::open(&root, settings.path("out").as_deref(), &Resume::No);
        let folder = machine.is_first().then(open).transpose()?;
        if let Some(folder) = folder.as_ref().filter(|_| is_new) {
            folder.keep_file(
                CONFIG,
                &yaml::write(settings.run_config()),
                yaml::is_run_config,
            )?;
        }
        let own = folder.as_ref().map(|it| it.path.display().to_string());
        let told = machine.processes().follow(own)?;
        Ok(Self {
            path: told.unwrap_or_default().into(),
            _lock: folder,
        })
    }
}
