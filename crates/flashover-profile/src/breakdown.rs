//! A run's time in a few parts, as its folder keeps it.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::{Machine, Stage, Verdict};

const VERSION: u64 = 1;
const MAX_OPS: usize = 10;

/// What a loop has spent its time on. No two overlap.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Times {
    /// Waiting for the batches of steps.
    pub data: Duration,
    /// Waiting for other replicas in steps.
    pub communication: Duration,
    /// The rest of the steps.
    pub compute: Duration,
    /// Validating between the steps of a fit.
    pub validation: Duration,
    /// Writing checkpoints.
    pub saving: Duration,
    /// Anything else.
    pub other: Duration,
}

impl Times {
    /// All of it.
    pub fn total(&self) -> Duration {
        self.steps() + self.validation + self.saving + self.other
    }

    pub(crate) fn steps(&self) -> Duration {
        self.data + self.communication + self.compute
    }
}

/// Where a run's time went, and what limits it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakdown {
    version: u64,
    /// They add up to the whole time.
    pub parts: Vec<Part>,
    /// If ops were recorded, the costliest ones and then all the rest, in seconds a step.
    pub ops: Vec<Part>,
    /// The conclusion.
    pub verdict: Verdict,
}

/// A named amount of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// What it went to.
    pub name: String,
    /// How much it is.
    pub seconds: f64,
}

impl Part {
    fn new(name: impl Into<String>, seconds: f64) -> Self {
        let name = name.into();
        Self { name, seconds }
    }
}

impl Breakdown {
    /// Its name in a run folder.
    pub const FILE: &str = "timing.json";

    /// That of a run which no profiler has watched.
    #[doc(hidden)]
    pub fn new(times: &Times, machine: &Machine) -> Self {
        Self::with_ops(times, machine, None)
    }

    /// `stage` has a row for each op, the costliest first.
    pub(crate) fn with_ops(times: &Times, machine: &Machine, stage: Option<&Stage>) -> Self {
        let communication = Some(times.communication).filter(|time| !time.is_zero());
        let parts = [
            ("data wait", Some(times.data)),
            ("compute", Some(times.compute)),
            ("communication", communication),
            ("validation", Some(times.validation)),
            ("saving", Some(times.saving)),
            ("other", Some(times.other)),
        ];
        let part = |(name, time): (_, Option<Duration>)| Some(Part::new(name, time?.as_secs_f64()));
        Self {
            version: VERSION,
            parts: parts.into_iter().filter_map(part).collect(),
            ops: stage.map(costliest).unwrap_or_default(),
            verdict: Verdict::new(times, machine, stage),
        }
    }

    /// That of the latest launch in `run_dir`, if it has left one.
    pub fn read(run_dir: &Path) -> io::Result<Option<Self>> {
        let text = match fs::read_to_string(run_dir.join(Self::FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let value: serde_json::Value = serde_json::from_str(&text)?;
        if let Some(version) = value["version"].as_u64().filter(|&it| it > VERSION) {
            let cause = format!("its format {version} is of a later Flashover");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        Ok(Some(serde_json::from_value(value)?))
    }
}

/// The text of its file.
impl fmt::Display for Breakdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?;
        writeln!(f, "{json}")
    }
}

fn costliest(stage: &Stage) -> Vec<Part> {
    let steps = stage.steps as f64;
    let (first, rest) = stage.ops.split_at(stage.ops.len().min(MAX_OPS));
    let mut parts: Vec<_> = (first.iter())
        .map(|row| Part::new(row.label(), row.self_seconds / steps))
        .collect();
    if !rest.is_empty() {
        let seconds: f64 = rest.iter().map(|row| row.self_seconds).sum();
        parts.push(Part::new("the rest", seconds / steps));
    }
    parts
}
