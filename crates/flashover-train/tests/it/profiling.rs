use std::fs;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use burn::module::Module;
use burn::tensor::{Device, Tensor, activation};
use flashover_data::{BoxError, Dataset, Loader, SampleRng};
use flashover_nn::layers::Linear;
use flashover_nn::optim::{Optimizers, Sgd};
use flashover_profile::{Bottleneck, Breakdown, Phase, Profiler, span};
use flashover_train::{Event, Result, Resume, Step, Task, callbacks};
use tempfile::tempdir;

use crate::tasks::{
    Regressor, Slope, assert_same_run, jittered, ones, quiet, saving, twenty_steps,
};

#[track_caller]
fn phase<'a>(phases: &'a [Phase], path: &[&str]) -> &'a Phase {
    let found = phases.iter().find(|phase| phase.name == path[0]);
    let found = found.unwrap_or_else(|| panic!("no {path:?} in {phases:#?}"));
    match &path[1..] {
        [] => found,
        rest => phase(&found.inner, rest),
    }
}

#[test]
fn a_profiler_times_each_phase_and_hook_and_changes_no_result() -> Result<()> {
    let (plain, watched) = (tempdir()?, tempdir()?);
    let mut trainer = twenty_steps(plain.path()).build()?;
    assert!(trainer.fit(Regressor::new(), jittered())?.profile.is_none());
    let trainer = twenty_steps(watched.path()).profiler(Profiler::ops());
    let fitted = trainer.build()?.fit(Regressor::new(), jittered())?;
    assert_same_run(watched.path(), plain.path());

    let profile = fitted.profile.unwrap();
    for (path, calls) in [
        (&["step"][..], 20),
        (&["step", "data wait"], 36),
        (&["step", "training_step"], 36),
        (&["step", "backward"], 36),
        (&["step", "optimizer_step"], 20),
        (&["step", "hook StepEnd", "WeightAveraging"], 20),
        (&["validation", "step", "validation_step"], 12),
        (&["save checkpoints"], 8),
    ] {
        assert_eq!(phase(&profile.phases, path).calls, calls, "{path:?}");
    }
    assert_eq!(phase(&profile.loader_phases, &["collate"]).calls, 36);
    let tables = fs::read_to_string(watched.path().join("profile.txt"))?;
    assert_eq!(tables.trim_end(), profile.to_string());
    assert_eq!(Breakdown::read(watched.path())?, Some(profile.breakdown));
    Ok(())
}

#[derive(Module, Debug)]
struct Mixed {
    blocks: Vec<Linear>,
}

impl Task for Mixed {
    type Batch = Vec<f32>;

    fn training_step(&self, _: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        let hidden = self.blocks[0].forward(Tensor::<2>::ones([5, 2], step.device()));
        let hidden = {
            let _span = span("squash");
            activation::tanh(hidden)
        };
        Ok(self.blocks[1].forward(hidden).mean())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.1).into()
    }
}

#[test]
fn a_users_module_shows_its_layers_its_spans_and_the_rest_even_when_resumed() -> Result<()> {
    let folder = tempdir()?;
    for epochs in [1, 2] {
        let blocks =
            [(2, 3), (3, 4)].map(|(ins, outs)| Linear::new(ins, outs).init(&Device::flex()));
        let trainer = saving(folder.path())
            .resume(Resume::Auto)
            .max_epochs(epochs);
        let trainer = trainer
            .limit_val_batches(0)
            .profiler(Profiler::ops().by_module(true));
        let fitted = trainer.build()?.fit(
            Mixed {
                blocks: blocks.into(),
            },
            ones(1),
        )?;
        let profile = fitted.profile.unwrap();
        let flops = |name: &str, module: &str| {
            let mut rows = profile.stages[0].ops.iter();
            let row = rows.find(|row| row.name == name && row.module.as_deref() == Some(module));
            row.unwrap().flops
        };
        // The first layer's input needs no gradient.
        assert_eq!(
            ["linear", "linear_backward"].map(|it| flops(it, "blocks.0")),
            [60, 60]
        );
        assert_eq!(
            ["linear", "linear_backward"].map(|it| flops(it, "blocks.1")),
            [120, 240]
        );
        let text = profile.to_string();
        for row in [
            "[squash]",
            "[other ops in training_step]",
            "[other ops in backward]",
        ] {
            assert!(text.contains(row), "{text}");
        }
    }
    Ok(())
}

/// Lets one side of a run take nineteen times as long as all the rest, however busy the machine.
#[derive(Clone)]
struct Hog(Arc<Mutex<(Instant, Duration)>>);

impl Hog {
    fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), Duration::ZERO))))
    }

    fn take_time(&self) {
        let (start, taken) = &mut *self.0.lock().unwrap();
        let before = Instant::now();
        sleep(
            (19 * (before - *start - *taken))
                .saturating_sub(*taken)
                .min(Duration::from_secs(1)),
        );
        *taken += before.elapsed();
    }

    fn share(&self) -> f64 {
        let (start, taken) = *self.0.lock().unwrap();
        taken.div_duration_f64(start.elapsed())
    }
}

struct Slow(Option<Hog>);

impl Dataset for Slow {
    type Item = f32;

    fn len(&self) -> usize {
        5
    }

    fn item(&self, _: usize, _: &mut SampleRng) -> Result<f32, BoxError> {
        self.0.iter().for_each(Hog::take_time);
        Ok(1.0)
    }
}

/// The verdict on a run of which the loader, or else the steps, took at least 85%.
fn verdict(is_starved: bool) -> Result<Bottleneck> {
    for _ in 0..100 {
        let hog = Hog::new();
        let (loading, computing) = (
            is_starved.then(|| hog.clone()),
            (!is_starved).then(|| hog.clone()),
        );
        let work = callbacks::from_fn(move |event, _| {
            computing
                .iter()
                .filter(|_| event == Event::BatchEnd)
                .for_each(Hog::take_time);
            Ok(())
        });
        let loader = Loader::builder(Slow(loading)).batch_size(1).workers(0);
        let trainer = quiet().max_epochs(1).profiler(Profiler::simple());
        let fitted = trainer
            .callback(work)
            .build()?
            .fit(Slope::new(), loader.build())?;
        // The system may have held the run up after the hog's last turn.
        if hog.share() > 0.85 {
            return Ok(fitted.profile.unwrap().breakdown.verdict.limit);
        }
    }
    anyhow::bail!("the hog never got its share")
}

#[test]
fn a_starved_run_and_one_bound_by_compute_get_their_verdicts() -> Result<()> {
    assert_eq!(verdict(true)?, Bottleneck::Data);
    assert_eq!(verdict(false)?, Bottleneck::Compute);
    Ok(())
}

#[test]
fn every_run_leaves_its_timings_and_a_failed_one_its_traces_too() -> Result<()> {
    let (plain, failed) = (tempdir()?, tempdir()?);
    saving(plain.path())
        .max_epochs(1)
        .build()?
        .fit(Slope::new(), ones(2))?;
    let parts = Breakdown::read(plain.path())?.unwrap().parts;
    let names: Vec<_> = parts.iter().map(|part| &part.name).collect();
    assert_eq!(
        names,
        ["data wait", "compute", "validation", "saving", "other"]
    );
    assert!(
        parts[1..4].iter().all(|part| part.seconds > 0.0),
        "{parts:?}"
    );
    assert!(!plain.path().join("traces").exists());

    let fault = callbacks::from_fn(|event, _| {
        anyhow::ensure!(event != Event::StepEnd, "a fault");
        Ok(())
    });
    let trainer = saving(failed.path())
        .profiler(Profiler::ops())
        .callback(fault);
    assert!(trainer.build()?.fit(Slope::new(), ones(2)).is_err());
    assert!(
        failed
            .path()
            .join("traces/training_step.rank0.pt.trace.json")
            .exists()
    );
    Ok(())
}
