//! Calls `zero_grad`, `backward` and `step` by hand, and ends on the weights that the trainer finds.

use flashover::nn::optim::Clip;
use flashover::nn::state::StateDict;
use flashover::prelude::*;

const CLIP: Clip = Clip::Norm(1.0);

#[derive(Module, Debug)]
struct Line {
    linear: Linear,
    automatic: bool,
}

impl Task for Line {
    type Batch = Tensor<2>;

    fn training_step(&self, x: &Tensor<2>, step: &mut Step) -> Result<Tensor<1>> {
        let y = x.clone() * 3.0 - 1.0;
        let loss = (self.linear.forward(x.clone()) - y).square().mean();
        step.log("loss", &loss);
        Ok(loss)
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.1).momentum(0.5).into()
    }

    fn automatic_optimization(&self) -> bool {
        self.automatic
    }

    fn manual_step(
        &mut self,
        x: &Tensor<2>,
        optimizers: &mut Optimizers,
        step: &mut Step,
    ) -> Result<()> {
        let optimizer = &mut optimizers[0];
        optimizer.zero_grad();
        let loss = self.training_step(x, step)?;
        step.watch_loss(&loss);
        optimizer.backward(self, loss)?;
        optimizer.clip(CLIP)?;
        optimizer.step(self)?;
        Ok(())
    }
}

fn train(automatic: bool) -> Result<StateDict> {
    random::seed(0);
    let linear = Linear::new(1, 1).init(&Device::flex());
    let points: Vec<f32> = (-32..32).map(|x| x as f32 / 32.0).collect();
    let loader = Loader::builder(points).batch_size(8).shuffle(true);
    let loader =
        loader.collate(|x| Tensor::<1>::from_data(&x[..], &Device::flex()).unsqueeze_dim(1));

    let mut trainer = Trainer::builder()
        .max_epochs(10)
        .save(false)
        .progress(false);
    if automatic {
        trainer = trainer.clip(CLIP);
    }
    let fitted = trainer.build()?.fit(Line { linear, automatic }, loader)?;
    let loss = fitted.metrics.get("loss").unwrap_or(f64::NAN);
    println!("automatic: {automatic}, loss {loss:.2e}");
    assert!(loss < 1e-4);
    Ok(StateDict::of(&fitted.task))
}

fn main() -> Result<()> {
    assert_eq!(train(false)?, train(true)?);
    println!("the weights are equal");
    Ok(())
}
