//! What takes integers: an embedding, the loss and the accuracy.

use super::Affine;
use crate::program::{arguments, width};
use crate::{Builder, Slot};

impl Builder {
    /// The rows of so many `channels` that `indices` name in `table`.
    pub fn embed(&mut self, indices: Slot, table: Slot, channels: usize) -> Slot {
        let output = self.slot(table.dtype, indices.len * channels);
        let shape = [table.len / channels, channels];
        let fields = arguments![indices, table, output, shape];
        self.vectors("embed", [output.len, width(channels)], fields);
        self.with_backward(output, [table], move |builder, grad| {
            let [sums] = builder.floats(table.len);
            builder.fill(sums, 0.0);
            builder.threads(
                "embed_grad",
                grad.len,
                arguments![indices, grad, sums, shape],
            );
            builder.add_grad(table, sums);
        })
    }

    /// The mean loss of so many `rows` of logits, given class numbers or probabilities.
    pub fn cross_entropy(&mut self, logits: Slot, targets: Slot, rows: usize) -> Slot {
        let ([losses], [slopes], mean) =
            (self.floats(rows), self.floats(logits.len), self.floats(1));
        let wanted = self.wants(logits).then_some(slopes);
        let fields = arguments![logits, targets, losses, wanted, logits.len / rows, rows];
        self.warps("cross_entropy", rows, fields);
        let [mean] = self.total_into(mean, [losses], (rows as f32).recip());
        self.with_backward(mean, [logits], move |builder, grad| {
            let mut scaled = Affine::by_channel(slopes.len, 1);
            scaled.factor = Some(grad);
            builder.add_grad_with(logits, |it| it.affine(slopes, scaled));
        })
    }

    /// How many rows of `logits` have their label among their `k` largest.
    pub fn top_k(&mut self, logits: Slot, labels: Slot, k: usize) -> Slot {
        let [hits, count] = [labels.len, 1].map(|len| self.floats::<1>(len));
        let fields = arguments![logits, labels, hits, logits.len / labels.len, k];
        self.warps("top_k", labels.len, fields);
        self.total_into(count, hits, 1.0)[0]
    }
}
