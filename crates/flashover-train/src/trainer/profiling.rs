//! Timing every run, and recording those that have a profiler.

use std::path::Path;
use std::time::Instant;

use burn::tensor::Device;
use flashover_nn::device;
use flashover_nn::precision::Precision;
use flashover_profile::{Breakdown, Machine, Profile, Recording, Times};

use super::Settings;
use super::fit::Fit;
use super::run::Run;
use crate::Stage;
use crate::error::warn;
use crate::run_folder::{TABLES, TRACES};

/// A loop from its start on.
pub(super) struct Watch {
    started: Instant,
    recording: Option<Recording>,
}

impl Stage {
    /// The task's method that runs one step.
    pub(super) fn step_name(self) -> &'static str {
        match self {
            Self::Train => "training_step",
            Self::Sanity | Self::Validate => "validation_step",
            Self::Test => "test_step",
            Self::Predict => "predict_step",
        }
    }
}

impl Run<'_> {
    pub fn watch(&mut self, settings: &Settings) -> Watch {
        let recording = settings.profiler.as_ref().map(|it| it.start());
        if let Some(recording) = &recording {
            recording.name_modules(self.task.module_paths());
        }
        self.times = Default::default();
        let started = Instant::now();
        Watch { started, recording }
    }

    /// Ends `watch`, writes any traces, and leaves any profile in the run.
    pub fn sum_up(&mut self, watch: Watch, settings: &Settings) -> Breakdown {
        self.times.other = watch.started.elapsed().saturating_sub(self.times.total());
        let Some(recording) = watch.recording else {
            return Breakdown::new(&self.times, &machine(&settings.device));
        };
        let run_dir = self.shared.run_dir.as_deref();
        let (device, rank) = (&settings.device, self.ranks().rank());
        let profile = conclude_recording(recording, &self.times, device, (run_dir, rank));
        self.profile.insert(profile).breakdown.clone()
    }
}

fn machine(device: &Device) -> Machine {
    let mut machine = Machine::default();
    machine.gpu = device::computes_on_gpu(device);
    machine.supports_gpu = device::may_have_gpu();
    machine.mixed_precision = Precision::current() != Precision::F32;
    machine
}

/// Ends the recording of a loop as a trainer does: measures `device`, writes the traces, and sums
/// up. Call it under the precision that the loop ran in.
#[doc(hidden)]
pub fn conclude_recording(
    recording: Recording,
    times: &Times,
    device: &Device,
    (run_dir, rank): (Option<&Path>, usize),
) -> Profile {
    let (capture, mut machine) = (recording.stop(), machine(device));
    if capture.has_ops() && rank == 0 {
        machine.limits = flashover_nn::profile::limits(device);
    }
    let mut profile = capture.profile(times, &machine);
    let chosen = capture.trace_folder().map(Path::to_owned);
    if let Some(folder) = chosen.or(run_dir.map(|folder| folder.join(TRACES))) {
        match capture.write_traces(&folder, rank) {
            Ok(traces) => profile.traces = traces,
            Err(cause) => warn(format_args!(
                "cannot write traces to {}: {cause}",
                folder.display()
            )),
        }
    }
    profile
}

impl Fit<'_> {
    /// Leaves the launch's timings in the run folder. A run is not failed for their sake.
    pub fn save_timings(&mut self, watch: Watch) {
        let breakdown = self.run.sum_up(watch, self.settings);
        let Some(folder) = &self.folder else { return };
        let tables = self.run.profile.as_ref();
        let written = (folder.write(Breakdown::FILE, &breakdown.to_string())).and(
            tables.map_or(Ok(()), |it| {
                folder.write(TABLES, &format!("{}\n", it.to_string().trim_end()))
            }),
        );
        if let Err(error) = written {
            warn(format_args!("{error:#}"));
        }
    }
}
