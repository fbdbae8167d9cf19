//! Mixed precision and loss scaling.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_nn::layers::{BatchNorm2d, Conv2d, conv_norm};
use flashover_nn::ops::Activation;
use flashover_nn::optim::{Clip, Lbfgs, LossScale, Optimizer, Optimizers, Schedule, Sgd};
use flashover_nn::random;
use flashover_nn::state::StateDict;
use flashover_train::callbacks::WeightAveraging;
use flashover_train::{Data, Event, Precision, Result, Resume, Step, Task, TrainerBuilder};
use tempfile::tempdir;

use crate::tasks::*;

/// A batch is one number that multiplies the loss, so a large one overflows `f16`.
#[derive(Module, Debug)]
struct Normed {
    conv: Conv2d,
    norm: BatchNorm2d,
    input: Param<Tensor<4>>,
    automatic: bool,
}

const OVERFLOW: f32 = 1e9;

impl Normed {
    fn new(automatic: bool) -> Self {
        random::seed(0);
        let device = Device::flex();
        Self {
            conv: Conv2d::new(2, 3).init(&device),
            norm: BatchNorm2d::new(3).init(&device),
            input: Param::from_tensor(random::normal([2, 2, 2, 2], &device)),
            automatic,
        }
    }
}

impl Task for Normed {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, _: &mut Step) -> Result<Tensor<1>> {
        let output = conv_norm(self.input.val(), &self.conv, &self.norm);
        Ok(output.activate(Activation::Silu).mean() * batch[0])
    }

    fn configure_optimizers(&self) -> Optimizers {
        let halving = Schedule::custom(|progress| 0.5f64.powi(progress.step as i32));
        let sgd = Optimizer::from(Sgd::new(0.1).momentum(0.9));
        sgd.schedule(halving).into()
    }

    fn automatic_optimization(&self) -> bool {
        self.automatic
    }
}

fn batches(factors: &[f32]) -> Data<Vec<f32>> {
    Data::new().train(numbers(factors, 1))
}

fn half(trainer: TrainerBuilder, scale: LossScale) -> TrainerBuilder {
    let trainer = trainer.max_epochs(1).precision(Precision::F16Mixed);
    trainer.loss_scale(scale)
}

#[test]
fn a_skipped_step_leaves_statistics_schedule_and_average_as_they_were() -> Result<()> {
    for (automatic, averaged) in [(true, false), (true, true), (false, true)] {
        let fit = |factors: &[f32]| -> Result<_> {
            let mut trainer = half(quiet(), LossScale::fixed(128.0));
            if averaged {
                trainer = trainer.callback(WeightAveraging::ema(0.5));
            }
            let fitted = trainer
                .build()?
                .fit(Normed::new(automatic), batches(factors))?;
            Ok((StateDict::of(&fitted.task), fitted.skipped_steps))
        };
        let (clean, disturbed) = (fit(&[1.0; 3])?, fit(&[1.0, OVERFLOW, 1.0, 1.0])?);
        assert!(clean.0 == disturbed.0);
        assert_eq!((clean.1, disturbed.1), (0, 1));
    }
    Ok(())
}

#[test]
fn a_dynamic_scale_halves_on_overflow_and_doubles_after_good_steps() -> Result<()> {
    let (callback, seen) = record(Event::StepEnd, |context| {
        (context.was_skipped(), context.optimizers()[0].loss_scale())
    });
    let trainer = half(quiet(), LossScale::dynamic_from(64.0, 2)).clip(Clip::Value(1.0));
    let factors = [1.0, OVERFLOW, 1.0, 1.0, 1.0, 1.0];
    trainer
        .callback(callback)
        .build()?
        .fit(Normed::new(true), batches(&factors))?;
    let (skipped, scales): (Vec<_>, Vec<_>) = seen.try_iter().unzip();
    assert_eq!(skipped, factors.map(|factor| factor == OVERFLOW));
    assert_eq!(scales, [64.0, 32.0, 32.0, 64.0, 64.0, 128.0].map(Some));
    Ok(())
}

#[test]
fn gradients_are_unscaled_before_they_are_clipped() -> Result<()> {
    for (bound, moved) in [(2.0, 0.1), (0.5, 0.05)] {
        let trainer = half(quiet(), LossScale::fixed(1024.0)).clip(Clip::Norm(bound));
        let fitted = trainer.build()?.fit(Slope::new(), ones(1))?;
        assert_close(fitted.task.value(), 1.0 - moved);
    }
    Ok(())
}

#[test]
fn the_scale_and_the_skipped_steps_are_resumed() -> Result<()> {
    let factors = [OVERFLOW, 1.0, 1.0, OVERFLOW, 1.0, 1.0, 1.0];
    let (unbroken, paused) = (tempdir()?, tempdir()?);
    let fit = |folder, steps| {
        let trainer = half(saving(folder), LossScale::dynamic_from(64.0, 2)).max_steps(steps);
        let mut trainer = trainer.resume(Resume::Auto).build()?;
        trainer.fit(Normed::new(true), batches(&factors))
    };
    fit(unbroken.path(), 7)?;
    for steps in 1..7 {
        fit(paused.path(), steps)?;
    }
    assert_eq!(fit(paused.path(), 7)?.skipped_steps, 2);
    let [paused, unbroken] = [paused.path(), unbroken.path()]
        .map(|folder| StateDict::read(folder.join("checkpoints/last.safetensors")).unwrap());
    assert!(paused == unbroken);
    Ok(())
}

#[test]
fn a_scale_that_always_overflows_is_an_error() -> Result<()> {
    let mut trainer = half(quiet(), LossScale::fixed(1e12)).build()?;
    let error = trainer
        .fit(Normed::new(true), batches(&[1.0; 60]))
        .unwrap_err();
    assert!(error.to_string().contains("50 steps in a row"), "{error}");
    Ok(())
}

#[test]
fn steps_run_in_the_trainers_precision_and_the_thread_gets_its_own_back() -> Result<()> {
    let (callback, seen) = record(Event::BatchStart, |context| context.precision());
    let trainer = quiet().max_epochs(1).precision(Precision::Bf16Mixed);
    let mut trainer = trainer.callback(callback).build()?;
    let fitted = trainer.fit(Slope::new(), ones(1))?;
    trainer.validate(&fitted.task, ones(1))?;
    assert_eq!(
        seen.try_iter().collect::<Vec<_>>(),
        [Precision::Bf16Mixed; 4]
    );
    assert_eq!(Precision::current(), Precision::F32);
    Ok(())
}

#[test]
fn scales_that_cannot_work_are_refused() -> Result<()> {
    let fit = |scale, task| half(quiet(), scale).build()?.fit(task, ones(1));
    assert_refused(fit(LossScale::fixed(0.0), Slope::new()), "loss scale");
    assert_refused(
        fit(LossScale::dynamic(), Slope::with(Lbfgs::new(1.0))),
        "L-BFGS",
    );
    Ok(())
}
