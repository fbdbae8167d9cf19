//! A first layer that decorrelates each 2×2 patch of an image, as `airbench` has it.

use burn::prelude::*;
use flashover_data::{Loader, Pass, PixelBatch};
use flashover_nn::state::StateDict;
use flashover_train::{Result, bad_input};

use super::{ImageClassifier, InputFormat};

/// The values in a patch, by channel, row and column.
const PATCH: usize = 12;
/// Added to each variance, so that the directions of mere noise are not blown up.
const EPSILON: f64 = 5e-4;

/// Whether `arch` names the one architecture with a whitening layer, and an optimizer of its own.
pub(crate) fn is_airbench(arch: &str) -> bool {
    arch.eq_ignore_ascii_case("airbench")
}

impl ImageClassifier {
    /// Whether its first layer is one that [`whiten`](Self::whiten) sets.
    pub fn whitens(&self) -> bool {
        is_airbench(&self.card().architecture)
    }

    /// Sets the weight of `airbench`'s first layer, which is never trained, from the images that
    /// `loader` yields. Its filters are the principal directions of their patches, scaled to unit
    /// variance, and the negatives of those. A few thousand images are enough.
    pub fn whiten(mut self, loader: &Loader<PixelBatch>) -> Result<Self> {
        if !self.whitens() {
            let name = &self.card().architecture;
            return Err(bad_input(format!("{name} has no whitening layer")));
        }
        let mut moments = SecondMoments::default();
        for loaded in loader.iter(Pass::evaluation()) {
            moments.add(&loaded?.batch, &self.card().preprocessing);
        }
        let mut layer = StateDict::default();
        layer.insert("whiten.weight", moments.filters().into_data());
        layer.load_part(&mut self)?;
        Ok(self)
    }
}

/// The sums of the products of each two values of a patch, after normalisation.
#[derive(Default)]
struct SecondMoments {
    sums: [[f64; PATCH]; PATCH],
    patches: usize,
}

impl SecondMoments {
    fn add(&mut self, batch: &PixelBatch, InputFormat { mean, std, .. }: &InputFormat) {
        let [_, height, width, _] = batch.shape();
        for image in batch.pixels().as_chunks::<3>().0.chunks(height * width) {
            for corner in (0..(height - 1) * width).filter(|it| it % width < width - 1) {
                let patch: [f64; PATCH] = std::array::from_fn(|at| {
                    let (channel, pixel) = (at / 4, corner + at / 2 % 2 * width + at % 2);
                    let value = f32::from(image[pixel][channel]) / 255.0;
                    f64::from((value - mean[channel]) / std[channel])
                });
                for (sums, own) in self.sums.iter_mut().zip(patch) {
                    (sums.iter_mut().zip(patch)).for_each(|(sum, other)| *sum += own * other);
                }
                self.patches += 1;
            }
        }
    }

    /// `[24, 3, 2, 2]`
    fn filters(&self) -> Tensor<4> {
        let patches = self.patches.max(1) as f64;
        let means = self.sums.map(|row| row.map(|sum| (sum / patches) as f32));
        // The singular vectors of such a matrix are its eigenvectors.
        let (_, variances, directions) =
            burn_linalg::svd::<2, 1>(Tensor::from_data(means, &Device::flex()), 100);
        let filters = directions / (variances + EPSILON).sqrt().reshape([PATCH, 1]);
        Tensor::cat(vec![filters.clone(), filters.neg()], 0).reshape([2 * PATCH, 3, 2, 2])
    }
}

#[cfg(test)]
mod tests {
    use flashover_data::{ImageData, Split};
    use flashover_models::Architecture;
    use flashover_nn::layers::Conv2d;
    use flashover_nn::ops::normalize_images;

    use super::*;
    use crate::classifier::ModelCard;

    #[test]
    fn patches_come_out_uncorrelated_with_at_most_unit_variance() {
        let (device, architecture) = (Device::flex(), Architecture::find("airbench").unwrap());
        let card = ModelCard::new(&architecture, 10);
        let input = card.preprocessing;
        let images = ImageData::open("demo").unwrap().split(Split::Test).unwrap();
        let loader = (images.sample(20)).evaluation_loader(input.transforms().evaluation());
        let loader = loader.build().unwrap();
        let classifier = ImageClassifier::new(card, &device).unwrap();
        let mut layer = StateDict::of(&classifier.whiten(&loader).unwrap()).unnest("whiten");
        layer.remove("bias");
        let conv = Conv2d::new(3, 24).kernel(2).bias(false).init(&device);

        let batch = loader
            .iter(Pass::evaluation())
            .next()
            .unwrap()
            .unwrap()
            .batch;
        let images = normalize_images(
            batch.pixels(),
            batch.shape(),
            input.mean,
            input.std,
            &device,
        );
        let outputs = (layer.load_into(conv).unwrap().forward(images)).reshape([-1, 24]);
        let products = outputs.clone().transpose().matmul(outputs.clone());
        let means = products / outputs.dims()[0] as f32;
        for (at, mean) in means.into_data().iter::<f32>().enumerate() {
            let (row, column) = (at / 24, at % 24);
            // Grey images vary in only a few directions, which come first.
            let range = match row % PATCH == column % PATCH {
                true if row % PATCH < 4 => 0.9..1.001,
                true => 0.0..1.001,
                false => 0.0..5e-3,
            };
            assert!(range.contains(&mean.abs()), "{row}, {column}: {mean}");
        }
    }
}
