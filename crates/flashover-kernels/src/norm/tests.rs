use proptest::prelude::*;

use super::*;
use crate::Channels::{Of, Zeros};
use crate::activation::tests::{ALL, reference, slope};
use crate::testing::{assert_close, on_every_isa, random, seeded, to_f64};
use crate::{Conv, Epilogue, channel_sums, concatenate};

const EPSILON: f64 = 1e-5;

#[derive(Clone, Copy, Debug)]
struct Case {
    pixels: usize,
    channels: usize,
    activation: Activation,
    residual: bool,
    own_moments: bool,
}

/// Checks the output and every gradient against the textbook formulas in f64.
fn check(case: Case) {
    let Case {
        pixels, channels, ..
    } = case;
    let len = pixels * channels;
    let [input, residual, grad] = [1, 2, 3].map(|seed| random(len, seed));
    let [weight, bias] = [4, 5].map(|seed| random(channels, seed));
    let residual = case.residual.then_some(&residual[..]);
    let activation = case.activation;
    let sum = |c: usize, term: &dyn Fn(usize) -> f64| (c..len).step_by(channels).map(term).sum();
    let per_channel =
        |term: &dyn Fn(usize) -> f64| -> Vec<f64> { (0..channels).map(|c| sum(c, term)).collect() };
    let x = |i: usize| f64::from(input[i]);
    let mean = per_channel(&|i| x(i) / pixels as f64);
    let variance = per_channel(&|i| (x(i) - mean[i % channels]).powi(2) / pixels as f64);
    let std = |i: usize| (variance[i % channels] + EPSILON).sqrt();
    let unit = |i: usize| (x(i) - mean[i % channels]) / std(i);
    let before = |i: usize| {
        let y = unit(i) * f64::from(weight[i % channels]) + f64::from(bias[i % channels]);
        y + residual.map_or(0.0, |residual| f64::from(residual[i]))
    };
    let expected: Vec<_> = (0..len).map(|i| reference(activation, before(i))).collect();
    let slopes: Vec<_> = (0..len).map(|i| slope(activation, before(i))).collect();

    on_every_isa(|isa| {
        let moments = Moments::of(isa, &input, channels);
        assert_close(&moments.mean, &mean);
        assert_close(&moments.variance, &variance);
        let norm = Norm::new(&moments, [&weight, &bias], EPSILON, activation);
        let output = norm.forward(isa, &input, residual);
        assert_close(&output, &expected);

        let passed = |i: usize| f64::from(grad[i]) * slopes[i];
        let (bias_grad, weight_grad) =
            (per_channel(&passed), per_channel(&|i| passed(i) * unit(i)));
        let input_grad = (0..len).map(|i| {
            let c = i % channels;
            let through_moments = (bias_grad[c] + unit(i) * weight_grad[c]) / pixels as f64;
            (passed(i) - through_moments * f64::from(case.own_moments)) * f64::from(weight[c])
                / std(i)
        });
        let input_grad: Vec<_> = input_grad.collect();
        let check_grads = |grads: NormGrads, of_input: &[f32]| {
            assert_close(&grads.weight, &weight_grad);
            assert_close(&grads.bias, &bias_grad);
            assert_close(of_input, &input_grad);
        };
        let (mut in_place, mut turned) = (input.clone(), grad.clone());
        if case.residual {
            let tensors = [&mut in_place[..], &mut turned[..]];
            let grads = norm.backward_with_residual(isa, tensors, &output, case.own_moments);
            check_grads(grads, &in_place);
            return assert_close(&turned, &(0..len).map(passed).collect::<Vec<_>>());
        }
        let grads = norm.backward(isa, &input, &mut turned, case.own_moments);
        check_grads(grads, &turned);

        // Again as the first channels of a wider tensor, which gets its `MomentGrad` in two parts.
        let pitch = channels + 5;
        let wide = concatenate(pixels, &[Of(&input, channels, 0..channels), Zeros(5)]);
        let (mut sum, mut moment_grad) = (vec![0.0; wide.len()], MomentGrad::new(pitch));
        let grads = norm.add_direct_grad(isa, &wide, &grad, &mut sum);
        if case.own_moments {
            moment_grad.add(&norm, &grads, pixels);
        }
        let [first, rest] = [0..1, 1..pitch].map(|part| {
            let mut of_part = concatenate(pixels, &[Of(&sum, pitch, part.clone())]);
            moment_grad.apply(isa, &wide, part, &mut of_part);
            of_part
        });
        let parts = [Of(&first, 1, 0..1), Of(&rest, pitch - 1, 0..channels - 1)];
        check_grads(grads, &concatenate(pixels, &parts));
    });
}

#[test]
fn several_tasks_match_the_reference() {
    for (pixels, channels, residual) in [(1100, 64, true), (25_001, 3, false), (67, 1025, true)] {
        check(Case {
            pixels,
            channels,
            activation: Activation::Relu,
            residual,
            own_moments: true,
        });
    }
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() {
    let input: Vec<f32> = (0..100_000).map(|i| 1e4 + (i % 3) as f32).collect();
    on_every_isa(|isa| assert!((Moments::of(isa, &input, 1).variance[0] - 2.0 / 3.0).abs() < 1e-4));
}

#[test]
fn an_expansion_gives_what_a_convolution_and_its_norm_give() {
    for (pixels, ins, outs) in [(9, 1, 5), (301, 7, 33), (2000, 24, 100)] {
        let conv = Conv::new([pixels, 1, 1, ins], outs, 1);
        let input: Vec<f32> = random(pixels * ins, 1).iter().map(|x| x + 2.0).collect();
        let (weight, grad) = (random(ins * outs, 2), random(pixels * outs, 3));
        let (other, parameters) = (
            random(input.len(), 4),
            [5, 6].map(|seed| random(outs, seed)),
        );
        let parameters = parameters.each_ref().map(Vec::as_slice);
        // Without a large epsilon, the weights of one input channel would have no gradient.
        let norm_of = |moments| Norm::new(&moments, parameters, 0.1, Activation::Identity);
        on_every_isa(|isa| {
            let wide = conv.forward(isa, &input, &weight, Epilogue::default());
            let (expansion, moments) = Expansion::measure(isa, conv, (&input, &weight), None);
            let expected = Moments::of(isa, &wide, outs);
            assert_close(&moments.mean, &to_f64(&expected.mean));
            assert_close(&moments.variance, &to_f64(&expected.variance));
            let (norm, plain) = (norm_of(moments), norm_of(expected));
            let output = expansion.forward(isa, (&input).into(), &norm, None);
            assert_close(&output, &to_f64(&plain.forward(isa, &wide, None)));

            let upstream = (&grad[..], channel_sums(isa, &grad, outs));
            let grads =
                expansion.backward(isa, (&input).into(), &norm, upstream, Some(Some(&other)));
            let (mut wide_grad, mut input_grad) = (grad.clone(), other.clone());
            let expected = plain.backward(isa, &wide, &mut wide_grad, true);
            conv.add_input_grad(isa, &wide_grad, &weight, &mut input_grad);
            assert_close(&grads.norm.weight, &to_f64(&expected.weight));
            assert_close(&grads.norm.bias, &to_f64(&expected.bias));
            assert_close(
                &grads.weight,
                &to_f64(&conv.weight_grad(isa, &input, &wide_grad)),
            );
            assert_close(&grads.input.unwrap(), &to_f64(&input_grad));
        });
    }
}

#[test]
fn nan_survives_the_activation() {
    on_every_isa(|isa| {
        let input = [1.0, f32::NAN];
        let moments = Moments::of(isa, &input, 1);
        let norm = Norm::new(&moments, [&[1.0], &[0.0]], EPSILON, Activation::Relu);
        assert!(norm.forward(isa, &input, None).iter().all(|y| y.is_nan()));
    });
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_shape_matches_the_reference(
        pixels in 5..70usize,
        channels in 1..70usize,
        activation in prop::sample::select(&ALL[..]),
        [residual, own_moments] in any::<[bool; 2]>(),
    ) {
        let residual = residual && activation.is_known_by_output();
        check(Case { pixels, channels, activation, residual, own_moments });
    }
}
