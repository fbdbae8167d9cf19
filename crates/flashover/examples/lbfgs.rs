//! Fits a decaying wave with L-BFGS, which runs the training step many times for each update.

use flashover::burn::module::Param;
use flashover::prelude::*;

/// The amplitude, the decay and the frequency to find.
const TRUTH: [f32; 3] = [2.0, 0.5, 3.0];

#[derive(Module, Debug)]
struct Wave {
    shape: Param<Tensor<1>>,
}

impl Wave {
    fn new(shape: [f32; 3]) -> Self {
        Self {
            shape: Param::from_data(shape, &Device::flex()),
        }
    }

    fn at(&self, time: Tensor<1>) -> Tensor<1> {
        let [amplitude, decay, frequency] = [0, 1, 2].map(|at| self.shape.val().narrow(0, at, 1));
        amplitude * (-decay * time.clone()).exp() * (frequency * time).cos()
    }
}

impl Task for Wave {
    type Batch = (Tensor<1>, Tensor<1>);

    fn training_step(&self, (time, height): &Self::Batch, _: &mut Step) -> Result<Tensor<1>> {
        Ok((self.at(time.clone()) - height.clone()).square().mean())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Lbfgs::new(1.0).strong_wolfe(true).into()
    }
}

fn main() -> Result<()> {
    let times: Vec<f32> = (0..100).map(|tick| tick as f32 / 25.0).collect();
    let loader = Loader::builder(times).batch_size(100).collate(|times| {
        let time = Tensor::from_data(&times[..], &Device::flex());
        (time.clone(), Wave::new(TRUTH).at(time))
    });

    let mut trainer = Trainer::builder().max_epochs(3).save(false).build()?;
    let wave = trainer.fit(Wave::new([1.0, 1.0, 2.0]), loader)?.task;

    let found: Vec<f32> = wave.shape.to_data().iter().collect();
    println!("amplitude, decay and frequency: {found:?}");
    assert!(
        found
            .iter()
            .zip(TRUTH)
            .all(|(found, truth)| (found - truth).abs() < 1e-3)
    );
    Ok(())
}
