//! The first values of weights.

use burn::module::Param;
use burn::tensor::{Device, Tensor, TensorData};
use flashover_kernels::Isa;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::gaussian::fill_normal;
use crate::random::{self, Generator};

/// How a parameter is drawn. It follows [`random::seed`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// PyTorch's default for weights and biases: uniform within ±1/√(fan in).
    #[default]
    Default,
    /// Normal with variance 2/(fan out), as torchvision's convolutional nets have it.
    KaimingFanOut,
    /// Normal with variance 2/(fan in).
    KaimingFanIn,
    /// Uniform with variance 2/(fan in + fan out).
    XavierUniform,
    /// Normal with this standard deviation.
    Normal(f32),
    /// Uniform within plus and minus this bound.
    Uniform(f32),
    /// The first outputs copy the inputs, from the middle of a convolution's kernel, and any
    /// further ones are drawn by default: PyTorch's `dirac_` on as many outputs as there are inputs.
    Identity,
    /// All zeros.
    Zeros,
}

/// The inputs to one output, and the outputs of one input as PyTorch counts them.
#[derive(Clone, Copy)]
pub(super) struct Fans {
    pub fan_in: usize,
    pub fan_out: usize,
}

impl Init {
    pub(super) fn draw<const D: usize>(
        self,
        shape: [usize; D],
        Fans { fan_in, fan_out }: Fans,
        device: &Device,
    ) -> Param<Tensor<D>> {
        let (len, [fan_in, fan_out]) = (shape.iter().product(), [fan_in as f32, fan_out as f32]);
        let normal = |std: f32| sample(len, |run, rng| fill_normal(Isa::active(), run, std, rng));
        let uniform = |bound: f32| {
            sample(len, |run, rng| {
                run.fill_with(|| bound * (2.0 * rng.random::<f32>() - 1.0))
            })
        };
        let values = match self {
            Self::Default => uniform(fan_in.sqrt().recip()),
            Self::KaimingFanOut => normal((2.0 / fan_out).sqrt()),
            Self::KaimingFanIn => normal((2.0 / fan_in).sqrt()),
            Self::XavierUniform => uniform((6.0 / (fan_in + fan_out)).sqrt()),
            Self::Normal(std) => normal(std),
            Self::Uniform(bound) => uniform(bound),
            Self::Identity => with_identity(uniform(fan_in.sqrt().recip()), &shape),
            Self::Zeros => vec![0.0; len],
        };
        Param::from_data(TensorData::new(values, shape), device)
    }
}

/// The axes of `shape` are those of a kernel, if any, then the inputs and the outputs.
fn with_identity(mut values: Vec<f32>, shape: &[usize]) -> Vec<f32> {
    let [ref kernel @ .., ins, outs] = *shape else {
        return values;
    };
    let middle = kernel.iter().fold(0, |tap, len| tap * len + len / 2);
    for (index, row) in values.chunks_mut(outs).enumerate() {
        let (tap, input) = (index / ins, index % ins);
        row[..ins.min(outs)].fill(0.0);
        if tap == middle && input < outs {
            row[input] = 1.0;
        }
    }
    values
}

/// Each run of values has a generator of its own, so that threads do not change them.
fn sample(len: usize, fill: impl Fn(&mut [f32], &mut Generator) + Sync) -> Vec<f32> {
    const RUN: usize = 1 << 16;
    let (mut values, key) = (vec![0.0; len], random::next_rng().random::<u64>());
    values
        .par_chunks_mut(RUN)
        .enumerate()
        .for_each(|(run, values)| {
            let mut rng = Generator::seed_from_u64(key.wrapping_add(run as u64));
            fill(values, &mut rng);
        });
    values
}

/// Stored weights with their axes in the kernels' order, as a contiguous leaf of the graph.
pub(super) fn rearranged<const D: usize>(stored: Tensor<D>, axes: [usize; D]) -> Tensor<D> {
    let (device, is_trained) = (stored.device(), stored.is_require_grad());
    let values = crate::state::ordered_data(stored.without_autodiff().permute(axes));
    let weight = Tensor::from_data(values, &device);
    if is_trained {
        weight.require_grad()
    } else {
        weight
    }
}
