//! A kernel on bf16 gives what it gives on the same values in f32, rounded once.

use proptest::prelude::*;

use super::*;
use crate::testing::{on_every_isa, random, seeded};
use crate::{Activation, MomentGrad, Moments, Norm, Pool, Sliding, channel_sums};

/// Values that bf16 holds exactly.
fn exact<E: Element>(len: usize, seed: u64) -> Vec<E> {
    let round = |value| E::of(bf16::of(value).get());
    random(len, seed).into_iter().map(round).collect()
}

/// Results in the tensors' type, rounded to bf16, and results that are always in f32.
type Results = (Vec<Vec<bf16>>, Vec<Vec<f32>>);

fn of_norm<E: Element>(
    isa: Isa,
    [pixels, channels]: [usize; 2],
    activation: Activation,
) -> Results {
    let [input, residual, grad] = [1, 2, 3].map(|seed| exact::<E>(pixels * channels, seed));
    let [weight, bias] = [4, 5].map(|seed| random(channels, seed));
    let moments = Moments::of(isa, &input, channels);
    let norm = Norm::new(&moments, [&weight, &bias], 1e-5, activation);
    let [plain, added] = [None, Some(&residual[..])].map(|it| norm.forward(isa, &input, it));
    let [mut of_plain, mut of_residual, mut of_moments] = [(); 3].map(|()| grad.clone());
    let (mut of_added, mut sum) = (input.clone(), vec![0.0; input.len()]);
    let grads = [
        norm.backward(isa, &input, &mut of_plain, true),
        norm.backward_with_residual(isa, [&mut of_added, &mut of_residual], &added, true),
        norm.add_direct_grad(isa, &input, &grad, &mut sum),
    ];
    let mut moment_grad = MomentGrad::new(channels);
    moment_grad.add(&norm, &grads[2], pixels);
    moment_grad.apply(isa, &input, 0..channels, &mut of_moments);
    let tensors = [plain, added, of_plain, of_added, of_residual, of_moments];
    let mut floats = vec![
        moments.mean,
        moments.variance,
        sum,
        channel_sums(isa, &grad, channels),
    ];
    floats.extend(grads.into_iter().flat_map(|it| [it.weight, it.bias]));
    (tensors.iter().map(|it| cast(isa, it)).collect(), floats)
}

fn of_pool<E: Element>(isa: Isa, pool: &Pool) -> (Vec<Vec<bf16>>, Vec<u32>) {
    let [input, grad] = [pool.input(), pool.output()].map(|it| exact::<E>(it.iter().product(), 1));
    let (largest, places) = pool.max(isa, &input);
    let tensors = [
        largest,
        pool.max_backward(isa, &grad, &places),
        pool.average(isa, &input),
        pool.average_backward(isa, &grad),
    ];
    (tensors.iter().map(|it| cast(isa, it)).collect(), places)
}

#[test]
fn a_stored_vector_rounds_ties_to_even_and_keeps_nan() {
    let tie = |high: u32| f32::from_bits(high << 16 | 0x8000);
    let values = [tie(0x3f80), tie(0x3f81), f32::MAX, f32::from_bits(u32::MAX)].repeat(5);
    let conv = crate::Conv::new([1, 1, 1, 1], values.len(), 1);
    on_every_isa(|isa| {
        let output: Vec<bf16> = conv.forward(isa, &[1f32][..], &values, crate::Epilogue::default());
        for &[down, up, large, nan] in output.as_chunks().0 {
            assert_eq!(
                [down, up, large].map(bf16::to_bits),
                [0x3f80, 0x3f82, 0x7f80]
            );
            assert!(nan.is_nan());
        }
    });
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn norms_give_the_rounded_results_of_f32(
        size in [5..70usize, 1..70usize],
        activation in prop::sample::select(&[Activation::Identity, Activation::Relu]),
    ) {
        on_every_isa(|isa| {
            assert_eq!(of_norm::<bf16>(isa, size, activation), of_norm::<f32>(isa, size, activation));
        });
    }

    #[test]
    fn pools_give_the_rounded_results_of_f32(shape in [1..3usize, 3..9usize, 3..9usize, 1..40usize]) {
        let window = Sliding {
            kernel: 3,
            stride: 2,
            padding: 1,
            dilation: 1,
            ceil_mode: false,
            count_padding: false,
        };
        let pool = Pool::sliding(shape, [window; 2]);
        on_every_isa(|isa| assert_eq!(of_pool::<bf16>(isa, &pool), of_pool::<f32>(isa, &pool)));
    }
}
