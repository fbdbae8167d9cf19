mod fused;
mod many_threads;
mod wide;

use proptest::prelude::*;

use super::*;
use crate::Activation;
use crate::testing::{assert_close, on_every_isa, on_threads, random, seeded};

/// The output and the gradients of the input and the weights, one multiply at a time in f64.
fn reference(conv: &Conv, input: &[f32], weight: &[f32], grad: &[f32]) -> [Vec<f64>; 3] {
    let [_, height, width, channels] = conv.input;
    let ([_, rows, columns, outs], ins) = (conv.output(), conv.weight()[2]);
    let [mut output, mut input_grad, mut weight_grad] =
        [grad, input, weight].map(|like| vec![0.0; like.len()]);
    for at in 0..grad.len() {
        let (pixel, out) = (at / outs, at % outs);
        let (image, place) = (
            pixel / columns / rows,
            [pixel / columns % rows, pixel % columns],
        );
        for tap in 0..conv.kernel[0] * conv.kernel[1] {
            let taps = [tap / conv.kernel[1], tap % conv.kernel[1]];
            let [y, x] = [0, 1].map(|axis| {
                let padded = place[axis] * conv.stride[axis] + taps[axis] * conv.dilation[axis];
                padded.wrapping_sub(conv.padding[axis])
            });
            if y >= height || x >= width {
                continue;
            }
            let first =
                ((image * height + y) * width + x) * channels + out / (outs / conv.groups) * ins;
            for channel in 0..ins {
                let (i, w) = (first + channel, (tap * ins + channel) * outs + out);
                output[at] += f64::from(input[i]) * f64::from(weight[w]);
                input_grad[i] += f64::from(grad[at]) * f64::from(weight[w]);
                weight_grad[w] += f64::from(grad[at]) * f64::from(input[i]);
            }
        }
    }
    [output, input_grad, weight_grad]
}

/// Checks all three passes, with and without their fused parts, on a pool of `threads`.
fn check(conv: Conv, algorithm: Algorithm, threads: usize) {
    println!("{conv:?}");
    let (input, earlier) = (random(volume(conv.input), 1), random(volume(conv.input), 2));
    let weight = random(volume(conv.weight()), 3);
    let [grad, residual] = [4, 5].map(|seed| random(volume(conv.output()), seed));
    let [scale, bias] = [6, 7].map(|seed| random(conv.out_channels, seed));
    let [output, input_grad, weight_grad] = reference(&conv, &input, &weight, &grad);
    let epilogue = Epilogue {
        scale: Some(&scale),
        bias: Some(&bias),
        residual: Some(&residual),
        activation: Activation::Relu,
    };
    let finished = output.iter().enumerate().map(|(at, sum)| {
        let [scale, bias] = [&scale, &bias].map(|of| f64::from(of[at % conv.out_channels]));
        (sum * scale + bias + f64::from(residual[at])).max(0.0)
    });
    let finished: Vec<_> = finished.collect();
    let added = input_grad.iter().zip(&earlier);
    let added: Vec<_> = added.map(|(grad, &term)| grad + f64::from(term)).collect();

    let check_isa = |isa| {
        let forward = |epilogue| {
            conv.for_one_pass(algorithm, isa, &weight, None)
                .forward(&input, epilogue)
        };
        assert_close(&forward(Epilogue::default()), &output);
        assert_close(&forward(epilogue), &finished);
        for (accumulate, expected) in [(false, &input_grad), (true, &added)] {
            let mut actual = earlier.clone();
            let sink = Sink::plain(Shared::new(&mut actual), accumulate);
            // SAFETY: `actual` has the input's length, and the algorithm was chosen for this shape.
            unsafe { conv.input_grad_by(algorithm, isa, Input::new(&grad), &weight, sink) };
            assert_close(&actual, expected);
        }
        assert_close(
            &conv.weight_grad_by(algorithm, isa, Input::new(&input), Input::new(&grad)),
            &weight_grad,
        );
    };
    on_threads(threads, || on_every_isa(check_isa));
}

fn padded(input: [usize; 4], out_channels: usize, kernel: usize, stride: usize) -> Conv {
    Conv {
        stride: [stride; 2],
        padding: [kernel / 2; 2],
        ..Conv::new(input, out_channels, kernel)
    }
}

#[test]
fn every_edge_of_a_register_tile_matches_the_reference() {
    for rows in [1, 2, 3, 4, 5, 6, 7, 13] {
        for columns in [
            1, 3, 4, 7, 8, 9, 12, 15, 16, 17, 32, 33, 48, 63, 64, 65, 130,
        ] {
            check(
                Conv::new([rows, 1, 1, rows + 2], columns, 1),
                Algorithm::Direct,
                1,
            );
        }
    }
}

#[test]
fn shapes_of_several_cache_blocks_match_the_reference() {
    let convs = [
        padded([2, 33, 29, 3], 64, 7, 2),
        padded([1, 15, 14, 70], 130, 3, 2),
        padded([3, 9, 9, 40], 24, 1, 2),
        Conv::new([5, 1, 1, 1201], 530, 1),
        Conv::new([2, 19, 17, 40], 200, 1),
    ];
    for conv in convs {
        check(conv, Algorithm::Direct, 1);
        check(conv, Algorithm::Direct, 3);
    }
}

#[test]
fn winograd_over_several_cache_blocks_matches_the_reference() {
    for conv in [
        padded([3, 29, 30, 16], 16, 3, 1),
        padded([2, 7, 7, 144], 272, 3, 1),
        padded([2, 19, 21, 80], 64, 3, 1),
        padded([9, 22, 18, 16], 16, 3, 1),
    ] {
        check(conv, Algorithm::Winograd, 1);
        check(conv, Algorithm::Winograd, 3);
    }
}

#[test]
fn depthwise_over_several_cache_blocks_matches_the_reference() {
    for stride in [1, 2] {
        let conv = padded([3, 45, 31, 150], 150, 3, stride);
        check(
            Conv {
                groups: 150,
                ..conv
            },
            Algorithm::Depthwise,
            stride,
        );
    }
}

#[test]
fn the_usual_depthwise_kernel_matches_the_reference_at_any_tile_edge() {
    for (height, width) in [
        (1, 1),
        (2, 3),
        (3, 4),
        (4, 5),
        (5, 8),
        (8, 9),
        (7, 18),
        (90, 43),
    ] {
        for stride in [1, 2] {
            let conv = padded([2, height, width, 48], 48, 3, stride);
            check(
                Conv { groups: 48, ..conv },
                Algorithm::Depthwise,
                1 + height % 3,
            );
        }
    }
}

#[test]
fn winograd_takes_any_whole_vectors_of_channels() {
    for (ins, outs) in [(24, 64), (72, 24), (40, 136), (20, 28)] {
        let conv = padded([3, 15, 14, ins], outs, 3, 1);
        let [input, weight, grad] =
            [conv.input, conv.weight(), conv.output()].map(|it| random(volume(it), 1));
        let expected = reference(&conv, &input, &weight, &grad);
        on_every_isa(|isa| {
            let is_whole = ins % isa.lanes() == 0 && outs % isa.lanes() == 0;
            assert_eq!(conv.algorithm(isa) == Algorithm::Winograd, is_whole);
            assert_close(
                &conv.forward(isa, &input, &weight, Epilogue::default()),
                &expected[0],
            );
            assert_close(&conv.input_grad(isa, &grad, &weight), &expected[1]);
            assert_close(&conv.weight_grad(isa, &input, &grad), &expected[2]);
        });
    }
}

#[test]
fn the_usual_depthwise_kernel_matches_the_reference_where_it_asks_ahead() {
    let conv = padded([5, 61, 59, 96], 96, 3, 2);
    check(Conv { groups: 96, ..conv }, Algorithm::Depthwise, 2);
}

#[test]
fn winograd_is_chosen_only_for_enough_full_tiles() {
    let chosen = |input| padded(input, 64, 3, 1).algorithm(Isa::active());
    assert_eq!(chosen([32, 7, 7, 64]), Algorithm::Winograd);
    assert_eq!(chosen([1, 7, 7, 64]), Algorithm::Direct);
    assert_eq!(chosen([256, 2, 2, 64]), Algorithm::Direct);
    assert_eq!(chosen([32, 56, 56, 3]), Algorithm::Direct);
}

#[test]
fn narrow_groups_match_the_reference() {
    for [groups, ins, outs] in [[32, 4, 4], [6, 8, 8], [9, 1, 2], [10, 3, 1]] {
        let conv = padded([2, 6, 5, groups * ins], groups * outs, 3, 2);
        check(Conv { groups, ..conv }, Algorithm::Direct, 2);
    }
}

#[test]
fn an_activation_beyond_relu_is_applied_too() {
    let epilogue = Epilogue {
        activation: Activation::Relu6,
        ..Epilogue::default()
    };
    let conv = Conv::new([3, 1, 1, 1], 1, 1);
    on_every_isa(|isa| {
        assert_eq!(
            conv.forward::<f32>(isa, Input::new(&[-1.0, 1.0, 4.0]), &[2.0], epilogue),
            [0.0, 2.0, 6.0]
        )
    });
}

#[test]
fn a_linear_layer_on_few_rows_matches_the_reference() {
    for [rows, ins, outs] in [[1, 9, 8], [5, 131, 700], [33, 601, 270]] {
        let conv = Conv::new([rows, 1, 1, ins], outs, 1);
        assert!(few_rows::applies(&conv));
        let [input, weight, grad] = [rows * ins, ins * outs, rows * outs].map(|len| random(len, 1));
        let [_, expected, _] = reference(&conv, &input, &weight, &grad);
        on_every_isa(|isa| assert_close(&conv.input_grad(isa, &grad, &weight), &expected));
    }
}

#[test]
fn an_empty_batch_has_a_zero_weight_gradient() {
    check(padded([0, 5, 5, 4], 4, 3, 1), Algorithm::Direct, 1);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_geometry_matches_the_reference(
        (images, height, width) in (1..4usize, 1..11usize, 1..11usize),
        (groups, ins, outs) in (1..5usize, 1..20usize, 1..20usize),
        [kernel, stride, dilation] in [[1..5usize, 1..5], [1..4, 1..4], [1..3, 1..3]],
        padding in [0..4usize, 0..4usize],
        threads in 1..5usize,
    ) {
        let (input, out_channels) = ([images, height, width, groups * ins], groups * outs);
        let conv = Conv { input, out_channels, kernel, stride, padding, dilation, groups };
        check(conv, Algorithm::Direct, threads);
    }

    #[test]
    fn depthwise_matches_the_reference(
        (images, height, width, groups) in (1..4usize, 1..11usize, 1..11usize, 1..130usize),
        [kernel, stride, dilation] in [[1..6usize, 1..6], [1..4, 1..4], [1..3, 1..3]],
        padding in [0..4usize, 0..4usize],
        threads in 1..5usize,
    ) {
        let (input, out_channels) = ([images, height, width, groups], groups);
        let conv = Conv { input, out_channels, kernel, stride, padding, dilation, groups };
        check(conv, Algorithm::Depthwise, threads);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn wide_depthwise_kernels_match_the_reference_at_any_tile_edge(
        (images, height, width, lines) in (0..4usize, 1..30usize, 5..31usize, 1..6usize),
        kernel in [prop::sample::select(&[1, 5, 7][..]), prop::sample::select(&[5, 7][..])],
        (down, padding) in (1..3usize, [0..4usize, 2..4usize]),
        threads in 1..5usize,
    ) {
        let groups = 16 * lines;
        let plain = Conv::new([images, height, width, groups], groups, 1);
        let conv = Conv { kernel, stride: [down, 1], padding, groups, ..plain };
        check(conv, Algorithm::Depthwise, threads);
    }

    #[test]
    fn winograd_matches_the_reference_at_any_tile_edge(
        (images, height, width) in (1..3usize, 3..11usize, 3..11usize),
        (ins, outs) in (1..6usize, 1..6usize),
        padding in [0..3usize, 0..3usize],
        threads in 1..5usize,
    ) {
        let conv = Conv { padding, ..Conv::new([images, height, width, 16 * ins], 16 * outs, 3) };
        check(conv, Algorithm::Winograd, threads);
    }
}

#[test]
#[should_panic(expected = "stride or dilation of 0")]
fn a_stride_of_zero_is_refused_even_without_an_output() {
    let conv = Conv {
        stride: [0; 2],
        ..Conv::new([1, 1, 1, 2], 2, 3)
    };
    conv.input_grad::<f32>(Isa::active(), Input::new::<f32>(&[]), &[0.0; 36]);
}

#[test]
#[should_panic(expected = "too large a shape")]
fn a_pitch_that_would_wrap_around_is_refused() {
    let conv = Conv {
        padding: [1; 2],
        groups: 16,
        ..Conv::new([1, 2, 2, 16], 16, 3)
    };
    let input = Input::new(&[0f32; 64]).pitch(usize::MAX / 3 + 1);
    conv.forward::<f32>(Isa::active(), input, &[0.0; 9 * 16], Epilogue::default());
}
