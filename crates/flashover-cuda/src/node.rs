//! The work that NVIDIA's libraries do: cuDNN's convolutions, norms and attention, and
//! cuBLASLt's products.
//!
//! All operands are contiguous. Images are `[N, H, W, C]`, and filters `[out, H, W, in / groups]`.
//! Sums are in `f32`.

/// The type of the values in some memory. Kernels know it by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Type {
    F32,
    F16,
    BF16,
    I32,
}

impl Type {
    /// The bytes of one value.
    pub fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
        }
    }
}

/// A convolution's shapes. Pairs are height, then width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Conv {
    pub input: [usize; 4],
    pub output: [usize; 4],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

impl Conv {
    /// The shape of its filters.
    pub fn filters(&self) -> [usize; 4] {
        let [height, width] = self.kernel;
        [self.output[3], height, width, self.input[3] / self.groups]
    }
}

/// What a convolution does with its output before it writes that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Epilogue {
    /// Nothing.
    None,
    /// Also gives each channel's sum and sum of squares, for a batch norm.
    Statistics,
    /// Adds a bias for each channel, then perhaps a residual, and then perhaps takes the ReLU.
    #[allow(missing_docs)]
    Bias { residual: bool, relu: bool },
}

/// `batch` products of `[rows, depth]` and `[depth, columns]`, in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Product {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether the left and the right factor are stored transposed.
    pub transposed: [bool; 2],
    /// Whether a bias of the output's type is added to each row. The batch is then 1.
    pub bias: bool,
    /// That of the factors, or `F32`.
    pub output: Type,
}

/// A layer norm over `[rows, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct LayerNorm {
    pub rows: usize,
    pub channels: usize,
    /// The bits of an `f32`.
    pub epsilon: u32,
}

/// Attention from `[batch, tokens, 3, heads, head_len]` to `[batch, tokens, heads, head_len]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Attention {
    pub batch: usize,
    pub tokens: usize,
    pub heads: usize,
    pub head_len: usize,
    pub causal: bool,
    /// The factor of the scores, as the bits of an `f32`.
    pub scale: u32,
}

/// What a [`Node`] computes.
///
/// With `normalizes`, the input is read as `relu(input × scale + shift)`, by channel. The padding
/// stays zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Work {
    Conv {
        conv: Conv,
        normalizes: bool,
        epilogue: Epilogue,
    },
    ConvInputGrad(Conv),
    ConvFilterGrad {
        conv: Conv,
        normalizes: bool,
    },
    Product(Product),
    LayerNorm(LayerNorm),
    LayerNormGrad(LayerNorm),
    Attention(Attention),
    AttentionGrad(Attention),
}

/// One call to a library. As in PyTorch, convolutions of `F32` may use TF32, and products do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What it computes.
    pub work: Work,
    /// That of its activations, its filters and their gradients.
    pub dtype: Type,
}

/// Memory that a [`Node`] reads or writes. What it writes may hold anything before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Operand {
    pub name: &'static str,
    pub dtype: Type,
    pub len: usize,
    pub is_written: bool,
}

impl Node {
    /// Whether it must have an engine. For any other, the executor has a second way.
    pub fn is_required(&self) -> bool {
        match self.work {
            Work::Conv {
                normalizes,
                epilogue,
                ..
            } => !normalizes && epilogue == Epilogue::None,
            Work::ConvInputGrad(_) => true,
            Work::ConvFilterGrad { normalizes, .. } => !normalizes,
            Work::Product(product) => !product.bias,
            Work::LayerNorm(_)
            | Work::LayerNormGrad(_)
            | Work::Attention(_)
            | Work::AttentionGrad(_) => false,
        }
    }

    /// Those that it reads, and then those that it writes. No two overlap.
    pub fn operands(&self) -> Vec<Operand> {
        let own = |name, shape: &[usize]| (name, self.dtype, shape.iter().product());
        let float = |name, len: usize| (name, Type::F32, len);
        let input = |conv: &Conv, normalizes| {
            let norm = ["scale", "shift"].map(|name| own(name, &conv.input[3..]));
            let mut all = vec![own("input", &conv.input)];
            all.extend(norm.into_iter().filter(|_| normalizes));
            all
        };
        let (read, written) = match self.work {
            Work::Conv {
                conv,
                normalizes,
                epilogue,
            } => {
                let mut read = input(&conv, normalizes);
                read.push(own("filters", &conv.filters()));
                let mut written = vec![own("output", &conv.output)];
                match epilogue {
                    Epilogue::None => {}
                    Epilogue::Statistics => {
                        written.extend(["sums", "squares"].map(|it| float(it, conv.output[3])));
                    }
                    Epilogue::Bias { residual, .. } => {
                        read.push(own("bias", &conv.output[3..]));
                        read.extend(residual.then(|| own("residual", &conv.output)));
                    }
                }
                (read, written)
            }
            Work::ConvInputGrad(conv) => (
                vec![own("grad", &conv.output), own("filters", &conv.filters())],
                vec![own("input_grad", &conv.input)],
            ),
            Work::ConvFilterGrad { conv, normalizes } => {
                let mut read = input(&conv, normalizes);
                read.push(own("grad", &conv.output));
                (read, vec![own("filters_grad", &conv.filters())])
            }
            Work::Product(it) => {
                let mut read = vec![
                    own("left", &[it.batch, it.rows, it.depth]),
                    own("right", &[it.batch, it.depth, it.columns]),
                ];
                read.extend(it.bias.then_some(("bias", it.output, it.columns)));
                let len = it.batch * it.rows * it.columns;
                (read, vec![("output", it.output, len)])
            }
            Work::LayerNorm(LayerNorm { rows, channels, .. }) => (
                vec![
                    own("input", &[rows, channels]),
                    float("weight", channels),
                    float("bias", channels),
                ],
                vec![
                    own("output", &[rows, channels]),
                    float("mean", rows),
                    float("inverse_std", rows),
                ],
            ),
            Work::LayerNormGrad(LayerNorm { rows, channels, .. }) => (
                vec![
                    own("input", &[rows, channels]),
                    float("weight", channels),
                    float("mean", rows),
                    float("inverse_std", rows),
                    own("grad", &[rows, channels]),
                ],
                vec![
                    own("input_grad", &[rows, channels]),
                    float("weight_grad", channels),
                    float("bias_grad", channels),
                ],
            ),
            Work::Attention(it) | Work::AttentionGrad(it) => {
                let part = it.batch * it.tokens * it.heads * it.head_len;
                // The logarithm of each softmax's denominator, as `[batch, heads, tokens]`.
                let log_sums = float("log_sums", part / it.head_len);
                let (qkv, output) = (own("qkv", &[3, part]), own("output", &[part]));
                match self.work {
                    Work::Attention(_) => (vec![qkv], vec![output, log_sums]),
                    _ => (
                        vec![qkv, output, log_sums, own("grad", &[part])],
                        vec![own("qkv_grad", &[3, part])],
                    ),
                }
            }
        };
        let operands = |all: Vec<_>, is_written| {
            all.into_iter().map(move |(name, dtype, len)| Operand {
                name,
                dtype,
                len,
                is_written,
            })
        };
        (operands(read, false).chain(operands(written, true))).collect()
    }
}
