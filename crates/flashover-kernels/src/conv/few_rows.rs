//! The input's gradient of a large linear layer on a small batch.
//!
//! Transposing and packing the weights would take longer than the product. With the factors
//! swapped, the weights are read in place, and only the two small matrices are transposed.

use super::{Algorithm, Conv, Input, Source, transposed};
use crate::{Epilogue, Isa};

pub(super) fn applies(conv: &Conv) -> bool {
    let [rows, _, _, ins] = conv.input;
    *conv == Conv::new([rows, 1, 1, ins], conv.out_channels, 1)
        && (1..=ins.min(conv.out_channels) / 8).contains(&rows)
}

pub(super) fn input_grad(isa: Isa, conv: &Conv, grad: Input, weight: &[f32]) -> Vec<f32> {
    let ([rows, _, _, ins], outs) = (conv.input, conv.out_channels);
    let (rounding, source) = (
        grad.rounding,
        Source::new(grad, conv.output(), Algorithm::Direct),
    );
    let mut grad = vec![0.0; rows * outs];
    source.read(isa, (0..rows, 1), 0..outs, (&mut grad, outs));
    let swapped = Conv::new([ins, 1, 1, outs], rows, 1);
    let (weight, grad) = (
        Input::new(weight).rounded(rounding),
        transposed(&grad, [rows, outs]),
    );
    transposed(
        &swapped.forward(isa, weight, &grad, Epilogue::default()),
        [ins, rows],
    )
}
