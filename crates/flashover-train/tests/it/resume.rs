use std::fs;
use std::time::Duration;

use anyhow::ensure;
use flashover_data::{BoxError, Dataset, Loader, SampleRng};
use flashover_nn::optim::{Adam, Monitor, Optimizer, Schedule, Sgd};
use flashover_train::{Event, Result, Resume, StopReason, TrainerBuilder, callbacks};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::tempdir;

use crate::tasks::*;

fn fit(trainer: TrainerBuilder) -> Result<StopReason> {
    let mut trainer = trainer.resume(Resume::Auto).build()?;
    Ok(trainer.fit(Regressor::new(), jittered())?.stop_reason)
}

#[test]
fn a_run_paused_after_every_step_equals_an_unbroken_one() -> Result<()> {
    let (unbroken, paused) = (tempdir()?, tempdir()?);
    fit(twenty_steps(unbroken.path()))?;
    for steps in 0..20 {
        assert_eq!(
            fit(twenty_steps(paused.path()).max_steps(steps))?,
            StopReason::MaxSteps
        );
        assert_eq!(checkpoint(paused.path(), "last").step(), Some(steps));
    }
    assert_eq!(fit(twenty_steps(paused.path()))?, StopReason::MaxEpochs);
    assert_same_run(paused.path(), unbroken.path());
    let steps: Vec<_> = rows(paused.path())
        .iter()
        .map(|row| row["step"] as u64)
        .collect();
    assert_eq!(steps, [3, 5, 6, 9, 10, 12, 15, 18, 20]);
    Ok(())
}

#[test]
fn a_resumed_run_keeps_its_own_seed() -> Result<()> {
    let (unbroken, paused, other) = (tempdir()?, tempdir()?, tempdir()?);
    fit(twenty_steps(unbroken.path()))?;
    fit(twenty_steps(paused.path()).max_steps(13))?;
    fit(twenty_steps(paused.path()).seed(99))?;
    assert_same_run(paused.path(), unbroken.path());
    fit(twenty_steps(other.path()).seed(99))?;
    assert_ne!(rows(other.path()), rows(unbroken.path()));
    Ok(())
}

#[test]
fn a_time_limit_only_pauses() -> Result<()> {
    let (unbroken, paused) = (tempdir()?, tempdir()?);
    fit(twenty_steps(unbroken.path()))?;
    let slow = callbacks::from_fn(|event, _| {
        if event == Event::StepEnd {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    });
    let limited = twenty_steps(paused.path()).max_time(Duration::from_millis(100));
    assert_eq!(fit(limited.callback(slow))?, StopReason::MaxTime);
    fit(twenty_steps(paused.path()))?;
    assert_same_run(paused.path(), unbroken.path());
    Ok(())
}

#[test]
fn warm_up_and_cosine_resume_at_the_rates_of_an_unbroken_run() -> Result<()> {
    let rates = |pauses: &[u64]| -> Result<Vec<f64>> {
        let folder = tempdir()?;
        for &steps in pauses {
            let optimizer = Optimizer::from(Sgd::new(0.1)).schedule(Schedule::cosine().warmup(3));
            let trainer = saving(folder.path())
                .max_epochs(10)
                .max_steps(steps)
                .log_every_n_steps(1);
            trainer
                .resume(Resume::Auto)
                .build()?
                .fit(Slope::with(optimizer), ones(2))?;
        }
        Ok(rows(folder.path()).iter().map(|row| row["lr"]).collect())
    };
    let resumed = rates(&[9, 20])?;
    assert_eq!(resumed, rates(&[20])?);
    assert_close(resumed[0], 0.1 / 7.0);
    assert_close(resumed[6], 0.1);
    assert_close(resumed[13], 0.05);
    Ok(())
}

#[test]
fn the_plateau_schedule_remembers_what_it_has_seen() -> Result<()> {
    let folder = tempdir()?;
    for steps in 1..=6 {
        let schedule = Schedule::plateau_with(Monitor::min("val_mean"), 0.5, 1);
        let task = Slope::with(Optimizer::from(Sgd::new(1.0)).schedule(schedule));
        saving(folder.path())
            .max_steps(steps)
            .resume(Resume::Auto)
            .build()?
            .fit(task, ones(1))?;
    }
    let rates: Vec<_> = rows(folder.path()).iter().map(|row| row["lr"]).collect();
    assert_eq!(rates, [1.0, 1.0, 1.0, 0.5, 0.5, 0.25]);
    Ok(())
}

#[test]
fn a_finished_run_is_left_as_it_is_unless_it_gets_more_epochs() -> Result<()> {
    let folder = tempdir()?;
    let launch = |epochs| {
        saving(folder.path())
            .max_epochs(epochs)
            .resume(Resume::Auto)
            .build()?
            .fit(Slope::new(), ones(2))
    };
    let first = launch(2)?;
    let files = fs::read_dir(&folder)?.count();
    let again = launch(2)?;
    assert_eq!((again.steps, again.task.value()), (4, first.task.value()));
    assert_eq!(again.metrics, first.metrics);
    assert_eq!(fs::read_dir(&folder)?.count(), files);
    assert_eq!(launch(3)?.steps, 6);
    Ok(())
}

#[test]
fn another_model_or_optimizer_is_refused_and_overwrites_nothing() -> Result<()> {
    let folder = tempdir()?;
    let trainer = |text| {
        saving(folder.path())
            .max_steps(1)
            .resume(Resume::Auto)
            .run_file("config.yaml", text)
            .build()
    };
    trainer("first")?.fit(Slope::new(), ones(2))?;
    assert_refused(
        trainer("second")?.fit(Slope::with(Adam::new(0.1)), ones(2)),
        "the saved optimizer is sgd",
    );
    assert_refused(
        trainer("second")?.fit(Regressor::new(), ones(2)),
        "missing: hidden",
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("config.yaml"))?,
        "first"
    );
    Ok(())
}

struct BrokenAt(usize);

impl Dataset for BrokenAt {
    type Item = f32;

    fn len(&self) -> usize {
        8
    }

    fn item(&self, index: usize, _: &mut SampleRng) -> Result<f32, BoxError> {
        if index == self.0 {
            Err("a broken sample".into())
        } else {
            Ok(1.0)
        }
    }
}

#[test]
fn a_broken_sample_saves_the_steps_before_it() -> Result<()> {
    let folder = tempdir()?;
    let launch = |broken| {
        let trainer = saving(folder.path())
            .max_epochs(1)
            .accumulate_grad_batches(2)
            .resume(Resume::Auto);
        trainer.build()?.fit(
            Slope::new(),
            Loader::builder(BrokenAt(broken)).batch_size(1).build(),
        )
    };
    assert!(
        launch(5)
            .unwrap_err()
            .to_string()
            .contains("a broken sample")
    );
    assert_eq!(checkpoint(folder.path(), "last").step(), Some(2));
    let fitted = launch(99)?;
    assert_close(fitted.task.value(), 0.6);
    assert_close(fitted.metrics.get("train_loss").unwrap(), 0.85);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_failure_at_any_event_resumes_to_the_same_run(at in 0..40usize, every in 1..8u64) {
        let (unbroken, broken) = (tempdir()?, tempdir()?);
        let trainer = |folder| twenty_steps(folder).validate_every_n_steps(every).checkpoint_every(2);
        fit(trainer(unbroken.path())).unwrap();
        let mut events = 0;
        let failure = callbacks::from_fn(move |event, _| {
            // Within a step, a failure is saved with the statistics of its batches so far.
            events += usize::from(!matches!(event, Event::BatchStart | Event::BatchEnd | Event::BeforeOptimizerStep));
            ensure!(events <= at, "a planned failure");
            Ok(())
        });
        let _ = fit(trainer(broken.path()).callback(failure));
        fit(trainer(broken.path())).unwrap();
        assert_same_run(broken.path(), unbroken.path());
    }

    #[test]
    fn every_sample_is_used_once_when_the_batch_size_changes(sizes in [1..9usize, 1..9usize], steps in 1..4u64) {
        let (folder, values) = (tempdir()?, [1.0; 23]);
        let mut samples = 0;
        for (size, steps) in sizes.into_iter().zip([steps, 100]) {
            let (callback, seen) = record(Event::StepEnd, |context| context.timing().samples);
            let trainer = saving(folder.path()).max_epochs(1).max_steps(steps).resume(Resume::Auto).callback(callback);
            trainer.build().unwrap().fit(Slope::new(), numbers(&values, size)).unwrap();
            samples += seen.try_iter().sum::<usize>();
        }
        prop_assert_eq!(samples, values.len());
    }
}
