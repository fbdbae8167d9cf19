//! Groups narrower than a vector, joined into wider ones whose weights are zero off the diagonal.
//!
//! The lanes that multiply zeros would have been idle anyway, and the patches are copied in
//! longer runs.

use super::{Conv, volume};
use crate::Isa;

/// The convolution with fewer, wider groups, if there is a better one.
pub(super) fn widened(isa: Isa, conv: &Conv) -> Option<Conv> {
    let joins = (1..=conv.groups).filter(|&join| conv.groups.is_multiple_of(join));
    let width = conv.out_channels / conv.groups;
    let join = joins
        .take_while(|join| join * width <= isa.lanes())
        .last()?;
    (join > 1).then_some(Conv {
        groups: conv.groups / join,
        ..*conv
    })
}

/// For each run of a group's weights in `narrow`: where it lies there and in `wide`.
fn runs(narrow: &Conv, wide: &Conv) -> impl Iterator<Item = [std::ops::Range<usize>; 2]> {
    let ([.., ins, outs], groups) = (narrow.weight(), narrow.groups);
    let (width, join) = (outs / groups, groups / wide.groups);
    (0..volume(narrow.weight()) / width).map(move |run| {
        let (row, group) = (run / groups, run % groups);
        let wide_row = (row / ins * join + group % join) * ins + row % ins;
        [row, wide_row].map(|row| row * outs + group * width..row * outs + (group + 1) * width)
    })
}

pub(super) fn widen(narrow: &Conv, wide: &Conv, weight: &[f32]) -> Vec<f32> {
    let mut widened = vec![0.0; volume(wide.weight())];
    for [from, to] in runs(narrow, wide) {
        widened[to].copy_from_slice(&weight[from]);
    }
    widened
}

pub(super) fn narrow(narrow: &Conv, wide: &Conv, grad: &[f32]) -> Vec<f32> {
    runs(narrow, wide)
        .flat_map(|[_, from]| &grad[from])
        .copied()
        .collect()
}
