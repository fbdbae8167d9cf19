//! The operations, each with its operands and with what its gradient reads.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use burn::tensor::{DType, Int, Shape, Tensor};
use flashover_kernels::{Activation, Conv, Filter, Norm, Pool, Prepared, Sliding};

use super::derived::Derived;
use crate::layers::{Attention, Buffer};

// An operand has the same place in every operation that has it.
pub(crate) const INPUT: usize = 0;
pub(crate) const WEIGHT: usize = 1;
pub(crate) const BIAS: usize = 2;
/// Added before the activation.
pub(crate) const RESIDUAL: usize = 3;
/// The weight of a batch norm that is fused in after the operation. Its bias follows.
pub(crate) const OUTPUT_NORM: usize = 4;
/// Likewise for one that is applied to the input as that is read.
pub(crate) const INPUT_NORM: usize = 6;

/// Images are `[N, H, W, C]`. Only the passes make the fused forms, `Append` and `Cast`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    /// The trace's tensor of this number: an input, a parameter or a constant.
    Leaf(usize),
    /// With weights of `[height, width, in / groups, out]`, and perhaps a bias.
    Conv(Convolution),
    /// The input's gradient of the convolution from images of `size` to its input.
    ConvTranspose {
        window: Window,
        size: [usize; 2],
    },
    /// Over the last axis, with weights of `[in, out]`, and perhaps a bias.
    Linear(Option<State<Derived<Prepared>>>),
    /// With a weight, a bias, and perhaps a residual.
    BatchNorm(BatchNorm),
    /// Over the last axis, with a weight and a bias.
    LayerNorm {
        epsilon: f32,
    },
    /// With a weight and a bias.
    GroupNorm {
        groups: usize,
        epsilon: f32,
    },
    Activate(Activation),
    Tanh,
    /// The second operand is broadcast to the first.
    Add,
    /// Likewise, and perhaps with a residual.
    Multiply,
    Pool(Pooling),
    Resize {
        size: [usize; 2],
        filter: Filter,
    },
    /// Of queries, keys and values in one operand. A second makes it cosine attention, with a
    /// factor for each head. The bias is `[heads, keys, queries]`.
    Attention(Attention),
    /// The rows of the weight that the input's integers name.
    Embed,
    Concat {
        axis: usize,
    },
    /// A concatenation of channels that grows inside one buffer of so many `channels`. Its
    /// operands are the buffer so far, which the first lacks, and the new part.
    Append {
        channels: usize,
        measures: bool,
    },
    Slice {
        axis: usize,
        range: Range<usize>,
    },
    /// Zeros before and after.
    Pad {
        axis: usize,
        zeros: [usize; 2],
    },
    Reshape(Shape),
    Permute(Vec<usize>),
    /// From a batch of one to a batch of so many.
    RepeatBatch(usize),
    ShuffleChannels {
        groups: usize,
    },
    Cast(DType),
    /// The mean loss of logits, given class numbers or probabilities.
    CrossEntropy,
}

/// Which activations an operation's gradient reads. Its closure holds any parameters itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reads {
    pub input: bool,
    pub output: bool,
}

impl Op {
    /// For a node whose weight, or second operand, is `trained`.
    pub(crate) fn gradient_reads(&self, trained: bool, has_residual: bool) -> Reads {
        let (input, output) = match self {
            Self::Conv(conv) => match &conv.output {
                Output::Expanded(norm) => (true, norm.activation != Activation::Identity),
                _ => (trained || conv.input_norm.is_some(), false),
            },
            Self::ConvTranspose { .. } | Self::Linear(_) | Self::Multiply => (trained, false),
            Self::BatchNorm(_) => (true, has_residual),
            Self::LayerNorm { .. } | Self::GroupNorm { .. } | Self::Attention(_) => (true, false),
            Self::Activate(activation) => {
                let by_output = activation.is_known_by_output();
                (!by_output, by_output)
            }
            Self::Tanh | Self::Append { .. } => (false, true),
            Self::Pool(pool) => (pool.input_norm.is_some(), false),
            Self::Leaf(_)
            | Self::Add
            | Self::Resize { .. }
            | Self::Embed
            | Self::Concat { .. }
            | Self::Slice { .. }
            | Self::Pad { .. }
            | Self::Reshape(_)
            | Self::Permute(_)
            | Self::RepeatBatch(_)
            | Self::ShuffleChannels { .. }
            | Self::Cast(_)
            | Self::CrossEntropy => (false, false),
        };
        Reads { input, output }
    }
}

/// A handle to something that a layer owns. Graphs are compared by structure, so all are equal.
pub(crate) struct State<T>(Arc<T>);

impl<T> State<T> {
    pub(crate) fn new(state: T) -> Self {
        Self(Arc::new(state))
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for State<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> fmt::Debug for State<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// How a convolution's kernel moves. Pairs are height, then width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

impl Window {
    pub(crate) fn geometry(self, input: [usize; 4], weight: [usize; 4]) -> Conv {
        Conv {
            input,
            out_channels: weight[3],
            kernel: [weight[0], weight[1]],
            stride: self.stride,
            padding: self.padding,
            dilation: self.dilation,
            groups: self.groups,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Convolution {
    pub window: Window,
    /// The weights as the kernels read them, for passes without gradients.
    pub prepared: State<Derived<Prepared>>,
    /// Its output is never written: it is applied on reading, and again in the backward pass.
    pub input_norm: Option<BatchNorm>,
    pub output: Output,
}

/// What a convolution does for the batch norm after it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Output {
    /// There is none.
    Plain,
    /// If it `measures`, it sums its output for the norm while that is in cache.
    BeforeNorm { measures: bool },
    /// A norm with fixed statistics is a scale and a shift of the output. There is no gradient.
    Folded(BatchNorm),
    /// A 1×1 convolution to many more channels gets the batch's statistics from its input's
    /// covariance, so the norm folds in while training too.
    Expanded(BatchNorm),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BatchNorm {
    pub statistics: State<Statistics>,
    /// Whether it normalises by the batch's statistics, and updates the running ones.
    pub uses_batch: bool,
    pub activation: Activation,
}

/// A batch norm's buffers and settings.
pub(crate) struct Statistics {
    pub mean: Buffer<Tensor<1>>,
    pub variance: Buffer<Tensor<1>>,
    pub batches: Buffer<Tensor<1, Int>>,
    pub momentum: f64,
    pub epsilon: f64,
    /// The scale and shift that the running statistics give.
    pub fixed: Derived<Norm>,
}

/// Bessel's correction for so many pixels, which the running variance takes.
pub(crate) fn unbiased(pixels: usize) -> f64 {
    pixels as f64 / (pixels - 1) as f64
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pooling {
    pub windows: PoolWindows,
    pub reduction: Reduction,
    /// Only before a max pool, which goes first if the norm keeps the order of values.
    pub input_norm: Option<BatchNorm>,
}

/// What a pool makes of each window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Max,
    Average,
}

/// Where a pool's windows lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PoolWindows {
    Sliding([Sliding; 2]),
    /// As many as give this height and width.
    Adaptive([usize; 2]),
}

impl PoolWindows {
    pub(crate) fn on(self, input: [usize; 4]) -> Pool {
        match self {
            Self::Sliding(axes) => Pool::sliding(input, axes),
            Self::Adaptive(size) => Pool::adaptive(input, size),
        }
    }
}

/// The places of `count` adaptive windows over `len` values, and how many each window has. A
/// narrower one repeats its last place, which changes no maximum.
pub(crate) fn adaptive_places(len: usize, count: usize) -> (Vec<usize>, usize) {
    let window = |index: usize| index * len / count..((index + 1) * len).div_ceil(count);
    let widest = (0..count).map(|it| window(it).len()).fold(1, usize::max);
    let padded = |index| {
        let window = window(index);
        (0..widest).map(move |tap| (window.start + tap).min(window.end - 1))
    };
    ((0..count).flat_map(padded).collect(), widest)
}
