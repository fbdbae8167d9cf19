use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_data::Loader;
use flashover_nn::optim::{Clip, Lbfgs, Optimizer, Optimizers, Schedule, Sgd};
use flashover_nn::state::StateDict;
use flashover_train::{Event, Limit, Result, Sequence, Stage, Step, Task, TrainerBuilder};

use crate::tasks::*;

#[test]
fn an_epochs_last_step_averages_the_batches_that_it_has() -> Result<()> {
    let (callback, losses) = record(Event::StepEnd, |context| {
        context.metrics().get("train_loss")
    });
    let trainer = quiet()
        .max_epochs(1)
        .accumulate_grad_batches(4)
        .log_every_n_steps(1)
        .callback(callback);
    let fitted = trainer.build()?.fit(Slope::new(), ones(5))?;
    assert_eq!(fitted.steps, 2);
    assert_close(fitted.task.value(), 0.8);
    assert_eq!(losses.recv()?, Some(1.0), "the logged loss is not divided");
    Ok(())
}

#[test]
fn clipping_applies_to_the_accumulated_gradient() -> Result<()> {
    for (clip, expected) in [
        (Clip::Norm(2.0), 0.8),
        (Clip::Value(2.5), 0.75),
        (Clip::Norm(9.0), 0.7),
    ] {
        let trainer = quiet().max_epochs(1).accumulate_grad_batches(2).clip(clip);
        assert_close(
            trainer
                .build()?
                .fit(Slope::new(), numbers(&[10.0, -4.0], 1))?
                .task
                .value(),
            expected,
        );
    }
    Ok(())
}

#[test]
fn automatic_and_manual_optimization_give_the_same_weights() -> Result<()> {
    let weights = |automatic| -> Result<_> {
        let fitted = quiet()
            .max_epochs(3)
            .build()?
            .fit(Regressor::with(4, automatic), jittered())?;
        Ok((StateDict::of(&fitted.task), fitted.metrics))
    };
    assert_eq!(weights(true)?, weights(false)?);
    assert_ne!(weights(true)?.0, StateDict::of(&Regressor::new()));
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_refused_before_training() -> Result<()> {
    let fit = |trainer: TrainerBuilder| trainer.build()?.fit(Slope::new(), ones(3));
    assert_refused(
        fit(quiet().accumulate_grad_batches(0)),
        "accumulate_grad_batches",
    );
    assert_refused(fit(quiet().clip(Clip::Norm(-1.0))), "clip");
    assert_refused(fit(quiet().limit_val_batches(1.5)), "limit_val_batches");
    assert_refused(fit(quiet().limit_train_batches(0)), "nothing to train on");

    let mut clipping = quiet().clip(Clip::Norm(1.0)).build()?;
    assert_refused(
        clipping.fit(Regressor::with(4, false), ones(3)),
        "manual optimization",
    );
    assert_refused(
        clipping.fit(Slope::with(Lbfgs::new(1.0)), ones(3)),
        "L-BFGS",
    );
    assert_refused(clipping.fit(Slope::new(), numbers(&[], 4)), "empty");
    let too_few = Loader::builder(vec![1.0; 3])
        .batch_size(4)
        .drop_last(true)
        .build();
    assert_refused(
        clipping.fit(Slope::new(), too_few),
        "3 samples do not fill a batch of 4",
    );
    Ok(())
}

#[test]
fn limits_shorten_epochs_and_the_schedule_with_them() -> Result<()> {
    for (limit, steps) in [
        (Limit::Count(29), 29),
        (Limit::Fraction(0.29), 29),
        (Limit::Fraction(0.001), 1),
        (Limit::Count(500), 100),
    ] {
        let task = Slope::with(Optimizer::from(Sgd::new(0.1)).schedule(Schedule::cosine()));
        let (callback, rates) = record(Event::StepEnd, |context| context.optimizers()[0].lr());
        let fitted = quiet()
            .max_epochs(2)
            .limit_train_batches(limit)
            .callback(callback)
            .build()?
            .fit(task, ones(100))?;
        assert_eq!(fitted.steps, 2 * steps);
        assert_close(rates.try_iter().nth(steps as usize).unwrap(), 0.05);
    }
    Ok(())
}

#[test]
fn a_later_start_epoch_starts_later_in_the_schedule() -> Result<()> {
    let task = Slope::with(Optimizer::from(Sgd::new(1.0)).schedule(Schedule::step(1, 0.5)));
    let fitted = quiet()
        .start_epoch(2)
        .max_epochs(3)
        .build()?
        .fit(task, ones(1))?;
    assert_eq!((fitted.steps, fitted.task.value()), (1, 0.75));
    Ok(())
}

#[test]
fn validation_follows_steps_or_epochs_and_ends_the_run() -> Result<()> {
    let cases: [(_, &[u64]); 3] = [
        (quiet().validate_every_n_steps(4), &[4, 8, 9]),
        (quiet().validate_every_n_epochs(2), &[6, 9]),
        (quiet().limit_val_batches(0), &[]),
    ];
    for (trainer, expected) in cases {
        let (callback, seen) = record(Event::EvaluationEnd, |context| {
            (context.stage() == Stage::Validate).then(|| context.global_step())
        });
        trainer
            .max_epochs(3)
            .callback(callback)
            .build()?
            .fit(Slope::new(), ones(3))?;
        assert_eq!(seen.try_iter().flatten().collect::<Vec<_>>(), expected);
    }
    Ok(())
}

/// Two weights with an optimizer each. The second's gradient is the first's value.
#[derive(Module, Debug)]
struct Pair {
    first: Param<Tensor<1>>,
    second: Param<Tensor<1>>,
}

impl Task for Pair {
    type Batch = Vec<f32>;

    fn training_step(&self, _: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        let product = self.first.val() * self.second.val();
        Ok(if step.optimizer_index() == 0 {
            product
        } else {
            -product
        })
    }

    fn configure_optimizers(&self) -> Optimizers {
        let first = Optimizer::from(Sgd::new(0.5)).parameters("first");
        let second = Optimizer::from(Sgd::new(1.0)).parameters("second");
        [first, second.schedule(Schedule::constant().warmup(1))].into()
    }

    fn optimizer_step(&mut self, optimizer: &mut Optimizer, step: &mut Step) -> Result<()> {
        if step.global_step() == 0 {
            optimizer.step(self)?;
        }
        Ok(())
    }
}

#[test]
fn optimizers_take_turns_and_their_step_can_be_overridden() -> Result<()> {
    let one = || Param::from_data([1.0], &Device::flex());
    let pair = quiet()
        .max_epochs(1)
        .build()?
        .fit(
            Pair {
                first: one(),
                second: one(),
            },
            numbers(&[0.0; 3], 1),
        )?
        .task;
    assert_eq!(
        [pair.first, pair.second].map(|weight| weight.val().into_scalar::<f32>()),
        [0.5, 1.25]
    );
    Ok(())
}

/// Adds up its input times its weight over time.
#[derive(Module, Debug)]
struct Summing {
    weight: Param<Tensor<1>>,
    sums: Vec<f32>,
}

impl Task for Summing {
    type Batch = Tensor<2>;

    fn split_batch(&self, batch: &Tensor<2>) -> Option<Vec<Tensor<2>>> {
        Some(batch.split_time(2))
    }

    fn training_step(&self, piece: &Tensor<2>, step: &mut Step) -> Result<Tensor<1>> {
        let added = piece.clone().sum() * self.weight.val();
        let sum = step.carried("sum").into_iter().fold(added, Tensor::add);
        step.carry("sum", sum.clone());
        step.output("sum", sum.clone().into_scalar::<f32>());
        Ok(sum)
    }

    fn training_epoch_end(
        &mut self,
        outputs: &[flashover_train::Output],
        _: &mut Step,
    ) -> Result<()> {
        self.sums = outputs
            .iter()
            .map(|output| output.get("sum").copied())
            .collect::<Result<_>>()?;
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(1.0).into()
    }
}

#[test]
fn truncated_backpropagation_carries_state_but_not_gradients() -> Result<()> {
    let task = Summing {
        weight: Param::from_data([10.0], &Device::flex()),
        sums: Vec::new(),
    };
    let data = Loader::builder(vec![(); 2])
        .batch_size(1)
        .collate(|_| Tensor::ones([1, 3], &Device::flex()));
    let fitted = quiet().max_epochs(1).build()?.fit(task, data)?;
    // Pieces of two and of one lower the weight to 8, 7, 5 and 4. Each batch starts from nothing.
    assert_eq!(fitted.task.sums, [20.0, 28.0, 14.0, 19.0]);
    assert_eq!(
        (fitted.steps, fitted.task.weight.val().into_scalar::<f32>()),
        (2, 4.0)
    );
    Ok(())
}

#[test]
fn lbfgs_evaluates_a_batch_many_times_and_logs_it_once() -> Result<()> {
    let task = Slope::with(Lbfgs::new(0.5).max_iterations(4));
    let fitted = quiet().max_epochs(1).build()?.fit(task, ones(1))?;
    assert_eq!(
        (fitted.task.value(), fitted.metrics.get("train_loss")),
        (-1.0, Some(1.0))
    );
    Ok(())
}
