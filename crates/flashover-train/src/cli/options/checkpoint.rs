use std::path::PathBuf;

use clap::Args;

use crate::{Result, Resume};

/// The options that name a run folder and a checkpoint to continue or evaluate.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Run folder")]
pub struct CheckpointOptions {
    /// The folder for checkpoints, logs and the config [default: runs/version_N]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// The checkpoint to resume from; `auto` is the last one in --out, if any
    #[arg(long, visible_alias = "ckpt-path", value_name = "FILE|auto")]
    resume: Option<PathBuf>,
}

impl CheckpointOptions {
    pub(super) fn resume(&self) -> Resume {
        Resume::named(self.resume.clone())
    }

    /// The file that `--resume` names, if any.
    pub fn checkpoint(&self) -> Result<Option<PathBuf>> {
        self.resume().checkpoint(self.out.as_deref())
    }
}
