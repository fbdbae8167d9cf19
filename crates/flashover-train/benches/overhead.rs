//! What the training loop costs per step, around a task that does nothing.

use std::time::Instant;

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_data::Loader;
use flashover_nn::optim::{Optimizers, Sgd};
use flashover_train::{Result, Step, Task, Trainer};

const STEPS: usize = 50_000;
const ROUNDS: usize = 5;

#[derive(Module, Debug)]
struct Empty {
    weight: Param<Tensor<1>>,
    automatic: bool,
}

impl Task for Empty {
    type Batch = Vec<()>;

    fn automatic_optimization(&self) -> bool {
        self.automatic
    }

    fn training_step(&self, _: &Vec<()>, step: &mut Step) -> Result<Tensor<1>> {
        step.log("loss", self.weight.val());
        Ok(self.weight.val())
    }

    fn manual_step(&mut self, _: &Vec<()>, _: &mut Optimizers, _: &mut Step) -> Result<()> {
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.1).into()
    }
}

/// Times a whole fit with a run folder, so that both loggers and the checkpoint count.
fn microseconds_per_step(automatic: bool) -> Result<f64> {
    let task = Empty {
        weight: Param::from_data([0.0], &Device::flex()),
        automatic,
    };
    let data = Loader::builder(vec![(); STEPS])
        .batch_size(1)
        .workers(0)
        .build();
    let folder = tempfile::tempdir()?;
    let mut trainer = Trainer::builder()
        .max_epochs(1)
        .out(folder.path())
        .progress(false)
        .build()?;
    let started = Instant::now();
    let steps = trainer.fit(task, data)?.steps;
    Ok(1e6 * started.elapsed().as_secs_f64() / steps as f64)
}

fn main() -> Result<()> {
    for (name, automatic) in [
        ("empty step", false),
        ("one weight: log, backward and update", true),
    ] {
        let rounds = (0..ROUNDS).map(|_| microseconds_per_step(automatic));
        let best = rounds
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .fold(f64::INFINITY, f64::min);
        println!("{best:6.2} µs a step  {name}");
    }
    Ok(())
}
