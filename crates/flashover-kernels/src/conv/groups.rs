//! Groups narrower than a vector, merged into wider ones whose weights are zero off the diagonal.
//!
//! The lanes that multiply zeros would have been idle anyway, and the patches are copied in
//! longer runs.

use super::{Conv, volume};
use crate::Isa;

/// The same convolution with neighbouring groups merged, if several fit into a vector.
pub(super) fn merged(isa: Isa, conv: &Conv) -> Option<Conv> {
    let factors = (1..=conv.groups).filter(|&factor| conv.groups.is_multiple_of(factor));
    let width = conv.out_channels / conv.groups;
    let factor = factors
        .take_while(|factor| factor * width <= isa.lanes())
        .last()?;
    (factor > 1).then_some(Conv {
        groups: conv.groups / factor,
        ..*conv
    })
}

/// For each run of a group's weights in `split`: where it lies there and in `merged`.
fn runs(split: &Conv, merged: &Conv) -> impl Iterator<Item = [std::ops::Range<usize>; 2]> {
    let ([.., ins, outs], groups) = (split.weight(), split.groups);
    let (width, factor) = (outs / groups, groups / merged.groups);
    (0..volume(split.weight()) / width).map(move |run| {
        let (row, group) = (run / groups, run % groups);
        let merged_row = (row / ins * factor + group % factor) * ins + row % ins;
        [row, merged_row].map(|row| row * outs + group * width..row * outs + (group + 1) * width)
    })
}

/// The weights of `split`, as those of `merged`.
pub(super) fn merge_weights(split: &Conv, merged: &Conv, weight: &[f32]) -> Vec<f32> {
    let mut blocks = vec![0.0; volume(merged.weight())];
    for [from, to] in runs(split, merged) {
        blocks[to].copy_from_slice(&weight[from]);
    }
    blocks
}

/// The gradient of the weights of `split`, picked out of that of `merged`.
pub(super) fn split_grad(split: &Conv, merged: &Conv, grad: &[f32]) -> Vec<f32> {
    runs(split, merged)
        .flat_map(|[_, from]| &grad[from])
        .copied()
        .collect()
}
