//! Multi-head self-attention, among all tokens of a sample or window by window.

use burn::module::Module;
use burn::tensor::Tensor;

use super::Linear;
use crate::graph::op::Op;
use crate::graph::{Forward, Value, eager};

/// Which pixels of `[N, H, W, C]` attend to each other. Windows and grids must divide the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Windows {
    /// All of them.
    Whole,
    /// Those within each square of this side.
    Squares(usize),
    /// Likewise with the squares moved by half their side, as in every other block of Swin.
    ShiftedSquares(usize),
    /// Those on each grid of this side that is stretched over the whole image, as in MaxViT.
    Grid(usize),
}

/// Scaled dot-product attention, from `[N, T, 3 C]` queries, keys and values to `[N, T, C]`. It
/// takes `[N, H, W, 3 C]` too, and has no parameters: [`SelfAttention`] adds the projections.
#[derive(Module, Debug, PartialEq)]
#[must_use]
pub struct Attention {
    heads: usize,
    causal: bool,
    #[module(skip)]
    scale: Option<f32>,
    #[module(skip)]
    windows: Windows,
}

impl Attention {
    /// In which each token sees all others.
    pub fn new(heads: usize) -> Self {
        Self {
            heads,
            causal: false,
            scale: None,
            windows: Windows::Whole,
        }
    }

    /// Whether a token sees only itself and those before it, as in a language model.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// The factor of the scores, in place of one over the root of a head's channels.
    pub fn scale(self, scale: f32) -> Self {
        let scale = Some(scale);
        Self { scale, ..self }
    }

    /// Which pixels see each other.
    pub fn windows(self, windows: Windows) -> Self {
        Self { windows, ..self }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward<const D: usize>(&self, qkv: Tensor<D>) -> Tensor<D> {
        eager(Value::input(qkv).apply(self))
    }

    /// Attention with a `bias` of `[heads, keys, queries]` on the scores of each window, whose
    /// pixels count row by row. With `cosine_scales`, a score is the cosine of its query and key
    /// times its head's factor, as in Swin V2.
    #[track_caller]
    pub fn attend(
        &self,
        qkv: &Value,
        bias: Option<&Value>,
        cosine_scales: Option<&Value>,
    ) -> Value {
        qkv.record(Op::Attention(self.clone()), &[cosine_scales, bias])
    }

    /// A sequence is an image of one row.
    pub(crate) fn as_images(shape: &[usize]) -> [usize; 4] {
        match *shape {
            [samples, tokens, channels] => [samples, 1, tokens, channels],
            [images, height, width, channels] => [images, height, width, channels],
            _ => [0; 4],
        }
    }

    fn window(&self, shape: &[usize]) -> [usize; 2] {
        let [_, height, width, _] = Self::as_images(shape);
        match self.windows {
            Windows::Whole => [height, width],
            Windows::Squares(side) | Windows::ShiftedSquares(side) | Windows::Grid(side) => {
                [side; 2]
            }
        }
    }

    pub(crate) fn window_len(&self, shape: &[usize]) -> usize {
        self.window(shape).iter().product()
    }

    /// The heads and the tokens of a window, if it can take queries, keys and values of `shape`.
    pub(crate) fn check(&self, shape: &[usize]) -> Result<[usize; 2], String> {
        let ([_, height, width, triple], window) = (Self::as_images(shape), self.window(shape));
        let Self { heads, windows, .. } = *self;
        let divides = [(3 * heads, triple), (window[0], height), (window[1], width)];
        match (divides.iter()).all(|&(part, whole)| whole > 0 && whole.is_multiple_of(part)) {
            true => Ok([heads, self.window_len(shape)]),
            false => Err(format!(
                "attention with {heads} heads and windows {windows:?} cannot take {shape:?}"
            )),
        }
    }

    /// The factor of dot products.
    pub(crate) fn factor(&self, kernel: &flashover_kernels::Attention) -> f32 {
        (self.scale).unwrap_or_else(|| (kernel.head_len as f32).sqrt().recip())
    }

    pub(crate) fn kernel(&self, shape: &[usize], cosine: bool) -> flashover_kernels::Attention {
        let ([_, height, width, triple], window) = (Self::as_images(shape), self.window(shape));
        let (rows, columns) = (self.along(height, window[0]), self.along(width, window[1]));
        let pairs = rows.chunks(window[0]).flat_map(|rows| {
            let of_window = move |columns| {
                (rows.iter()).flat_map(move |row| std::iter::repeat(row).zip(columns))
            };
            columns.chunks(window[1]).flat_map(of_window)
        });
        let place = |(&(y, below), &(x, right)): (&(usize, bool), &(usize, bool))| {
            (y * width + x, 2 * u8::from(below) + u8::from(right))
        };
        let (tokens, regions) = pairs.map(place).unzip();
        flashover_kernels::Attention {
            heads: self.heads,
            head_len: triple / 3 / self.heads,
            tokens,
            window_len: window[0] * window[1],
            regions: matches!(self.windows, Windows::ShiftedSquares(_)).then_some(regions),
            cosine,
            causal: self.causal,
        }
    }

    /// The pixels of one axis, window after window, each with whether it has wrapped around.
    fn along(&self, len: usize, side: usize) -> Vec<(usize, bool)> {
        let pixel = |index: usize| match self.windows {
            Windows::Grid(_) => index % side * (len / side) + index / side,
            Windows::ShiftedSquares(_) if len > side => index + side / 2,
            _ => index,
        };
        let pixels = (0..len).map(pixel);
        pixels.map(|pixel| (pixel % len, pixel >= len)).collect()
    }
}

impl Forward for Attention {
    #[track_caller]
    fn forward(&self, qkv: Value) -> Value {
        self.attend(&qkv, None, None)
    }
}

/// [`Attention`] between its two projections, under timm's names.
#[derive(Module, Debug)]
pub struct SelfAttention {
    /// From `C` channels to `3 C`.
    pub qkv: Linear,
    /// Its heads, mask and windows.
    pub attention: Attention,
    /// From `C` channels to `C`.
    pub proj: Linear,
}

impl Forward for SelfAttention {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        x.apply(&self.qkv).apply(&self.attention).apply(&self.proj)
    }
}
