//! A generator and a discriminator, each with its own optimizer, learn a normal distribution.

use flashover::burn::tensor::activation::{leaky_relu, log_sigmoid};
use flashover::prelude::*;

const MEAN: f32 = 2.0;
const DEVIATION: f32 = 0.5;

#[derive(Module, Debug)]
struct Gan {
    generator: Linear,
    discriminator: (Linear, Linear),
}

impl Gan {
    fn generate(&self, samples: usize, device: &Device) -> Tensor<2> {
        self.generator.forward(random::normal([samples, 1], device))
    }

    /// The log-odds that each sample is real.
    fn judge(&self, samples: Tensor<2>) -> Tensor<2> {
        let (hidden, output) = &self.discriminator;
        output.forward(leaky_relu(hidden.forward(samples), 0.2))
    }
}

impl Task for Gan {
    type Batch = Tensor<2>;

    fn training_step(&self, real: &Tensor<2>, step: &mut Step) -> Result<Tensor<1>> {
        let fake = self.generate(real.dims()[0], step.device());
        let (name, score) = if step.optimizer_index() == 0 {
            let (real, fake) = (self.judge(real.clone()), self.judge(fake.detach()));
            ("discriminator_loss", log_sigmoid(real) + log_sigmoid(-fake))
        } else {
            ("generator_loss", log_sigmoid(self.judge(fake)))
        };
        let loss = -score.mean();
        step.log(name, &loss).progress_bar(true);
        Ok(loss)
    }

    fn configure_optimizers(&self) -> Optimizers {
        let optimizer = |parameters, lr| {
            Optimizer::from(Adam::new(lr).betas(0.5, 0.99))
                .parameters(parameters)
                .schedule(Schedule::cosine())
        };
        [
            optimizer("discriminator", 0.02),
            optimizer("generator", 0.01),
        ]
        .into()
    }
}

fn main() -> Result<()> {
    random::seed(0);
    let device = Device::flex();
    let linear = |inputs, outputs| Linear::new(inputs, outputs).init(&device);
    let gan = Gan {
        generator: linear(1, 1),
        discriminator: (linear(1, 32), linear(32, 1)),
    };
    let real = random::normal([16_384, 1], &device) * DEVIATION + MEAN;
    let loader = Loader::builder(real.split(1, 0))
        .batch_size(128)
        .shuffle(true);
    let loader = loader.collate(|rows| Tensor::cat(rows, 0));

    let trainer = Trainer::builder()
        .max_epochs(10)
        .log_every_n_steps(100)
        .save(false);
    let gan = trainer.build()?.fit(gan, loader)?.task.valid();

    let (variance, mean) = gan.generate(10_000, &device).var_mean(0);
    let [mean, deviation] = [mean, variance.sqrt()].map(Tensor::into_scalar::<f32>);
    println!("generated samples have mean {mean:.3} and deviation {deviation:.3}");
    assert!((mean - MEAN).abs() < 0.1 && (deviation - DEVIATION).abs() < 0.1);
    Ok(())
}
