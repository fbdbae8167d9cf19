//! What a convolution does to its operands and its output on the way.

use super::*;
use crate::activation::tests::ALL;
use crate::math::Math;
use crate::testing::to_f64;
use crate::{bf16, cast};

#[derive(Clone, Copy, Debug)]
struct Fusion {
    /// Channels of the stored input that the convolution does not read.
    spare: usize,
    stored: Option<Half>,
    before: Option<Activation>,
    rounding: Option<Half>,
    after: Activation,
}

fn fusions() -> impl Strategy<Value = Fusion> {
    let half = || prop::sample::select(&[None, Some(Half::Bf16), Some(Half::F16)]);
    let clamps = [Activation::Identity, Activation::Relu, Activation::Relu6];
    let parts = (
        0..3usize,
        half(),
        prop::option::of(prop::sample::select(clamps.to_vec())),
        half(),
        prop::sample::select(&ALL),
    );
    parts.prop_map(|(spare, stored, before, rounding, after)| Fusion {
        spare,
        stored,
        before,
        rounding,
        after,
    })
}

const BF16: Fusion = Fusion {
    spare: 0,
    stored: None,
    before: None,
    rounding: Some(Half::Bf16),
    after: Activation::Identity,
};

const NARROW: Fusion = Fusion {
    stored: Some(Half::Bf16),
    ..BF16
};

/// The mean and the variance of each channel.
fn moments_of(values: &[f32], channels: usize) -> [Vec<f64>; 2] {
    let (values, pixels) = (to_f64(values), (values.len() / channels) as f64);
    let column = |c: usize| values[c..].iter().step_by(channels);
    let mean: Vec<_> = (0..channels)
        .map(|c| column(c).sum::<f64>() / pixels)
        .collect();
    let variance = |c: usize| {
        column(c)
            .map(|value| (value - mean[c]).powi(2))
            .sum::<f64>()
            / pixels
    };
    let variance = (0..channels).map(variance).collect();
    [mean, variance]
}

fn assert_measured(isa: Isa, tally: Tally, output: &[f32], channels: usize) {
    if !output.is_empty() {
        let moments = tally.moments(isa, channels, output.len() / channels);
        let [mean, variance] = moments_of(output, channels);
        assert_close(&moments.mean, &mean);
        assert_close(&moments.variance, &variance);
    }
}

/// Checks all three passes against the reference on operands that were worked out beforehand.
fn check_fused(conv: Conv, algorithm: Algorithm, fusion: Fusion, threads: usize) {
    println!("{conv:?} {fusion:?}");
    let (any, ins) = (Isa::active(), conv.input[3]);
    let rounded = |half: Option<Half>, values: &[f32]| {
        half.map_or(values.to_vec(), |half| half.rounded(any, values))
    };
    let pitch = ins + fusion.spare;
    let stored = rounded(fusion.stored, &random(volume(conv.input) / ins * pitch, 1));
    let (weight, grad) = (
        random(volume(conv.weight()), 2),
        random(volume(conv.output()), 3),
    );
    let [scale, shift] = [4, 5].map(|seed| {
        random(ins, seed)
            .iter()
            .map(|term| 5.0 * term)
            .collect::<Vec<_>>()
    });
    let seen = stored
        .chunks(pitch)
        .flat_map(|pixel| pixel[..ins].iter().enumerate());
    let seen = seen.map(|(c, &x)| {
        fusion.before.map_or(x, |before| {
            before.apply(Math { is_fused: false }, x * scale[c] + shift[c])
        })
    });
    let is_bf16 = [fusion.stored, fusion.rounding] == [Some(Half::Bf16); 2];
    let stays_whole = is_bf16 && algorithm != Algorithm::Direct;
    let seen = rounded(
        fusion.rounding.filter(|_| !stays_whole),
        &seen.collect::<Vec<_>>(),
    );
    let [seen_weight, seen_grad] = [&weight, &grad].map(|values| rounded(fusion.rounding, values));
    let [output, input_grad, weight_grad] = reference(&conv, &seen, &seen_weight, &seen_grad);

    let packed = fusion.stored.map(|half| (half, half.pack(any, &stored)));
    let input = packed.as_ref().map_or(Input::new(&stored), |(half, bits)| {
        Input::packed(*half, bits)
    });
    let input = fusion
        .before
        .map_or(input, |before| input.normalized(&scale, &shift, before));
    let narrow_grad: Vec<bf16> = cast(any, &grad);
    let grad = if is_bf16 {
        Input::new(&narrow_grad)
    } else {
        Input::new(&grad)
    };
    let [input, grad] = [input.pitch(pitch), grad].map(|it| it.rounded(fusion.rounding));
    let residual: Vec<bf16> = cast(any, &random(output.len(), 6));
    let earlier: Vec<bf16> = cast(any, &random(input_grad.len(), 7));
    let check_isa = |isa| {
        let prepared = conv.for_one_pass(algorithm, isa, &weight, fusion.rounding);
        let sums = prepared.forward(input, Epilogue::default());
        assert_close(&sums, &output);
        let (tally, epilogue) = (
            Tally::default(),
            Epilogue {
                activation: fusion.after,
                ..Epilogue::default()
            },
        );
        let finished = prepared.run(input, epilogue, Some(&tally));
        assert_eq!(finished, fusion.after.forward(isa, &sums));
        assert_measured(isa, tally, &finished, conv.out_channels);
        let mut actual = vec![f32::NAN; input_grad.len()];
        let sink = Sink::plain(Shared::new(&mut actual), false);
        // SAFETY: `actual` has the input's length, and the algorithm was chosen for this shape.
        unsafe { conv.input_grad_by(algorithm, isa, grad, &weight, sink) };
        assert_close(&actual, &input_grad);

        // In bf16, the same sums are rounded once.
        let plus = |sums: &[f32], terms: &[bf16]| -> Vec<bf16> {
            sums.iter()
                .zip(terms)
                .map(|(sum, term)| bf16::of(sum + term.get()))
                .collect()
        };
        let (tally, epilogue) = (
            Tally::default(),
            Epilogue {
                residual: Some(&residual),
                ..Epilogue::default()
            },
        );
        let narrow = prepared.run(input, epilogue, Some(&tally));
        assert_eq!(narrow, plus(&sums, &residual));
        assert_measured(isa, tally, &cast(isa, &narrow), conv.out_channels);
        let mut sum = earlier.clone();
        let sink = Sink::plain(Shared::new(&mut sum), true);
        // SAFETY: likewise for `sum`.
        unsafe { conv.input_grad_by(algorithm, isa, grad, &weight, sink) };
        assert_eq!(sum, plus(&actual, &earlier));

        assert_close(
            &conv.weight_grad_by(algorithm, isa, input, grad),
            &weight_grad,
        );
    };
    on_threads(threads, || on_every_isa(check_isa));
}

#[test]
fn bf16_products_of_several_cache_blocks_match_the_reference() {
    let has_pairs = |isa| filter::kind(isa, BF16.rounding, 18) == crate::gemm::Kind::Pairs;
    assert!(Isa::under_test().into_iter().any(has_pairs));
    let convs = [
        padded([1, 15, 13, 70], 50, 3, 2),
        padded([3, 9, 9, 40], 24, 1, 2),
        Conv::new([5, 1, 1, 1202], 270, 1),
        Conv::new([1, 19, 17, 18], 130, 1),
        Conv::new([2, 3, 5, 20], 1300, 1),
        padded([3, 7, 6, 150], 34, 3, 1),
        padded([5, 17, 14, 3], 20, 7, 2),
        Conv {
            groups: 2,
            ..padded([1, 5, 5, 36], 44, 3, 1)
        },
    ];
    for conv in convs {
        for fusion in [
            BF16,
            NARROW,
            Fusion {
                before: Some(Activation::Relu),
                spare: 1,
                ..NARROW
            },
        ] {
            check_fused(conv, Algorithm::Direct, fusion, 2);
        }
    }
}

#[test]
fn a_norm_in_registers_leaves_the_padding_zero() {
    let befores = [
        None,
        Some(Activation::Identity),
        Some(Activation::Relu),
        Some(Activation::Relu6),
    ];
    for (before, half) in befores
        .into_iter()
        .flat_map(|it| [(it, None), (it, NARROW.stored)])
    {
        let fusion = Fusion {
            spare: 3,
            stored: half,
            before,
            rounding: half,
            ..BF16
        };
        let conv = |stride, groups| Conv {
            groups,
            ..padded([2, 7, 10, 32], 32, 3, stride)
        };
        check_fused(conv(1, 1), Algorithm::Winograd, fusion, 2);
        check_fused(conv(1, 32), Algorithm::Depthwise, fusion, 2);
        check_fused(conv(2, 32), Algorithm::Depthwise, fusion, 64);
    }
}

#[test]
fn a_rounded_linear_layer_on_few_rows_matches_the_reference() {
    let conv = Conv::new([3, 1, 1, 50], 40, 1);
    assert!(few_rows::applies(&conv));
    let [input, weight, grad] = [150, 2000, 120].map(|len| random(len, 1));
    let rounded = |values| Half::Bf16.rounded(Isa::active(), values);
    let [_, expected, _] = reference(&conv, &input, &rounded(&weight), &rounded(&grad));
    let grad = Input::new(&grad).rounded(BF16.rounding);
    on_every_isa(|isa| assert_close(&conv.input_grad(isa, grad, &weight), &expected));
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() {
    let conv = Conv::new([40, 50, 50, 2], 3, 1);
    let (input, weight) = (random(volume(conv.input), 1), random(6, 2));
    let epilogue = Epilogue {
        bias: Some(&[1e4, -1e4, 0.0]),
        ..Epilogue::default()
    };
    on_every_isa(|isa| {
        let (output, moments) = conv.forward_with_moments(isa, &input, &weight, epilogue);
        let [mean, variance] = moments_of(&output, 3);
        assert_close(&moments.mean, &mean);
        assert_close(&moments.variance, &variance);
    });
}

#[test]
fn clamping_keeps_nan() {
    let conv = Conv::new([1, 1, 1, 1], 1, 1);
    for activation in [Activation::Identity, Activation::Relu, Activation::Relu6] {
        let input = Input::new(&[f32::NAN]).normalized(&[1.0], &[0.0], activation);
        let epilogue = Epilogue {
            activation,
            ..Epilogue::default()
        };
        on_every_isa(|isa| assert!(conv.forward::<f32>(isa, input, &[1.0], epilogue)[0].is_nan()));
    }
}

#[test]
fn prepared_weights_serve_many_calls_on_any_pool() {
    let grouped = |groups| Conv {
        groups,
        ..padded([1, 14, 14, 32], 32, 3, 1)
    };
    for conv in [1, 8, 32].map(grouped) {
        let [input, weight, grad] =
            [conv.input, conv.weight(), conv.output()].map(|shape| random(volume(shape), 1));
        let [expected, ..] = reference(&conv, &input, &weight, &grad);
        on_every_isa(|isa| {
            let prepared = conv.prepare(isa, &weight, None);
            assert!(prepared.fits(isa, &conv, None));
            assert!(
                !prepared.fits(isa, &conv, Some(Half::F16))
                    && !prepared.fits(isa, &grouped(2), None)
            );
            for threads in [1, 5] {
                on_threads(threads, || {
                    assert_close(&prepared.forward(&input, Epilogue::default()), &expected)
                });
            }
        });
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn fused_direct_convolutions_match_the_reference(
        (images, height, width) in (1..3usize, 1..9usize, 1..9usize),
        (groups, ins, outs) in (1..3usize, 1..36usize, 1..36usize),
        (kernel, stride) in (1..4usize, 1..3usize),
        fusion in fusions(),
        threads in 1..5usize,
    ) {
        let conv = padded([images, height, width, groups * ins], groups * outs, kernel, stride);
        check_fused(Conv { groups, ..conv }, Algorithm::Direct, fusion, threads);
    }

    #[test]
    fn fused_depthwise_convolutions_match_the_reference(
        (images, height, width, groups) in (1..3usize, 1..11usize, 1..11usize, 1..100usize),
        (kernel, stride) in (1..6usize, 1..3usize),
        fusion in fusions(),
        threads in 1..5usize,
    ) {
        let conv = padded([images, height, width, groups], groups, kernel, stride);
        check_fused(Conv { groups, ..conv }, Algorithm::Depthwise, fusion, threads);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn fused_winograd_matches_the_reference(
        (images, height, width) in (1..3usize, 3..11usize, 3..22usize),
        (ins, outs) in (1..6usize, 1..3usize),
        fusion in fusions(),
        threads in 1..5usize,
    ) {
        let conv = padded([images, height, width, 16 * ins], 16 * outs, 3, 1);
        check_fused(conv, Algorithm::Winograd, fusion, threads);
    }
}
