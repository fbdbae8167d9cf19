//! Pooling and resizing.

use flashover_kernels::{Filter, Isa, MomentGrad, Pool, Resize, add_rows, with_type};
use rayon::prelude::*;

use super::norm::{Normalizer, parameter_grads};
use super::{Call, Cpu, Dense, Done, Grad, Kept, Upstream, done};
use crate::graph::op::{INPUT, INPUT_NORM, PoolWindows, Pooling, Reduction};

impl Cpu {
    pub(super) fn pool(&self, mut call: Call, op: &Pooling) -> Done {
        let (isa, windows) = (Isa::active(), op.windows.on(call.shape(INPUT).dims()));
        let normalizer =
            (op.input_norm.as_ref()).map(|norm| self.normalizer(&mut call, norm, INPUT_NORM));
        let mut input = call.take(INPUT);
        match &normalizer {
            Some(normalizer) if normalizer.norm.keeps_order() => {
                return self.normalize_largest(&input, windows, normalizer.clone());
            }
            Some(normalizer) => with_type!(input.is_bf16(), |E| {
                let normalized = normalizer.norm.forward::<E>(isa, input.elements(), None);
                input = Dense::new(normalized, input.shape());
            }),
            None => {}
        }
        let (output, places) = with_type!(input.is_bf16(), |E| {
            let input = input.elements::<E>();
            let (output, places) = match op.reduction {
                Reduction::Average => (windows.average(isa, input), None),
                Reduction::Max if !call.node.needs_grad => (windows.max_values(isa, input), None),
                Reduction::Max => {
                    let (output, places) = windows.max(isa, input);
                    (output, Some(places))
                }
            };
            (Dense::new(output, windows.output()), places)
        });
        let is_adaptive = matches!(op.windows, PoolWindows::Adaptive(_));
        let backward = move |upstream: Upstream| {
            let grad = upstream.grad.values;
            let is_global = places.is_none() && is_adaptive && windows.output()[1..3] == [1; 2];
            let fits = |sum: &mut Grad| {
                let shape = sum.values.shape();
                let is_whole = shape.dims() == windows.input() && shape.num_elements() > 0;
                is_global && is_whole && !sum.values.is_bf16()
            };
            if let Some(mut sum) = upstream.sum.take_if(fits) {
                spread_over_images(&grad.cast(false), &mut sum.values);
                return vec![Some(sum)];
            }
            let mut of_input = with_type!(grad.is_bf16(), |E| {
                let values = match places {
                    Some(places) => windows.max_backward::<E>(isa, grad.elements(), &places),
                    None => windows.average_backward(isa, grad.elements()),
                };
                Dense::new(values, windows.input())
            });
            let of_norm = (normalizer.zip(upstream.input))
                .map(|(norm, input)| parameter_grads(norm.backward(input, &mut of_input)));
            let grads = with_norm(of_input, of_norm.unwrap_or_default());
            grads.into_iter().map(|it| it.map(Grad::from)).collect()
        };
        (output.into(), Box::new(backward))
    }

    /// A norm and then a max pool, done the other way round, so that the norm has less to do.
    fn normalize_largest(&self, input: &Dense, windows: Pool, normalizer: Normalizer) -> Done {
        let (isa, norm) = (Isa::active(), normalizer.norm);
        with_type!(input.is_bf16(), |E| {
            let (largest, places) = windows.max::<E>(isa, input.elements());
            let output = Dense::new(norm.forward(isa, &largest, None), windows.output());
            let largest = Kept::new(&Dense::new(largest, windows.output()), self.half);
            done(output, move |mut upstream| {
                let shape @ [images, height, width, channels] = windows.input();
                let (input, mut grad) = (upstream.input(), upstream.grad.values);
                let grad = grad.elements_mut::<E>();
                let grads = norm.backward(isa, largest.restore().elements(), grad, false);
                let mut of_input = windows.max_backward(isa, grad, &places);
                if normalizer.own_moments {
                    let (mut of_moments, input) = (MomentGrad::new(channels), input.restore());
                    of_moments.add(&norm, &grads, images * height * width);
                    of_moments.apply::<E, E>(isa, input.elements(), 0..channels, &mut of_input);
                }
                with_norm(Dense::new(of_input, shape), parameter_grads(grads))
            })
        })
    }
}

/// Adds the gradient through each image's average to `sum`, as squeeze-and-excitation needs it.
fn spread_over_images(grad: &Dense, sum: &mut Dense) {
    let [_, height, width, channels] = sum.shape().dims();
    let share = ((height * width) as f32).recip();
    let images = sum.values_mut().par_chunks_mut(height * width * channels);
    (images.zip(grad.values().par_chunks(channels))).for_each(|(image, grad)| {
        let row: Vec<_> = grad.iter().map(|it| it * share).collect();
        add_rows(Isa::active(), image, &row);
    });
}

fn with_norm(of_input: Dense, of_norm: [Option<Dense>; 2]) -> Vec<Option<Dense>> {
    let mut grads = vec![Some(of_input)];
    grads.resize(INPUT_NORM, None);
    grads.extend(of_norm);
    grads
}

pub(super) fn resize(mut call: Call, size: [usize; 2], filter: Filter) -> Done {
    let (input, isa) = (call.take(INPUT), Isa::active());
    let shape = input.shape();
    let kernel = Resize::new(shape.dims(), size, filter);
    let output = Dense::new(kernel.forward(isa, input.values()), call.node.shape.clone());
    done(output, move |upstream| {
        let of_input = kernel.backward(isa, upstream.grad.values.values());
        [Some(Dense::new(of_input, shape))]
    })
}
