//! Images on their way into a model, and between the two layouts.

use burn::tensor::{Device, Tensor, TensorData};
use flashover_kernels::{Isa, normalize_pixels};
use flashover_profile::{Op, op};

use super::UploadedImages;
use crate::device::computes_on_gpu;
use crate::profile::FLOAT;

/// `[N, H, W, 3]` bytes as floats: `(pixel / 255 - mean) / std` for each channel.
pub fn normalize_images(
    pixels: &[u8],
    shape: [usize; 4],
    mean: [f32; 3],
    std: [f32; 3],
    device: &Device,
) -> Tensor<4> {
    if computes_on_gpu(device) {
        return UploadedImages::new(pixels, shape, device).normalize(mean, std);
    }
    let _span = op(|| {
        Op::new("normalize_images", [shape]).forward(2 * pixels.len(), (1 + FLOAT) * pixels.len())
    });
    expect_rgb(pixels, shape);
    let values = normalize_pixels(Isa::active(), pixels, &mean, &std);
    Tensor::from_data(TensorData::new(values, shape), device)
}

pub(super) fn expect_rgb(pixels: &[u8], shape: [usize; 4]) {
    let fits = shape[3] == 3 && pixels.len() == shape.iter().product::<usize>();
    assert!(fits, "{} bytes are not {shape:?} RGB images", pixels.len());
}

/// From the `[N, C, H, W]` of Burn's layers to the `[N, H, W, C]` of Flashover's.
pub fn to_channels_last(images: Tensor<4>) -> Tensor<4> {
    images.permute([0, 2, 3, 1])
}

/// From the `[N, H, W, C]` of Flashover's layers to the `[N, C, H, W]` of Burn's.
pub fn to_channels_first(images: Tensor<4>) -> Tensor<4> {
    images.permute([0, 3, 1, 2])
}
