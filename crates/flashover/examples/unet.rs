//! A U-Net on a pretrained ResNet-18, which it downloads once. In mosaics of four of the
//! built-in Fashion-MNIST images, it tells each pixel's class: background, garment, shoe or bag.

use flashover::classifier::ImageClassifier;
use flashover::data::{ImageData, PixelBatch, Preprocessing, Split};
use flashover::models::Model;
use flashover::nn::graph::{self, Filter, Forward, Value};
use flashover::nn::layers::{ConvTranspose2d, GroupNorm, Upsample};
use flashover::nn::ops::normalize_images;
use flashover::prelude::*;

const SIDE: usize = 32;
const CLASSES: usize = 4;
/// The class of the pixels of each of Fashion-MNIST's labels. The background is 0.
const KINDS: [i64; 10] = [1, 1, 1, 1, 1, 2, 1, 2, 3, 2];

#[derive(Module, Debug)]
struct Up {
    enlarge: ConvTranspose2d,
    conv: Conv2d,
    norm: GroupNorm,
}

#[derive(Module, Debug)]
struct UNet {
    encoder: Model,
    ups: Vec<Up>,
    head: Conv2d,
}

impl Forward for UNet {
    fn forward(&self, images: Value) -> Value {
        // The maps at strides 2 to 16. The encoder's last stage is not used, and so never runs.
        let maps = self.encoder.outputs(images).maps;
        let mut x = maps[3].clone();
        for (up, skip) in self.ups.iter().zip(maps[..3].iter().rev()) {
            let joined = Value::concat([x.apply(&up.enlarge), skip.clone()], 3);
            x = joined.apply(&up.conv).apply(&up.norm).relu();
        }
        x.apply(&self.head)
            .apply(&Upsample::new(2).filter(Filter::Bilinear))
    }
}

/// Lays out each four images as one of twice the side.
fn mosaics<K: burn::tensor::kind::Basic>(images: Tensor<4, K>) -> Tensor<4, K> {
    let [count, _, _, channels] = images.dims();
    let rows = images
        .reshape([count / 2, 2, SIDE, SIDE * channels])
        .swap_dims(1, 2);
    rows.reshape([count / 4, 2 * SIDE, 2 * SIDE, channels])
}

impl Task for UNet {
    type Batch = PixelBatch;

    fn training_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<Tensor<1>> {
        let (pixels, [count, ..]) = (batch.pixels(), batch.shape());
        let images = normalize_images(pixels, batch.shape(), [0.45; 3], [0.225; 3], step.device());
        let classes = pixels
            .chunks(3)
            .enumerate()
            .map(|(at, pixel)| match pixel[0] {
                ..20 => 0,
                _ => KINDS[batch.labels()[at / (SIDE * SIDE)]],
            });
        let classes = TensorData::new(classes.collect(), [count, SIDE, SIDE, 1]);
        let classes = mosaics(Tensor::<4, Int>::from_data(classes, step.device())).reshape([-1]);

        let logits: Tensor<4> = graph::run(self, mosaics(images))?;
        let logits = logits.flatten(0, 2);
        let hits = logits
            .clone()
            .argmax(1)
            .reshape([-1])
            .equal(classes.clone());
        step.log("accuracy", hits.float().mean()).progress_bar(true);
        Ok(cross_entropy(logits, classes))
    }

    fn configure_optimizers(&self) -> Optimizers {
        Optimizer::from(AdamW::new(3e-3))
            .schedule(Schedule::cosine())
            .into()
    }
}

fn main() -> Result<()> {
    random::seed(0);
    let device = Device::flex();
    let ups = [[256, 128], [128, 64], [64, 64]].map(|[ins, outs]| Up {
        enlarge: ConvTranspose2d::new(ins, outs)
            .kernel(2)
            .stride(2)
            .init(&device),
        conv: Conv2d::new(2 * outs, outs)
            .kernel(3)
            .padding(1)
            .init(&device),
        norm: GroupNorm::new(8, outs).init(&device),
    });
    let net = UNet {
        encoder: ImageClassifier::pretrained("resnet18", &device)?
            .model()
            .clone(),
        ups: ups.into(),
        head: Conv2d::new(64, CLASSES).init(&device),
    };
    let images = ImageData::open("demo")?.split(Split::Train)?;
    let loader = images.training_loader(Preprocessing::new(SIDE, SIDE).evaluation());

    let mut trainer = Trainer::builder().max_epochs(1).save(false).build()?;
    let fitted = trainer.fit(net, loader.batch_size(32).drop_last(true).build()?)?;
    // A net that finds every outline but sees only garments gets about 0.85.
    assert!(fitted.metrics.get("accuracy").is_some_and(|it| it > 0.88));
    Ok(())
}
