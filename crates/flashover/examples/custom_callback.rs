//! A callback that reads the task, logs, stops the fit, and keeps its count across a resume.

use flashover::nn::state::StateDict;
use flashover::prelude::*;
use flashover::train::{Resume, StopReason};

#[derive(Module, Debug)]
struct Doubler {
    linear: Linear,
}

impl Doubler {
    fn error(&self, x: &[f32]) -> Tensor<1> {
        let x: Tensor<2> = Tensor::<1>::from_data(x, &Device::flex()).unsqueeze_dim(1);
        (self.linear.forward(x.clone()) - x * 2.0).square().mean()
    }
}

impl Task for Doubler {
    type Batch = Vec<f32>;

    fn training_step(&self, x: &Vec<f32>, _: &mut Step) -> Result<Tensor<1>> {
        Ok(self.error(x))
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.5).into()
    }
}

/// Stops once the task has doubled a number outside its data well, three epochs in a row.
#[derive(Default)]
struct GoodEnough {
    streak: u32,
}

impl Callback for GoodEnough {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if let (Event::EpochEnd, Some(task)) = (event, context.task::<Doubler>()) {
            let error: f32 = task.valid().error(&[21.0]).into_scalar();
            context.log("probe_error", error).progress_bar(true);
            self.streak = if error < 0.01 { self.streak + 1 } else { 0 };
            if self.streak >= 3 {
                context.stop();
            }
        }
        Ok(())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        state
            .metadata_mut()
            .insert("streak".into(), self.streak.to_string());
        Ok(())
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        self.streak = state.metadata()["streak"].parse()?;
        Ok(())
    }
}

fn main() -> Result<()> {
    random::seed(0);
    let folder = tempfile::tempdir()?;
    let loader = Loader::builder(vec![-1.0, 1.0, -0.5, 0.5])
        .batch_size(2)
        .build();

    // Each launch adds one epoch, so the streak can only grow through the checkpoint.
    for epochs in 1..=20 {
        let task = Doubler {
            linear: Linear::new(1, 1).init(&Device::flex()),
        };
        let trainer = Trainer::builder()
            .max_epochs(epochs)
            .out(folder.path())
            .resume(Resume::Auto);
        let fitted = trainer
            .callback(GoodEnough::default())
            .build()?
            .fit(task, loader.clone())?;
        if fitted.stop_reason == StopReason::Requested {
            println!("good enough after {epochs} epochs");
            return Ok(());
        }
    }
    panic!("the task did not learn to double");
}
