//! Multi-head self-attention within windows.

use burn::tensor::activation::softmax;
use burn::tensor::{Bool, Int, Tensor};
use flashover_kernels::Attention;

use super::{Call, Done, Gpu, flat, given, places, widen};
use crate::graph::op::{BIAS, INPUT, WEIGHT};
use crate::graph::shapes::inverse;
use crate::layers;

impl Gpu {
    pub(super) fn attend(&self, mut call: Call, op: &layers::Attention) -> Done {
        let [wants_scales, wants_bias] = [WEIGHT, BIAS].map(|place| call.wants(place));
        let (scales, bias) = (call.maybe::<1>(WEIGHT), call.maybe::<3>(BIAS));
        let attention = op.kernel(call.shape(INPUT), scales.is_some());
        let qkv = call.take_as(INPUT, layers::Attention::as_images(call.shape(INPUT)));
        let same = || Tensor::full([attention.heads], op.factor(&attention), &self.device);
        let scales = scales
            .unwrap_or_else(same)
            .reshape([1, attention.heads, 1, 1]);
        let windows = Windows::new(&attention, &qkv);
        let part = |index: usize| {
            let channels = attention.heads * attention.head_len;
            windows.split(qkv.clone().narrow(3, index * channels, channels))
        };
        let [(queries, query_lengths), (keys, key_lengths)] =
            [0, 1].map(|index| l2_normalize(part(index), attention.cosine));
        let [queries, keys, values] = [queries, keys, part(2)].map(|it| self.round(it));

        let mut scores = product(&queries, &keys.clone().transpose()) * scales.clone();
        if let Some(bias) = bias {
            scores = scores + bias.transpose().unsqueeze();
        }
        if let Some(regions) = &attention.regions {
            scores = mask_regions(scores, regions);
        }
        if attention.causal {
            let len = attention.window_len;
            let later = Tensor::<2, Bool>::tril_mask([len, len], 0, &self.device);
            let later = later.unsqueeze::<4>().expand(scores.dims());
            scores = scores.mask_fill(later, f32::NEG_INFINITY);
        }
        let probabilities = self.round(softmax(scores, 3));
        let output = windows.join(product(&probabilities, &values));

        call.done(output, move |grad: Tensor<4>| {
            let grad = windows.split(grad.cast(probabilities.dtype()));
            let of_values = product(&probabilities.clone().transpose(), &grad);
            let (of_probabilities, probabilities) =
                (product(&grad, &values.transpose()), widen(probabilities));
            let expected = (of_probabilities.clone() * probabilities.clone()).sum_dim(3);
            let of_scores = (of_probabilities - expected) * probabilities;
            let of_bias = wants_bias.then(|| of_scores.clone().sum_dim(0).transpose());

            let of_scores = of_scores.cast(keys.dtype());
            let of_queries = product(&of_scores, &keys);
            let of_keys = product(&of_scores.transpose(), &queries);
            let of_scales = wants_scales.then(|| {
                let terms = of_queries.clone() * widen(queries.clone());
                flat(terms.sum_dim(0).sum_dim(2).sum_dim(3))
            });
            let parts = [
                l2_normalize_backward(of_queries * scales.clone(), queries, query_lengths),
                l2_normalize_backward(of_keys * scales, keys, key_lengths),
                of_values,
            ];
            [
                given(Tensor::cat(parts.map(|part| windows.join(part)).into(), 3)),
                of_scales.and_then(given),
                of_bias.and_then(|bias| given(bias.squeeze_dim::<3>(0))),
            ]
        })
    }
}

fn product(left: &Tensor<4>, right: &Tensor<4>) -> Tensor<4> {
    widen(left.clone().matmul(right.clone()))
}

/// For cosine attention, the vectors at length 1 and their lengths.
fn l2_normalize(vectors: Tensor<4>, cosine: bool) -> (Tensor<4>, Option<Tensor<4>>) {
    if !cosine {
        return (vectors, None);
    }
    let lengths = vectors.clone().square().sum_dim(3).sqrt().clamp_min(1e-12);
    (vectors / lengths.clone(), Some(lengths))
}

/// From the gradient of [`l2_normalize`] to that of the vectors.
fn l2_normalize_backward(
    grad: Tensor<4>,
    directions: Tensor<4>,
    lengths: Option<Tensor<4>>,
) -> Tensor<4> {
    let Some(lengths) = lengths else {
        return grad;
    };
    let directions = widen(directions);
    let along = (grad.clone() * directions.clone()).sum_dim(3);
    (grad - directions * along) / lengths
}

/// Lowers the scores between tokens of different regions, as Swin does.
fn mask_regions(scores: Tensor<4>, regions: &[u8]) -> Tensor<4> {
    let shape @ [all_windows, heads, len, _] = scores.dims();
    let windows = regions.len() / len;
    let regions = places(regions.iter().copied().map(usize::from), &scores.device()).float();
    let rows = regions.reshape([1, windows, 1, len, 1]);
    let apart = (rows.clone() - rows.transpose())
        .not_equal_elem(0.0)
        .float();
    let by_image = scores.reshape([all_windows / windows, windows, heads, len, len]);
    (by_image - apart * 100.0).reshape(shape)
}

/// Between `[N, H, W, C]` and `[windows of all images, heads, tokens, head_len]`.
struct Windows {
    image: [usize; 4],
    /// With the tokens before the heads.
    split: [usize; 4],
    /// The pixels window after window, and the way back, unless that is their own order.
    orders: Option<[Tensor<1, Int>; 2]>,
}

impl Windows {
    fn new(attention: &Attention, qkv: &Tensor<4>) -> Self {
        let ([images, height, width, triple], tokens) = (qkv.dims(), &attention.tokens);
        let windows = images * tokens.len() / attention.window_len;
        let orders = (!tokens.is_sorted()).then(|| {
            [tokens, &inverse(tokens)].map(|order| places(order.iter().copied(), &qkv.device()))
        });
        Self {
            image: [images, height, width, triple / 3],
            split: [
                windows,
                attention.window_len,
                attention.heads,
                attention.head_len,
            ],
            orders,
        }
    }

    fn split(&self, images: Tensor<4>) -> Tensor<4> {
        let windows = self.reorder(images, 0).reshape(self.split);
        windows.swap_dims(1, 2)
    }

    fn join(&self, windows: Tensor<4>) -> Tensor<4> {
        self.reorder(windows.swap_dims(1, 2), 1).reshape(self.image)
    }

    fn reorder(&self, tokens: Tensor<4>, direction: usize) -> Tensor<3> {
        let [images, height, width, channels] = self.image;
        let tokens = tokens.reshape([images, height * width, channels]);
        match &self.orders {
            Some(orders) => tokens.select(1, orders[direction].clone()),
            None => tokens,
        }
    }
}
