//! Self-attention: cuDNN's fused one where it covers the case, and else plain products.

use crate::node::{Attention, Type, Work};
use crate::program::{arguments, width};
use crate::{Builder, Slot};

/// Which tokens of `[images, tokens, 3, heads, head_len]` attend to each other, and how.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Windows {
    pub heads: usize,
    pub head_len: usize,
    /// Each token of an image once, window after window.
    pub tokens: Vec<usize>,
    pub window_len: usize,
    /// For each of `tokens`, a region. Scores between regions are lowered by 100.
    pub regions: Option<Vec<u8>>,
    pub causal: bool,
    /// The factor of the scores, unless they are cosines.
    pub scale: f32,
}

/// How values move between an image's tokens and its windows.
#[derive(Clone, Copy)]
struct Order {
    order: Slot,
    window_len: usize,
    heads: usize,
    head_len: usize,
}

impl Builder {
    /// With `cosine_scales`, a score is a cosine times its head's factor. The `bias` is
    /// `[heads, keys, queries]`.
    pub fn attend(
        &mut self,
        qkv: Slot,
        windows: &Windows,
        cosine_scales: Option<Slot>,
        bias: Option<Slot>,
    ) -> Slot {
        let &Windows {
            heads,
            head_len,
            window_len: tokens,
            ..
        } = windows;
        let shape = Attention {
            batch: qkv.len / (3 * tokens * heads * head_len),
            tokens,
            heads,
            head_len,
            causal: windows.causal,
            scale: windows.scale.to_bits(),
        };
        let is_plain = windows.tokens.is_sorted() && windows.regions.is_none();
        let (dtype, works) = (
            self.precision,
            [Work::Attention(shape), Work::AttentionGrad(shape)],
        );
        let needed = &works[..1 + usize::from(self.wants(qkv))];
        if !is_plain || cosine_scales.or(bias).is_some() || !self.offers(dtype, needed) {
            return self.attend_by_products(qkv, windows, cosine_scales, bias);
        }
        let rounded = self.round(qkv);
        let written = self.node(dtype, works[0], &[rounded]);
        self.with_backward(written[0], [qkv], move |builder, grad| {
            let read = [rounded, written[0], written[1], grad];
            builder.add_grad_with(qkv, |it| it.node(dtype, works[1], &read)[0]);
        })
    }

    fn attend_by_products(
        &mut self,
        qkv: Slot,
        windows: &Windows,
        cosine_scales: Option<Slot>,
        bias: Option<Slot>,
    ) -> Slot {
        let (heads, head_len, len) = (windows.heads, windows.head_len, windows.window_len);
        let order = Order {
            order: self.indices(windows.tokens.iter().copied()),
            window_len: len,
            heads,
            head_len,
        };
        let (dtype, batch) = (self.precision, qkv.len / (3 * len * head_len));
        // Products of two sets of vectors, and of scores with vectors.
        let [to_scores, to_vectors] = [[batch, len, head_len, len], [batch, len, len, head_len]];
        let parts = [0, 1, 2].map(|part| self.split(order, qkv, [3, part]));
        let [(queries, query_lengths), (keys, key_lengths)] = [parts[0], parts[1]]
            .map(|it| cosine_scales.map_or((it, None), |_| self.directions(it, head_len)));
        let values = parts[2];
        let scales = cosine_scales.unwrap_or_else(|| {
            let [same] = self.floats(heads);
            self.fill(same, windows.scale)
        });
        let products = self.product(Type::F32, to_scores, [(queries, false), (keys, true)], None);
        let regions =
            (windows.regions.as_ref()).map(|it| self.indices(it.iter().map(|&it| it.into())));
        let (probabilities, count) = (self.slot(dtype, products.len), windows.tokens.len() / len);
        let fields = arguments![
            products,
            scales,
            bias,
            regions,
            probabilities,
            len,
            heads,
            count,
            windows.causal
        ];
        self.warps("softmax", batch * len, fields);
        let mixed = self.product(
            dtype,
            to_vectors,
            [(probabilities, false), (values, false)],
            None,
        );
        let output = self.like(mixed);
        self.move_windows(order, [output, mixed], [1, 0], true);

        self.with_backward(
            output,
            [Some(qkv), cosine_scales, bias],
            move |builder, grad| {
                let grad = builder.split(order, grad, [1, 0]);
                let of_probabilities =
                    builder.product(Type::F32, to_scores, [(grad, false), (values, true)], None);
                let trained = cosine_scales
                    .into_iter()
                    .chain(bias)
                    .any(|it| builder.wants(it));
                let (of_scores, of_products) =
                    (builder.like(products), builder.like(probabilities));
                let wanted = trained.then_some(of_scores);
                let fields = arguments![
                    probabilities,
                    of_probabilities,
                    scales,
                    wanted,
                    of_products,
                    len,
                    heads
                ];
                builder.warps("softmax_grad", batch * len, fields);
                let shape = [batch / heads, heads, len * len];
                builder.add_grad_with(cosine_scales, |it| {
                    it.unbroadcast(of_scores, Some(products), &shape, &[1, heads, 1])
                });
                builder.add_grad_with(bias, |it| {
                    let sums = it.channel_sums(of_scores, heads * len * len);
                    it.permute(sums, &[heads, len, len], &[0, 2, 1])
                });
                builder.add_grad_with(qkv, |it| {
                    let of_qkv = it.slot(dtype, qkv.len);
                    let parts = [
                        (
                            [(of_products, false), (keys, false)],
                            queries,
                            query_lengths,
                        ),
                        ([(of_products, true), (queries, false)], keys, key_lengths),
                        ([(probabilities, true), (grad, false)], values, None),
                    ];
                    for (part, (factors, vectors, lengths)) in parts.into_iter().enumerate() {
                        let mut grad = it.product(dtype, to_vectors, factors, None);
                        if let Some(lengths) = lengths {
                            let across = it.like(grad);
                            let fields = arguments![vectors, lengths, grad, across, head_len];
                            it.warps("directions_grad", lengths.len, fields);
                            grad = across;
                        }
                        it.move_windows(order, [of_qkv, grad], [3, part], true);
                    }
                    of_qkv
                });
            },
        )
    }

    /// The windows of one of the parts of `image`.
    fn split(&mut self, order: Order, image: Slot, [parts, part]: [usize; 2]) -> Slot {
        let windows = self.slot(self.precision, image.len / parts);
        self.move_windows(order, [image, windows], [parts, part], false);
        windows
    }

    fn move_windows(&mut self, order: Order, slots: [Slot; 2], part: [usize; 2], joins: bool) {
        let Order {
            order,
            window_len,
            heads,
            head_len,
        } = order;
        let fields = arguments![
            slots, order, order.len, window_len, part, heads, head_len, joins
        ];
        self.vectors("windows", [slots[1].len, width(head_len)], fields);
    }

    /// The vectors at length 1, and one over each one's length.
    fn directions(&mut self, vectors: Slot, len: usize) -> (Slot, Option<Slot>) {
        let (output, [inverses]) = (self.like(vectors), self.floats(vectors.len / len));
        self.warps(
            "directions",
            inverses.len,
            arguments![vectors, output, inverses, len],
        );
        (output, Some(inverses))
    }
}
