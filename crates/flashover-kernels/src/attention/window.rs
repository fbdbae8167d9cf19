//! One head's attention within one window.
//!
//! Scores are kept as `[keys][queries]`, so that the softmax runs down the columns and never has to
//! add up the lanes of a vector.

use super::{Attention, AttentionInput};
use crate::Isa;
use crate::gemm::{self, Left, Offsets, Product};
use crate::math::{Math, sum_of};
use crate::memory::{Scratch, Shared};
use crate::simd::LINE;
use crate::sink::Sink;

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

/// Multiplies a window's small matrices, all of which have a row for each token.
struct Multiplier {
    isa: Isa,
    tokens: usize,
    head_len: usize,
    /// Floats in a row of scores: the tokens, rounded up to whole vectors.
    width: usize,
    panels: Scratch,
}

impl Multiplier {
    /// `left × rightᵀ`, as scores.
    fn scores(&mut self, left: &[f32], right: &[f32], scores: &mut [f32]) {
        let (from, size) = ((right, self.head_len), [self.head_len, self.width]);
        let unpadded = [self.head_len, self.tokens];
        gemm::pack_columns(self.isa, from, 0..self.head_len, unpadded, &mut self.panels);
        self.multiply(Left::row_major(left, self.head_len), size, scores);
    }

    /// `scores × right`, which has a row for each key, or `scoresᵀ × right` for each query.
    fn mix(&mut self, scores: &[f32], rows_for: usize, right: &[f32], mixed: &mut [f32]) {
        let size = [self.tokens, self.head_len];
        gemm::pack(self.isa, right, self.head_len, size, &mut self.panels);
        let left = match rows_for {
            QUERY => Left::transposed(scores, self.width),
            _ => Left::row_major(scores, self.width),
        };
        self.multiply(left, size, mixed);
    }

    fn multiply(&self, left: Left, [depth, columns]: [usize; 2], out: &mut [f32]) {
        assert_eq!(out.len(), self.tokens * columns);
        let product = Product {
            left,
            panels: &self.panels,
            rows: self.tokens,
            depth,
            columns: 0..columns,
            placement: Offsets::Strided(columns),
            upcoming: &[],
        };
        // SAFETY: `out` has the product's size.
        unsafe { product.write(self.isa, &Sink::plain(Shared::new(out), false)) };
    }
}

pub(super) struct Window<'a> {
    attention: &'a Attention,
    qkv: &'a [f32],
    scale: f32,
    bias: Option<&'a [f32]>,
    /// The index of the image's first token, and of the head's first channel.
    first: [usize; 2],
    multiplier: Multiplier,
    /// Queries, keys and values, and then room for a gradient and for a result.
    rows: [Scratch; 5],
    /// For cosine attention, one over the length of each query and key.
    shrink: [Vec<f32>; 2],
    probabilities: Scratch,
    score_grads: Scratch,
    /// One value for each query.
    columns: Vec<f32>,
}

impl<'a> Window<'a> {
    pub(super) fn new(
        isa: Isa,
        attention: &'a Attention,
        input: AttentionInput<'a>,
        [image, head]: [usize; 2],
    ) -> Self {
        let (tokens, head_len) = (attention.window_len, attention.head_len);
        let width = tokens.next_multiple_of(isa.lanes());
        let panels = Scratch::new(width * head_len.next_multiple_of(LINE));
        Self {
            attention,
            qkv: input.qkv,
            scale: input.scales[head],
            bias: input.bias.map(|bias| &bias[head * tokens * tokens..]),
            first: [image * attention.tokens.len(), head * head_len],
            multiplier: Multiplier {
                isa,
                tokens,
                head_len,
                width,
                panels,
            },
            rows: std::array::from_fn(|_| Scratch::new(tokens * head_len)),
            shrink: [vec![1.0; tokens], vec![1.0; tokens]],
            probabilities: Scratch::new(tokens * width),
            score_grads: Scratch::new(tokens * width),
            columns: vec![0.0; width],
        }
    }

    /// Where the head lies for each token of a window, in part `part` of a tensor of `parts`.
    fn places(
        &self,
        window: usize,
        [part, parts]: [usize; 2],
    ) -> impl Iterator<Item = usize> + use<'a> {
        let (
            Attention {
                tokens, window_len, ..
            },
            first,
        ) = (self.attention, self.first);
        let channels = self.attention.channels();
        let tokens = tokens[window * window_len..][..*window_len].iter();
        tokens.map(move |token| ((first[0] + token) * parts + part) * channels + first[1])
    }

    fn gather(&mut self, from: &[f32], places: impl Iterator<Item = usize>, into: usize) {
        for (row, place) in self.rows[into]
            .chunks_mut(self.attention.head_len)
            .zip(places)
        {
            row.copy_from_slice(&from[place..][..row.len()]);
        }
    }

    /// # Safety
    /// `to` has `head_len` floats at each of `places`, and no other thread touches them.
    unsafe fn scatter_result(&self, to: Shared, places: impl Iterator<Item = usize>) {
        for (row, place) in self.rows[4].chunks(self.attention.head_len).zip(places) {
            // SAFETY: the caller vouches for the target, and the rows are this window's own memory.
            unsafe {
                to.at(place)
                    .copy_from_nonoverlapping(row.as_ptr(), row.len())
            };
        }
    }

    /// Reads a window, and leaves its probabilities.
    fn attend(&mut self, window: usize) {
        for part in [QUERY, KEY, VALUE] {
            self.gather(self.qkv, self.places(window, [part, 3]), part);
        }
        let Multiplier {
            isa,
            tokens,
            head_len,
            width,
            ..
        } = self.multiplier;
        if self.attention.cosine {
            for (rows, shrink) in self.rows.iter_mut().zip(&mut self.shrink) {
                isa.vectorize(
                    #[inline(always)]
                    || {
                        for (row, shrink) in rows.chunks_mut(head_len).zip(shrink) {
                            let factor = sum_of(row, row, |x, _| x * x).sqrt().max(1e-12).recip();
                            row.iter_mut().for_each(|x| *x *= factor);
                            *shrink = factor;
                        }
                    },
                );
            }
        }
        let scores = &mut self.probabilities[..];
        self.multiplier
            .scores(&self.rows[KEY], &self.rows[QUERY], scores);
        let (scale, bias, columns) = (self.scale, self.bias, &mut self.columns[..]);
        let (regions, causal) = (self.attention.regions.as_ref(), self.attention.causal);
        let regions = regions.map(|all| &all[window * tokens..][..tokens]);
        let regions = regions.filter(|regions| regions.iter().any(|region| *region != regions[0]));
        isa.vectorize_math(
            #[inline(always)]
            |math| {
                columns.fill(f32::NEG_INFINITY);
                for (key, row) in scores.chunks_mut(width).enumerate() {
                    row.iter_mut().for_each(|score| *score *= scale);
                    if let Some(bias) = bias {
                        let terms = row.iter_mut().zip(&bias[key * tokens..][..tokens]);
                        terms.for_each(|(score, bias)| *score += bias);
                    }
                    if let Some(regions) = regions {
                        for (score, region) in row.iter_mut().zip(regions) {
                            *score -= if *region == regions[key] { 0.0 } else { 100.0 };
                        }
                    }
                    if causal {
                        // `exp` turns these into exactly 0. Every column, the padding's too, keeps
                        // the first key, so that its largest score is finite.
                        row[..key].fill(f32::NEG_INFINITY);
                    }
                    for (largest, &score) in columns.iter_mut().zip(&*row) {
                        *largest = if score > *largest { score } else { *largest };
                    }
                }
                softmax_down_columns(math, scores, columns);
            },
        );
    }

    /// # Safety
    /// `output` is `[images, tokens, channels]`, and no other thread touches this head of this image.
    pub(super) unsafe fn forward(&mut self, window: usize, output: Shared) {
        self.attend(window);
        let [_, _, values, _, result] = &mut self.rows;
        self.multiplier
            .mix(&self.probabilities, QUERY, values, result);
        // SAFETY: the places are this head's in this image of `output`.
        unsafe { self.scatter_result(output, self.places(window, [0, 1])) };
    }

    /// Adds to the gradient of the head's bias, and returns that of its scale.
    ///
    /// # Safety
    /// `qkv_grad` has the input's shape, and no other thread touches this head of this image.
    pub(super) unsafe fn backward(
        &mut self,
        window: usize,
        grad: &[f32],
        qkv_grad: Shared,
        bias_grad: &mut [f32],
    ) -> f32 {
        self.attend(window);
        self.gather(grad, self.places(window, [0, 1]), 3);
        let Multiplier {
            isa,
            tokens,
            head_len,
            width,
            ..
        } = self.multiplier;
        let [_, _, values, grad, result] = &mut self.rows;
        self.multiplier.mix(&self.probabilities, KEY, grad, result);
        self.multiplier.scores(values, grad, &mut self.score_grads);
        // SAFETY: the places are this head's in this image of `qkv_grad`.
        unsafe { self.scatter_result(qkv_grad, self.places(window, [VALUE, 3])) };

        let (probabilities, grads) = (&self.probabilities[..], &mut self.score_grads[..]);
        let columns = &mut self.columns[..];
        isa.vectorize(
            #[inline(always)]
            || {
                softmax_backward(probabilities, grads, columns);
                for (sums, row) in bias_grad.chunks_mut(tokens).zip(grads.chunks(width)) {
                    sums.iter_mut()
                        .zip(row)
                        .for_each(|(sum, grad)| *sum += grad);
                }
            },
        );

        let mut scale_grad = 0.0;
        for (part, other) in [(QUERY, KEY), (KEY, QUERY)] {
            let (rows, [result]) = self.rows.split_at_mut(4) else {
                unreachable!()
            };
            self.multiplier
                .mix(&self.score_grads, part, &rows[other], result);
            let (scale, cosine, shrink) = (self.scale, self.attention.cosine, &self.shrink[part]);
            scale_grad = isa.vectorize(
                #[inline(always)]
                || {
                    let mut total = 0.0;
                    let rows = result.chunks_mut(head_len).zip(rows[part].chunks(head_len));
                    for ((grad, row), shrink) in rows.zip(shrink) {
                        // Only its direction counts in cosine attention, so a vector's gradient
                        // loses its part along the vector.
                        let along = if cosine {
                            sum_of(grad, row, |a, b| a * b)
                        } else {
                            0.0
                        };
                        for (grad, x) in grad.iter_mut().zip(row) {
                            *grad = (*grad - along * x) * (scale * shrink);
                        }
                        total += along;
                    }
                    total
                },
            );
            // SAFETY: the places are this head's in this image of `qkv_grad`.
            unsafe { self.scatter_result(qkv_grad, self.places(window, [part, 3])) };
        }
        scale_grad
    }
}

/// `largest` has each column's largest score.
#[inline(always)]
fn softmax_down_columns(math: Math, scores: &mut [f32], largest: &[f32]) {
    let width = largest.len();
    let columns = &mut Scratch::new(width)[..];
    columns.fill(0.0);
    for row in scores.chunks_mut(width) {
        for ((score, largest), sum) in row.iter_mut().zip(largest).zip(&mut *columns) {
            *score = math.exp(*score - largest);
            *sum += *score;
        }
    }
    columns.iter_mut().for_each(|sum| *sum = sum.recip());
    for row in scores.chunks_mut(width) {
        row.iter_mut()
            .zip(&*columns)
            .for_each(|(term, share)| *term *= share);
    }
}

/// Turns the gradients of the probabilities into those of the scores.
#[inline(always)]
fn softmax_backward(probabilities: &[f32], grads: &mut [f32], columns: &mut [f32]) {
    let width = columns.len();
    columns.fill(0.0);
    for (probabilities, grads) in probabilities.chunks(width).zip(grads.chunks(width)) {
        for ((mean, probability), grad) in columns.iter_mut().zip(probabilities).zip(grads) {
            *mean += probability * grad;
        }
    }
    for (probabilities, grads) in probabilities.chunks(width).zip(grads.chunks_mut(width)) {
        for ((mean, probability), grad) in columns.iter().zip(probabilities).zip(grads) {
            *grad = probability * (*grad - mean);
        }
    }
}
