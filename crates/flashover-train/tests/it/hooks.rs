use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor, TensorData};
use flashover_data::Loader;
use flashover_nn::optim::{Optimizers, Sgd};
use flashover_nn::state::StateDict;
use flashover_train::{
    Data, DataModule, Event, Output, Result, Resume, Stage, Step, StopReason, Task, callbacks,
};
use tempfile::tempdir;

use crate::tasks::*;

/// Notes the hooks that are called, and counts batches across launches.
#[derive(Module, Debug)]
struct Diary {
    weight: Param<Tensor<1>>,
    #[module(skip)]
    notes: Vec<String>,
    batches: i64,
}

fn diary() -> Diary {
    Diary {
        weight: Param::from_data([1.0], &Device::flex()),
        notes: Vec::new(),
        batches: 0,
    }
}

fn sum(outputs: &[Output]) -> Result<f32> {
    outputs
        .iter()
        .map(|output| output.get::<f32>("combined"))
        .sum()
}

impl Task for Diary {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        assert!(step.device().is_autodiff());
        step.output("mean", mean(batch));
        Ok(self.weight.val())
    }

    fn validation_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        assert!(!step.device().is_autodiff() && !self.weight.is_require_grad());
        step.output("mean", mean(batch));
        Ok(())
    }

    fn test_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        self.validation_step(batch, step)
    }

    fn predict_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        self.validation_step(batch, step)
    }

    fn combine_outputs(&self, replicas: Vec<Output>, _: &mut Step) -> Result<Vec<Output>> {
        let mut combined = Output::default();
        combined.insert("combined", 10.0 * replicas[0].get::<f32>("mean")?);
        Ok(vec![combined])
    }

    fn training_epoch_end(&mut self, outputs: &[Output], step: &mut Step) -> Result<()> {
        step.log("train_sum", sum(outputs)?);
        Ok(())
    }

    fn validation_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        step.log(format!("{:?}_sum", step.stage()), sum(&outputs[0])?);
        Ok(())
    }

    fn test_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        step.log("difference", sum(&outputs[0])? - sum(&outputs[1])?);
        Ok(())
    }

    fn on_event(&mut self, event: Event, step: &mut Step) -> Result<()> {
        self.batches += i64::from((event, step.stage()) == (Event::BatchEnd, Stage::Train));
        self.notes.push(format!("{:?}:{event:?}", step.stage()));
        Ok(())
    }

    fn on_save_checkpoint(&self, extra: &mut StateDict) -> Result<()> {
        extra.insert("batches", TensorData::from([self.batches]));
        Ok(())
    }

    fn on_load_checkpoint(&mut self, extra: &StateDict) -> Result<()> {
        self.batches = extra.get("batches").unwrap().as_slice()?[0];
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.1).into()
    }
}

#[test]
fn events_come_in_the_documented_order() -> Result<()> {
    let notes = quiet()
        .max_epochs(1)
        .build()?
        .fit(diary(), ones(1))?
        .task
        .notes;
    let expected = "Train:FitStart \
        Sanity:EvaluationStart Sanity:BatchStart Sanity:BatchEnd Sanity:EvaluationEnd \
        Train:EpochStart Train:BatchStart Train:BeforeOptimizerStep Train:BatchEnd Train:StepEnd \
        Validate:EvaluationStart Validate:BatchStart Validate:BatchEnd Validate:EvaluationEnd \
        Train:EpochEnd Train:MetricsReady Train:FitEnd";
    assert_eq!(notes.join(" "), expected);
    Ok(())
}

#[test]
fn epoch_ends_get_the_combined_outputs_and_the_sanity_check_leaves_no_metric() -> Result<()> {
    let data = Data::new()
        .train(numbers(&[1.0, 2.0], 1))
        .val(numbers(&[3.0, 4.0, 5.0], 1));
    let metrics = quiet().max_epochs(2).build()?.fit(diary(), data)?.metrics;
    assert_eq!(
        metrics.iter().collect::<Vec<_>>(),
        [("Validate_sum", 120.0), ("train_sum", 30.0)]
    );
    Ok(())
}

#[test]
fn a_task_keeps_its_own_state_in_checkpoints() -> Result<()> {
    let folder = tempdir()?;
    for steps in [2, 5] {
        let fitted = saving(folder.path())
            .max_steps(steps)
            .resume(Resume::Auto)
            .build()?
            .fit(diary(), ones(3))?;
        assert_eq!(fitted.task.batches, steps as i64);
    }
    Ok(())
}

#[test]
fn a_stop_asked_for_in_validation_ends_the_fit() -> Result<()> {
    let stopper = callbacks::from_fn(|event, context| {
        if event == Event::EvaluationEnd {
            context.stop();
        }
        Ok(())
    });
    let fitted = quiet()
        .callback(stopper)
        .build()?
        .fit(Slope::new(), ones(3))?;
    assert_eq!(
        (fitted.stop_reason, fitted.epochs),
        (StopReason::Requested, 1)
    );
    Ok(())
}

#[derive(Default)]
struct Staged(Vec<Option<Stage>>);

impl DataModule for Staged {
    type Batch = Vec<f32>;

    fn prepare(&mut self) -> Result<()> {
        self.0.push(None);
        Ok(())
    }

    fn setup(&mut self, stage: Stage) -> Result<()> {
        self.0.push(Some(stage));
        Ok(())
    }

    fn test_loaders(&self) -> Result<Vec<Loader<Vec<f32>>>> {
        Ok(vec![numbers(&[5.0, 6.0, 7.0], 1), numbers(&[1.0], 1)])
    }

    fn predict_loaders(&self) -> Result<Vec<Loader<Vec<f32>>>> {
        self.test_loaders()
    }
}

#[test]
fn a_data_module_is_prepared_and_set_up_for_each_stage() -> Result<()> {
    let (mut data, mut trainer) = (Staged::default(), quiet().limit_test_batches(2).build()?);
    let tested = trainer.test(&diary(), &mut data)?;
    assert_eq!(
        (tested.metrics.get("difference"), tested.samples),
        (Some(100.0), 3)
    );
    let predictions = trainer.predict(&diary(), &mut data)?;
    let values = predictions
        .iter()
        .map(|output| output.get("combined").copied());
    assert_eq!(
        values.collect::<Result<Vec<f32>>>()?,
        [50.0, 60.0, 70.0, 10.0]
    );
    assert_eq!(
        data.0,
        [None, Some(Stage::Test), None, Some(Stage::Predict)]
    );
    assert!(
        predictions[0]
            .get::<f64>("combined")
            .unwrap_err()
            .to_string()
            .contains("not a f64")
    );
    Ok(())
}

#[test]
fn a_missing_step_or_loader_is_named() -> Result<()> {
    let mut trainer = quiet().build()?;
    assert_refused(
        trainer.test(&Slope::new(), numbers(&[1.0], 1)),
        "`test_step`",
    );
    assert_refused(
        trainer.validate(&Slope::new(), Staged::default()),
        "no validation loader",
    );
    assert_refused(
        trainer.fit(Slope::new(), Staged::default()),
        "no training loader",
    );
    Ok(())
}
