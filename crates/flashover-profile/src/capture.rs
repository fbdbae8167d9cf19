//! A finished recording.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::store::{PhaseLog, StageLog, Store};
use crate::{Machine, Profile, Profiler, Times, trace};

/// All that a [`Recording`](crate::Recording) has gathered.
#[derive(Debug)]
pub struct Capture {
    pub(crate) profiler: Profiler,
    pub(crate) start: Instant,
    pub(crate) time: Duration,
    pub(crate) phases: Vec<PhaseLog>,
    /// Those with at least one recorded step.
    pub(crate) stages: Vec<StageLog>,
}

impl Capture {
    /// Leaves `store` usable, since a helper may outlive the recording.
    pub(crate) fn take(store: &mut Store) -> Self {
        store.window = None;
        let take = |stage: &mut StageLog| StageLog {
            events: std::mem::take(&mut stage.events),
            ..*stage
        };
        let stages = store.stages.iter_mut().map(take);
        Self {
            profiler: store.profiler.clone(),
            start: store.start,
            time: store.start.elapsed(),
            phases: store.phases.clone(),
            stages: stages.filter(|stage| !stage.events.is_empty()).collect(),
        }
    }

    /// Whether any step's ops were recorded.
    pub fn has_ops(&self) -> bool {
        !self.stages.is_empty()
    }

    /// The folder given to [`Profiler::traces`].
    pub fn trace_folder(&self) -> Option<&Path> {
        self.profiler.traces.as_deref()
    }

    /// The tables, and the verdict on a run that spent these `times` on `machine`.
    pub fn profile(&self, times: &Times, machine: &Machine) -> Profile {
        Profile::new(self, times, machine)
    }

    /// Writes a trace of each stage into `folder`, as `STAGE.rankN.pt.trace.json`.
    pub fn write_traces(&self, folder: &Path, rank: usize) -> io::Result<Vec<PathBuf>> {
        let write = |stage: &StageLog| {
            fs::create_dir_all(folder)?;
            let path = folder.join(format!("{}.rank{rank}.pt.trace.json", stage.name));
            let mut file = BufWriter::new(File::create(&path)?);
            trace::write(&mut file, stage, self.start, rank)?;
            file.flush().map(|()| path)
        };
        self.stages.iter().map(write).collect()
    }
}
