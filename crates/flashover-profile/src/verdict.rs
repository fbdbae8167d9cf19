//! What limits a run, and what would help.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Machine, OpRow, Stage, Times};

/// From this share on, a wait or a side task is worth acting on.
const NOTABLE: f64 = 0.2;

/// What a run's steps are limited by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Bottleneck {
    /// The loader.
    Data,
    /// The device's arithmetic.
    Compute,
    /// The bandwidth of the device's memory. Only a profile of ops tells it from compute.
    Memory,
    /// The exchange between replicas.
    Communication,
}

impl Bottleneck {
    /// The name of the variant, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Compute => "compute",
            Self::Memory => "memory",
            Self::Communication => "communication",
        }
    }
}

/// The conclusion from a run's times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// What limits the steps.
    pub limit: Bottleneck,
    /// Plain sentences: first the finding, then what would help.
    pub lines: Vec<String>,
}

fn share(part: Duration, whole: Duration) -> f64 {
    part.div_duration_f64(whole.max(Duration::from_nanos(1)))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Stage {
    /// The share of the steps' time that the chosen rows take.
    fn share_of(&self, chosen: impl Fn(&OpRow) -> bool) -> f64 {
        let rows = self.ops.iter().filter(|row| chosen(row));
        rows.fold(0.0, |sum, row| sum + row.self_seconds) / self.seconds
    }
}

impl Verdict {
    pub(crate) fn new(times: &Times, machine: &Machine, stage: Option<&Stage>) -> Self {
        let [data, communication] = [times.data, times.communication];
        let [data, communication] = [data, communication].map(|wait| share(wait, times.steps()));
        let bound_by = |limit| stage.map_or(0.0, |it| it.share_of(|row| row.bound == Some(limit)));
        let [memory, compute] = [Bottleneck::Memory, Bottleneck::Compute].map(bound_by);
        let (limit, finding, advice) = if data >= NOTABLE && data >= communication {
            let finding = format!("steps wait for batches {} of the time", percent(data));
            let advice = "more --workers if cores are free, or --cache memory if the images fit; \
                          `bench data` times the loader alone";
            (Bottleneck::Data, finding, advice.into())
        } else if communication >= NOTABLE {
            let share = percent(communication);
            let finding = format!("steps wait for other replicas {share} of the time");
            let advice = "--accumulate-grad-batches or a larger --batch-size";
            (Bottleneck::Communication, finding, advice.into())
        } else if memory > 0.5 && memory > compute {
            let share = percent(memory);
            let finding = format!("{share} of a step goes to ops that its bandwidth bounds");
            let own = "a smaller --batch-size or --image-size, so that more stays in the caches";
            (Bottleneck::Memory, finding, remedies(machine, own))
        } else {
            let finding = format!(
                "steps spend {} of their time computing",
                percent(share(times.compute, times.steps()))
            );
            let own = "a smaller --image-size or --arch";
            (Bottleneck::Compute, finding, remedies(machine, own))
        };
        let mut lines = vec![
            format!("This run is limited by {}: {finding}.", limit.name()),
            format!("Try {advice}."),
        ];
        if let (Some(stage), Bottleneck::Compute | Bottleneck::Memory) = (stage, limit) {
            lines.extend(on_ops(stage));
        }
        lines.extend(on_side_tasks(times));
        Self { limit, lines }
    }
}

/// The options that make any step faster and are not yet in use, and then `last`.
fn remedies(machine: &Machine, last: &str) -> String {
    match (machine.gpu, machine.mixed_precision) {
        // Mixed precision saves memory on a CPU, but no time.
        (false, _) if machine.supports_gpu => format!("--device gpu, or {last}"),
        (true, false) => format!("--precision 16-mixed, or {last}"),
        _ => last.into(),
    }
}

fn on_ops(stage: &Stage) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(row) = stage.ops.iter().find(|row| row.is_op) {
        let share = percent(row.self_seconds / stage.seconds);
        let against = row
            .bound
            .zip(row.share_of_limit)
            .map(|(bound, share)| format!(", at {} of the {} limit", percent(share), bound.name()));
        let (name, against) = (&row.name, against.unwrap_or_default());
        lines.push(format!(
            "The costliest op is {name}: {share} of a step{against}."
        ));
    }
    let update = stage.share_of(|row| row.is_op && row.name.ends_with("_update"));
    if update >= NOTABLE {
        lines.push(format!(
            "Updating the weights takes {} of a step: a larger --batch-size spreads that cost.",
            percent(update)
        ));
    }
    let unnamed = stage.share_of(|row| !row.is_op && row.name != "data wait");
    if unnamed >= NOTABLE {
        lines.push(format!(
            "Burn's own ops and other code take {} of a step: spans around them show which.",
            percent(unnamed)
        ));
    }
    lines
}

fn on_side_tasks(times: &Times) -> impl Iterator<Item = String> {
    let tasks = [
        (
            times.validation,
            "Validating",
            "--check-val-every-n-epoch or --limit-val-batches",
        ),
        (times.saving, "Saving", "an --out on a faster disk"),
    ];
    tasks.into_iter().filter_map(|(time, task, advice)| {
        let share = share(time, times.total());
        (share >= NOTABLE)
            .then(|| format!("{task} takes {} of the run: try {advice}.", percent(share)))
    })
}
