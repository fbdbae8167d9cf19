//! Trains a small convolutional net on the built-in subset of Fashion-MNIST.

use flashover::data::{ImageData, PixelBatch, Preprocessing, Split};
use flashover::nn::ops::normalize_images;
use flashover::prelude::*;

#[derive(Module, Debug)]
struct Net {
    conv: Conv2d,
    head: Linear,
}

impl Task for Net {
    type Batch = PixelBatch;

    fn training_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<Tensor<1>> {
        let (pixels, shape) = (batch.pixels(), batch.shape());
        let images = normalize_images(pixels, shape, [0.3; 3], [0.35; 3], step.device());
        let features = burn::tensor::activation::relu(self.conv.forward(images));
        let logits: Tensor<2> = self.head.forward(features.flatten(1, 3));
        let loss = cross_entropy(logits, Tensor::from_data(batch.labels(), step.device()));
        step.log("loss", &loss).on_epoch(true).progress_bar(true);
        Ok(loss)
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.01).momentum(0.9).into()
    }
}

fn main() -> Result<()> {
    random::seed(0);
    let device = Device::flex();
    let conv = Conv2d::new(3, 16).kernel(4).stride(2).init(&device);
    let head = Linear::new(13 * 13 * 16, 10).init(&device);
    let images = ImageData::open("demo")?.split(Split::Train)?;
    let loader = images.training_loader(Preprocessing::new(28, 28).evaluation());

    let mut trainer = Trainer::builder().max_epochs(2).build()?;
    let fitted = trainer.fit(Net { conv, head }, loader.build()?)?;
    assert!(fitted.metrics.get("loss").is_some_and(|loss| loss < 0.6));
    Ok(())
}
