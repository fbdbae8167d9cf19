use std::fs;
use std::path::Path;

use flashover_nn::optim::{Group, Monitor, Optimizer, Sgd};
use flashover_nn::state::StateDict;
use flashover_train::callbacks::{
    self, BestCheckpoint, EarlyStopping, GatherCheckpoints, GradientNormMonitor,
    LearningRateMonitor, ThroughputMonitor, WeightAveraging,
};
use flashover_train::{Callback, Checkpoint, Event, LrSweep, Result, Resume, Stage, StopReason};
use tempfile::tempdir;

use crate::tasks::*;

/// Logs each epoch's entry of `values` as the validation's `score`.
fn scores(values: &'static [f64]) -> impl Callback {
    callbacks::from_fn(|event, context| {
        if event == Event::EvaluationEnd && context.stage() == Stage::Validate {
            let score = values[context.epoch()];
            context.log("score", score);
        }
        Ok(())
    })
}

fn saved_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder.join("checkpoints")).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| {
            entry
                .unwrap()
                .path()
                .file_stem()
                .unwrap()
                .to_string_lossy()
                .into()
        })
        .collect();
    names.sort();
    names
}

#[test]
fn early_stopping_and_the_best_value_survive_nan_and_a_resume() -> Result<()> {
    let folder = tempdir()?;
    let launch = |max_steps, patience| {
        let trainer = saving(folder.path())
            .max_steps(max_steps)
            .resume(Resume::Auto)
            .callback(scores(&[f64::NAN, 0.5, 0.4, 0.6, 0.7, 0.8]))
            .callback(BestCheckpoint::new(Monitor::min("score")))
            .callback(EarlyStopping::new(Monitor::min("score"), patience));
        let fitted = trainer.build()?.fit(Slope::new(), ones(1))?;
        anyhow::Ok((fitted.stop_reason, fitted.epochs, fitted.best))
    };
    assert_eq!(launch(1, 2)?, (StopReason::MaxSteps, 1, None));
    assert_eq!(launch(4, 2)?, (StopReason::MaxSteps, 4, Some(0.4)));
    assert_eq!(launch(99, 2)?, (StopReason::EarlyStopping, 5, Some(0.4)));
    assert_eq!(launch(99, 2)?, (StopReason::EarlyStopping, 5, Some(0.4)));
    assert_eq!(launch(99, 3)?, (StopReason::EarlyStopping, 6, Some(0.4)));
    assert_eq!(Checkpoint::read(&folder)?.step(), Some(3));
    Ok(())
}

#[test]
fn early_stopping_on_a_metric_that_is_not_logged_lists_those_that_are() -> Result<()> {
    let trainer = quiet().callback(EarlyStopping::new(Monitor::min("val_los"), 1));
    assert_refused(trainer.build()?.fit(Slope::new(), ones(1)), "\"val_mean\"");
    Ok(())
}

#[test]
fn the_top_checkpoints_are_kept_and_the_others_removed() -> Result<()> {
    let folder = tempdir()?;
    for steps in [3, 6] {
        let trainer = saving(folder.path())
            .max_steps(steps)
            .resume(Resume::Auto)
            .callback(scores(&[1.0, 5.0, 2.0, 5.0, 0.0, 5.0]));
        trainer
            .callback(BestCheckpoint::new(Monitor::max("score")).top_k(2))
            .build()?
            .fit(Slope::new(), ones(1))?;
    }
    assert_eq!(
        saved_names(folder.path()),
        ["best", "last", "step-2", "step-4"]
    );
    assert_eq!(checkpoint(folder.path(), "best").step(), Some(2));
    Ok(())
}

#[test]
fn the_first_ten_epochs_and_then_every_tenth_are_gathered() -> Result<()> {
    let folder = tempdir()?;
    saving(folder.path())
        .max_epochs(21)
        .callback(GatherCheckpoints::new())
        .build()?
        .fit(Slope::new(), numbers(&[1.0], 1))?;
    let mut expected: Vec<_> = (0..10)
        .chain([19])
        .map(|epoch| format!("epoch-{epoch}"))
        .chain(["last".into()])
        .collect();
    expected.sort();
    assert_eq!(saved_names(folder.path()), expected);
    Ok(())
}

#[test]
fn averaged_weights_are_validated_saved_and_returned() -> Result<()> {
    // The weight is 0.9, 0.8 and 0.7 after the three steps.
    for (averaging, expected) in [
        (WeightAveraging::ema(0.1), 0.711),
        // Its warm-up keeps 3/12 and then 4/13.
        (WeightAveraging::ema(0.999), 0.7 + 0.125 * 4.0 / 13.0),
        (WeightAveraging::mean(), 0.8),
        (WeightAveraging::mean().start_epoch(1), 0.75),
    ] {
        let folder = tempdir()?;
        let fitted = saving(folder.path())
            .max_epochs(3)
            .callback(averaging)
            .build()?
            .fit(Slope::new(), ones(1))?;
        assert_close(fitted.task.value(), expected);
        assert_close(fitted.metrics.get("val_weight").unwrap(), expected);
        assert_eq!(
            checkpoint(folder.path(), "last").into_weights(),
            StateDict::of(&fitted.task)
        );

        let without = saving(folder.path())
            .max_epochs(4)
            .resume(Resume::Auto)
            .build()?
            .fit(Slope::new(), ones(1))?;
        assert_close(without.metrics.get("val_weight").unwrap(), 0.6);
    }
    Ok(())
}

#[test]
fn monitors_log_rates_norms_and_speed() -> Result<()> {
    let task = Slope::with(Optimizer::from(Sgd::new(0.5)).group(Group::new("weight").lr(0.25)));
    let trainer = quiet()
        .max_epochs(1)
        .callback(LearningRateMonitor::new())
        .callback(ThroughputMonitor::new())
        .callback(GradientNormMonitor::new().per_parameter(true));
    let metrics = trainer
        .build()?
        .fit(task, numbers(&[-3.0, -3.0], 2))?
        .metrics;
    let get = |name| metrics.get(name).unwrap();
    assert_eq!(
        ["lr/0", "lr/0/weight", "grad_norm", "grad_norm/weight"].map(get),
        [0.5, 0.25, 3.0, 3.0]
    );
    assert_close(get("samples_per_second") * get("step_ms") / 1e3, 2.0);
    Ok(())
}

#[test]
fn the_finder_suggests_a_rate_that_trains_and_leaves_the_task_alone() -> Result<()> {
    let task = Regressor::new();
    let before = StateDict::of(&task);
    let curve = quiet()
        .build()?
        .find_lr(&task, jittered(), LrSweep::new(1e-6, 1e3, 91))?;
    assert_close(curve.points[50].0, 0.1);
    assert!(
        curve.points.len() < 91,
        "the sweep stops once the loss blows up"
    );
    assert!(
        (1e-3..1.0).contains(&curve.suggestion().unwrap()),
        "{curve:?}"
    );
    assert_eq!(StateDict::of(&task), before);
    Ok(())
}

#[test]
fn with_a_final_margin_the_last_model_replaces_the_first_unless_it_is_clearly_worse() -> Result<()>
{
    // The first score is that of step 0.
    for (scores, step) in [
        ([5.0, 9.0, 4.5], 2),
        ([5.0, 9.0, 3.5], 0),
        ([5.0, 1.0, 6.0], 2),
    ] {
        let score = callbacks::from_fn(move |event, context| {
            if event == Event::EvaluationEnd {
                let score = scores[context.global_step() as usize];
                context.log("score", score);
            }
            Ok(())
        });
        let (folder, best) = (tempdir()?, BestCheckpoint::new(Monitor::max("score")));
        let trainer = saving(folder.path()).max_epochs(2).validate_first(true);
        let trainer = trainer.callback(score).callback(best.final_margin(1.0));
        let fitted = trainer.build()?.fit(Slope::new(), ones(1))?;
        assert_eq!(checkpoint(folder.path(), "best").step(), Some(step));
        assert_eq!(fitted.best, Some(scores[step as usize]));
        assert_eq!(rows(folder.path())[0]["val_weight"], 1.0);
    }
    Ok(())
}
