//! Images cross to the device as bytes, and become floats there.

use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use flashover_profile::{Op, op};

use super::images::expect_rgb;
use crate::profile::synchronize;

/// `[N, H, W, 3]` bytes on a GPU: [`normalize_images`](crate::ops::normalize_images) in two halves,
/// so that the upload can come before the step that needs it.
#[derive(Clone, Debug)]
pub struct UploadedImages {
    /// The bytes four to a word, since DirectX 12 has no 8-bit type.
    words: Tensor<2, Int>,
    shape: [usize; 4],
}

impl UploadedImages {
    /// Starts to copy `pixels` to `device`.
    pub fn new(pixels: &[u8], shape: [usize; 4], device: &Device) -> Self {
        expect_rgb(pixels, shape);
        let (whole, rest) = pixels.as_chunks();
        let mut words: Vec<i32> = Vec::with_capacity(whole.len() + 1);
        words.extend(whole.iter().copied().map(i32::from_le_bytes));
        if !rest.is_empty() {
            words.push(
                rest.iter()
                    .rfold(0, |word, &byte| word << 8 | i32::from(byte)),
            );
        }
        let rows = [words.len(), 1];
        let mut data = TensorData::new(words, rows);
        device.staging(std::iter::once(&mut data));
        let words = Tensor::from_data(data, (device, DType::I32));
        Self { words, shape }
    }

    /// The bytes as floats: `(pixel / 255 - mean) / std` for each channel.
    pub fn normalize(&self, mean: [f32; 3], std: [f32; 3]) -> Tensor<4> {
        let (device, bytes) = (self.words.device(), [self.words.dims()[0], 4]);
        synchronize(&device);
        let _span = op(|| Op::new("normalize_images", [self.shape]));
        let [mean, std] = [mean, std].map(|it| Tensor::<4>::from_data([[[it]]], &device));
        let shifts = Tensor::<2, Int>::from_data([[0, 8, 16, 24]], (&device, DType::I32));
        let shifted = (self.words.clone())
            .expand(bytes)
            .bitwise_right_shift(shifts.expand(bytes));
        let pixels = shifted.bitwise_and_scalar(0xff).float().reshape([-1]);
        let pixels = pixels.narrow(0, 0, self.shape.iter().product());
        let images = (pixels.reshape(self.shape) / 255.0 - mean) / std;
        synchronize(&device);
        images
    }
}
