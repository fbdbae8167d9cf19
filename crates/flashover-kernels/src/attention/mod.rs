//! Multi-head self-attention over windows of an image's tokens.
//!
//! The kernel picks each window's tokens out of the image itself, so that partitioning and
//! shifting cost no passes. The backward pass works the probabilities out again.

#[cfg(test)]
mod tests;
mod window;

use rayon::prelude::*;

use crate::Isa;
use crate::memory::{Shared, filled_by, volume};
use crate::tasks;
use window::Window;

/// Which tokens attend to each other, and how.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Independent slices of the channels.
    pub heads: usize,
    /// Channels in each of them.
    pub head_len: usize,
    /// Each token of an image once, window after window.
    pub tokens: Vec<usize>,
    /// Tokens in each window.
    pub window_len: usize,
    /// For each of `tokens`, a region. Scores between regions are lowered by 100, as in Swin.
    pub regions: Option<Vec<u8>>,
    /// Whether queries and keys are brought to length 1 first.
    pub cosine: bool,
    /// Whether a query sees only the keys at its own or an earlier place in its window.
    pub causal: bool,
}

/// What an attention reads.
#[derive(Clone, Copy, Debug)]
pub struct AttentionInput<'a> {
    /// `[images, tokens, 3, heads, head_len]`: queries, keys and values.
    pub qkv: &'a [f32],
    /// A factor for each head's scores.
    pub scales: &'a [f32],
    /// `[heads, keys, queries]`, added to the scores of every window.
    pub bias: Option<&'a [f32]>,
}

/// The gradients of an [`AttentionInput`].
#[derive(Clone, Debug)]
pub struct AttentionGrads {
    /// Of the queries, keys and values.
    pub qkv: Vec<f32>,
    /// Of the scales in cosine attention. Elsewhere they are constants, and this is 0.
    pub scales: Vec<f32>,
    /// Of the bias, or empty without one.
    pub bias: Vec<f32>,
}

impl Attention {
    fn channels(&self) -> usize {
        self.heads * self.head_len
    }

    /// The number of images, once all that the unsafe writes rely on is checked.
    fn images(&self, input: AttentionInput) -> usize {
        let mut sorted = self.tokens.clone();
        sorted.sort_unstable();
        assert!(sorted.into_iter().eq(0..self.tokens.len()));
        let image_len = volume([self.tokens.len(), 3, self.heads, self.head_len]);
        assert!(input.qkv.len().is_multiple_of(image_len));
        assert!(self.tokens.len().is_multiple_of(self.window_len));
        assert!(
            input
                .bias
                .is_none_or(|bias| bias.len() == self.heads * self.window_len.pow(2))
        );
        input.qkv.len() / image_len
    }

    fn windows(&self) -> std::ops::Range<usize> {
        0..self.tokens.len() / self.window_len
    }

    /// `[images, tokens, heads, head_len]`
    pub fn forward(&self, isa: Isa, input: AttentionInput) -> Vec<f32> {
        let counts = [self.images(input), self.heads];
        let fill = |output: Shared| {
            tasks::for_each(counts, &|[image, head]| {
                let mut window = Window::new(isa, self, input, [image, head]);
                for index in self.windows() {
                    // SAFETY: each task has its own head of its own image.
                    unsafe { window.forward(index, output) };
                }
            });
        };
        // SAFETY: the windows cover the tokens.
        unsafe { filled_by(input.qkv.len() / 3, fill) }
    }

    /// The gradients, given the output's.
    pub fn backward(&self, isa: Isa, input: AttentionInput, grad: &[f32]) -> AttentionGrads {
        assert_eq!(grad.len() * 3, input.qkv.len());
        let head_bias_len = input.bias.map_or(0, |bias| bias.len() / self.heads);
        let mut partial = Vec::new();
        let fill = |qkv_grad: Shared| {
            let of_task = |task: usize| {
                let mut window =
                    Window::new(isa, self, input, [task / self.heads, task % self.heads]);
                let mut bias = vec![0.0; head_bias_len];
                // SAFETY: each task has its own head of its own image.
                let of_window =
                    |index| unsafe { window.backward(index, grad, qkv_grad, &mut bias) };
                (self.windows().map(of_window).sum::<f32>(), bias)
            };
            partial = (0..self.images(input) * self.heads)
                .into_par_iter()
                .map(of_task)
                .collect();
        };
        // SAFETY: the windows cover the tokens.
        let qkv = unsafe { filled_by(input.qkv.len(), fill) };
        let (mut scales, mut bias) = (vec![0.0; self.heads], vec![0.0; self.heads * head_bias_len]);
        for (head, (of_scale, of_bias)) in (0..self.heads).cycle().zip(partial) {
            scales[head] += of_scale;
            for (sum, term) in bias[head * head_bias_len..].iter_mut().zip(of_bias) {
                *sum += term;
            }
        }
        AttentionGrads { qkv, scales, bias }
    }
}
