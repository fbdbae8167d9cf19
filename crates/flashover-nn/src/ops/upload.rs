//! Images cross to the device as bytes, and become floats there.

use std::sync::Arc;

use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use flashover_cuda::node::Type;
use flashover_cuda::{Builder, Result, Run, Uploading};
use flashover_profile::{Op, op};

use super::images::expect_rgb;
use crate::device::cuda::{self, OrFault};
use crate::device::is_gpu;
use crate::profile::synchronize;

/// `[N, H, W, 3]` bytes on a GPU: [`normalize_images`](crate::ops::normalize_images) in two halves,
/// so that the upload can come before the step that needs it.
#[derive(Clone, Debug)]
pub struct UploadedImages {
    bytes: Uploaded,
    shape: [usize; 4],
}

#[derive(Clone, Debug)]
enum Uploaded {
    /// Four to a word, since DirectX 12 has no 8-bit type.
    Words(Box<Tensor<2, Int>>),
    Card(Arc<Uploading>),
}

impl UploadedImages {
    /// Starts to copy `pixels` to `device`.
    pub fn new(pixels: &[u8], shape: [usize; 4], device: &Device) -> Self {
        expect_rgb(pixels, shape);
        if let Some(card) = cuda::current().filter(|_| !is_gpu(device) && !pixels.is_empty()) {
            let bytes = Uploaded::Card(Arc::new(card.memory().upload_async(pixels).or_fault()));
            return Self { bytes, shape };
        }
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
        let bytes = Uploaded::Words(Box::new(words));
        Self { bytes, shape }
    }

    /// The bytes as floats: `(pixel / 255 - mean) / std` for each channel.
    pub fn normalize(&self, mean: [f32; 3], std: [f32; 3]) -> Tensor<4> {
        let device = match &self.bytes {
            Uploaded::Words(words) => words.device(),
            Uploaded::Card(_) => Device::flex(),
        };
        synchronize(&device);
        let _span = op(|| Op::new("normalize_images", [self.shape]));
        let images = match &self.bytes {
            Uploaded::Words(words) => self.unpack(words, [mean, std]),
            Uploaded::Card(bytes) => self.on_card(bytes, [mean, std]).or_fault(),
        };
        synchronize(&device);
        images
    }

    fn unpack(&self, words: &Tensor<2, Int>, moments: [[f32; 3]; 2]) -> Tensor<4> {
        let (device, bytes) = (words.device(), [words.dims()[0], 4]);
        let [mean, std] = moments.map(|it| Tensor::<4>::from_data([[[it]]], &device));
        let shifts = Tensor::<2, Int>::from_data([[0, 8, 16, 24]], (&device, DType::I32));
        let shifted = (words.clone().expand(bytes)).bitwise_right_shift(shifts.expand(bytes));
        let pixels = shifted.bitwise_and_scalar(0xff).float().reshape([-1]);
        let pixels = pixels.narrow(0, 0, self.shape.iter().product());
        (pixels.reshape(self.shape) / 255.0 - mean) / std
    }

    fn on_card(&self, bytes: &Uploading, [mean, std]: [[f32; 3]; 2]) -> Result<Tensor<4>> {
        let bytes = bytes.arrive()?;
        let mut builder = Builder::new(bytes.card(), Type::F32);
        let scale = std.map(|std| (255.0 * std).recip());
        let shift = [0, 1, 2].map(|channel| -mean[channel] / std[channel]);
        let input = builder.input(Type::I32, bytes.count());
        let images = builder.pixels(input, self.shape.iter().product(), [scale, shift]);
        let images = builder.output(images);
        let run = Run::whole(&builder.finish()?, &[(input, &bytes)])?;
        Ok(cuda::to_tensor(run.take(images), self.shape.into()))
    }
}
