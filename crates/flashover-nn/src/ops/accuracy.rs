//! How a batch's logits compare with its labels.

use burn::tensor::{Int, Tensor};
use flashover_cuda::node::Type;
use flashover_cuda::{Builder, Run};

use crate::device::cuda::{self, Card, OrFault};

/// For each of `ks`, how many rows of `logits` have their label among their `k` largest.
///
/// Of equal logits the first ranks higher, as with `argmax`. A row with a NaN is wrong.
pub fn count_top_k<const N: usize>(
    logits: Tensor<2>,
    labels: Tensor<1, Int>,
    ks: [usize; N],
) -> [Tensor<1>; N] {
    let (logits, labels) = (logits.without_autodiff(), labels.without_autodiff());
    let shape @ [rows, classes] = logits.dims();
    assert_eq!([rows], labels.dims(), "each row of logits has one label");
    if let Some(card) = cuda::current().filter(|_| cuda::resident(&logits).is_some()) {
        return on_card(&card, logits, labels, ks);
    }
    let labels = labels.unsqueeze_dim::<2>(1);
    let own = logits.clone().gather(1, labels.clone()).expand(shape);
    let class = Tensor::<1, Int>::arange(0..classes as i64, &logits.device()).unsqueeze::<2>();
    let is_earlier = class.expand(shape).lower(labels.expand(shape));
    let is_tied = logits.clone().equal(own.clone()).bool_and(is_earlier);
    let is_ahead = logits.clone().greater(own).bool_or(is_tied).float();
    let ahead = is_ahead.mask_fill(logits.is_nan(), 1e9).sum_dim(1);
    ks.map(|k| ahead.clone().lower_elem(k as f32).float().sum())
}

fn on_card<const N: usize>(
    card: &Card,
    logits: Tensor<2>,
    labels: Tensor<1, Int>,
    ks: [usize; N],
) -> [Tensor<1>; N] {
    let [logits, labels] =
        [logits.into_dispatch(), labels.into_dispatch()].map(|it| card.array(it));
    let mut builder = Builder::new(card.memory(), Type::F32);
    let inputs = [(Type::F32, &logits), (Type::I32, &labels)];
    let inputs = inputs.map(|(dtype, array)| (builder.input(dtype, array.count()), array));
    let counts = ks.map(|k| builder.top_k(inputs[0].0, inputs[1].0, k));
    let counts = counts.map(|count| builder.output(count));
    let run = Run::whole(&builder.finish().or_fault(), &inputs).or_fault();
    counts.map(|count| cuda::to_tensor(run.take(count), [1].into()))
}
