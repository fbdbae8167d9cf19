//! The operations that take integers: an embedding, and softmax cross-entropy.

use flashover_kernels::Targets;

use super::{Call, Dense, Done, done};
use crate::graph::op::{INPUT, WEIGHT};

pub(super) fn embed(mut call: Call) -> Done {
    let (table, [rows, len]) = (call.take(WEIGHT), call.shape(WEIGHT).dims());
    let indices = (call.take(INPUT).indices(rows))
        .unwrap_or_else(|index| panic!("an embedding of {rows} rows got the index {index}"));
    let mut output = Vec::with_capacity(indices.len() * len);
    for index in &indices {
        output.extend_from_slice(&table.values()[index * len..][..len]);
    }
    done(
        Dense::new(output, call.node.shape.clone()),
        move |upstream| {
            let mut sums = vec![0.0; rows * len];
            for (index, grad) in indices
                .iter()
                .zip(upstream.grad.values.values().chunks(len))
            {
                (sums[index * len..].iter_mut().zip(grad)).for_each(|(sum, grad)| *sum += grad);
            }
            [None, Some(Dense::new(sums, [rows, len]))]
        },
    )
}

pub(super) fn cross_entropy(mut call: Call) -> Done {
    let (logits, targets) = (call.take(INPUT), call.take(WEIGHT));
    let classes = logits.shape()[1];
    let loss = |targets| flashover_kernels::cross_entropy(logits.values(), classes, targets);
    let labels = (targets.shape().rank() == 1).then(|| {
        (targets.clone().indices(classes)).unwrap_or_else(|label| {
            panic!("cross_entropy got the label {label} for {classes} classes")
        })
    });
    let (loss, mut slope) = match &labels {
        Some(labels) => loss(Targets::Classes(labels)),
        None => loss(Targets::Probabilities(targets.values())),
    };
    let shape = logits.shape();
    done(Dense::vector(vec![loss]), move |upstream| {
        let factor = upstream.grad.values.values()[0];
        slope.iter_mut().for_each(|slope| *slope *= factor);
        [Some(Dense::new(slope, shape))]
    })
}
