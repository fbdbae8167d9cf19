//! Multi-head self-attention among the pixels of an image, all of them or window by window.

use burn::tensor::{Shape, Tensor};
use flashover_kernels::{AttentionInput, Isa};
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others};
use super::kept::Kept;
use super::span::{FLOAT, Operands};
use super::{Dense, gpu, is_on_cpu};

/// Which pixels of `[N, H, W, C]` attend to each other. A sequence is an image of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attention {
    /// All of them.
    Global,
    /// Those within each square of this side.
    Windows(usize),
    /// Likewise with the squares moved by half their side, as in every other block of Swin.
    ShiftedWindows(usize),
    /// Those on each grid of this side that is stretched over the whole image, as in MaxViT.
    Grid(usize),
}

/// How a query and a key give a score.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "it is only ever an argument")]
pub enum Scores {
    /// Their dot product times this factor.
    Dot(f32),
    /// Their cosine, times a factor for each head.
    Cosine(Tensor<1>),
}

impl Attention {
    /// From `[N, H, W, 3 C]` queries, keys and values to `[N, H, W, C]`.
    ///
    /// Windows and grids must divide the image. `bias` is `[heads, keys, queries]`, with the pixels
    /// of a window counted row by row.
    pub fn forward(
        self,
        qkv: Tensor<4>,
        heads: usize,
        scores: Scores,
        bias: Option<Tensor<3>>,
    ) -> Tensor<4> {
        let shape @ [images, height, width, triple] = qkv.dims();
        let window = match self {
            Self::Global => [height, width],
            Self::Windows(side) | Self::ShiftedWindows(side) | Self::Grid(side) => [side; 2],
        };
        let divides = [(3 * heads, triple), (window[0], height), (window[1], width)];
        let fits = divides
            .iter()
            .all(|&(part, whole)| whole > 0 && whole.is_multiple_of(part));
        assert!(
            fits,
            "{self:?} attention with {heads} heads cannot take {shape:?}"
        );
        let window_len = window[0] * window[1];
        if let Some(given) = bias.as_ref().map(Tensor::dims) {
            let expected = [heads, window_len, window_len];
            assert!(
                given == expected,
                "an attention's bias is {expected:?}, not {given:?}"
            );
        }
        let (cosine, scales) = match scores {
            Scores::Dot(scale) => (false, Tensor::full([heads], scale, &qkv.device())),
            Scores::Cosine(scales) => (true, scales),
        };
        assert!(
            scales.dims() == [heads],
            "{heads} heads cannot have {:?} scales",
            scales.dims()
        );

        let [rows, columns] = [0, 1].map(|axis| self.along(shape[axis + 1], window[axis]));
        let pairs = rows.chunks(window[0]).flat_map(|rows| {
            let of_window = move |columns| {
                rows.iter()
                    .flat_map(move |row| std::iter::repeat(row).zip(columns))
            };
            columns.chunks(window[1]).flat_map(of_window)
        });
        let place = |(&(y, below), &(x, right)): (&(usize, bool), &(usize, bool))| {
            (y * width + x, 2 * u8::from(below) + u8::from(right))
        };
        let (tokens, regions) = pairs.map(place).unzip();
        let kernel = flashover_kernels::Attention {
            heads,
            head_len: triple / 3 / heads,
            tokens,
            window_len,
            regions: matches!(self, Self::ShiftedWindows(_)).then_some(regions),
            cosine,
        };
        if !is_on_cpu(&qkv) {
            return gpu::attend(kernel, qkv, scales, bias);
        }
        let output = [images, height, width, triple / 3].into();
        Call::on(qkv)
            .and(scales)
            .and_maybe(bias)
            .run(Attend(kernel, output))
    }

    /// The pixels of one axis, window after window, each with whether it has wrapped around.
    fn along(self, len: usize, side: usize) -> Vec<(usize, bool)> {
        let pixel = |index: usize| match self {
            Self::Grid(_) => index % side * (len / side) + index / side,
            Self::ShiftedWindows(_) if len > side => index + side / 2,
            _ => index,
        };
        (0..len)
            .map(pixel)
            .map(|pixel| (pixel % len, pixel >= len))
            .collect()
    }
}

#[derive(Debug)]
struct Attend(flashover_kernels::Attention, Shape);

/// Scales and bias.
#[derive(Clone, Debug)]
struct Terms(Dense, Option<Dense>);

impl Terms {
    fn with<'a>(&'a self, qkv: &'a Dense) -> AttentionInput<'a> {
        AttentionInput {
            qkv: qkv.values(),
            scales: self.0.values(),
            bias: self.1.as_ref().map(Dense::values),
        }
    }
}

impl Function for Attend {
    type Saved = (flashover_kernels::Attention, Kept, Terms);

    fn describe(&self, operands: &Operands) -> Op {
        // Two products forward. Backward repeats one and adds four.
        let (qkv, output) = (operands.values(0), self.1.num_elements());
        let product = 2 * output * self.0.window_len;
        (operands.op("attention"))
            .forward(2 * product, (qkv + output) * FLOAT)
            .backward(5 * product, (2 * qkv + output) * FLOAT)
    }

    fn forward(self, qkv: Dense, [scales, bias, _]: Others) -> (Dense, Self::Saved) {
        let terms = Terms(scales.expect("always given"), bias);
        let output = self.0.forward(Isa::active(), terms.with(&qkv));
        (
            Dense::new(output, self.1),
            (self.0, Kept::Whole(qkv), terms),
        )
    }

    fn compact((kernel, qkv, terms): Self::Saved) -> Self::Saved {
        (kernel, qkv.compact(), terms)
    }

    fn backward((kernel, qkv, terms): Self::Saved, grad: Dense, _: [bool; 4]) -> Grads {
        let qkv = qkv.restore();
        let grads = kernel.backward(Isa::active(), terms.with(&qkv), grad.values());
        let Terms(_, bias) = terms;
        [
            Some(Dense::new(grads.qkv, qkv.shape())),
            Some(Dense::vector(grads.scales)),
            bias.map(|bias| Dense::new(grads.bias, bias.shape())),
            None,
        ]
    }
}
