//! A user's task on the library's command line.

use std::process::ExitCode;

use flashover::burn::module::Param;
use flashover::cli;
use flashover::prelude::*;

use crate::support::Sandbox;

#[derive(clap::Args)]
struct Options {
    #[arg(long, default_value_t = 1)]
    width: usize,
    #[arg(long)]
    target: f32,
}

/// Learns the mean of its data.
#[derive(Module, Debug)]
struct Mean {
    value: Param<Tensor<1>>,
}

impl Task for Mean {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, _: &mut Step) -> Result<Tensor<1>> {
        Ok((self.value.val() - batch[0]).square().sum())
    }

    fn validation_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        let loss = self.training_step(batch, step)?;
        step.log("val_loss", &loss);
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.25).into()
    }
}

fn run(arguments: &[&str]) -> ExitCode {
    let arguments = ["mean"]
        .iter()
        .chain(arguments)
        .chain(&["--no-progress", "--device=cpu"]);
    cli::run_from(arguments, |options: Options, device| {
        let value = Param::from_tensor(Tensor::zeros([options.width], device));
        let loader = Loader::builder(vec![options.target]).build();
        Ok((
            Mean { value },
            Data::new().train(loader.clone()).val(loader),
        ))
    })
}

#[test]
fn a_task_gets_configs_resuming_and_evaluation_from_one_call() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", "trainer: {max_epochs: 3}\nmodel: {width: 2}");
    let [config, out] = ["a.yaml", "run"].map(|name| sandbox.path(name).display().to_string());
    let start = ["fit", "-c", &config, "--out", &out, "--max-steps=1"];
    assert_eq!(run(&start), ExitCode::from(2), "--target is required");
    assert_eq!(
        run(&[&start[..], &["--target=8"]].concat()),
        ExitCode::SUCCESS
    );

    assert_eq!(run(&["--resume=auto", "--out", &out]), ExitCode::SUCCESS);
    // Each step halves the distance to the target.
    assert_eq!(sandbox.last("run")["value"], 7f32.to_ne_bytes().repeat(2));

    assert_eq!(run(&["validate", "--weights", &out]), ExitCode::SUCCESS);
    assert_eq!(
        run(&["validate", "--weights", &out, "--width=3"]),
        ExitCode::from(2)
    );
}
