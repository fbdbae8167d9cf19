//! Products that are wide enough for Strassen.

use super::*;

/// Every 7th row of `left × right` in f64, where each gives the value of a row and a column.
fn some_rows(
    [rows, depth, columns]: [usize; 3],
    left: impl Fn(usize, usize) -> f32,
    right: impl Fn(usize, usize) -> f32,
) -> Vec<f64> {
    let sum = |row, column| {
        (0..depth)
            .map(|at| f64::from(left(row, at)) * f64::from(right(at, column)))
            .sum()
    };
    let row = |row| (0..columns).map(move |column| sum(row, column));
    (0..rows).rev().step_by(7).flat_map(row).collect()
}

fn same_rows(matrix: &[f32], columns: usize) -> Vec<f32> {
    matrix
        .rchunks(columns)
        .step_by(7)
        .flatten()
        .copied()
        .collect()
}

#[test]
fn all_passes_match_the_reference_with_odd_halves_and_a_norm() {
    for ([pixels, ins, outs], threads) in [
        ([301, 112, 208], 1),
        ([289, 384, 400], 1),
        ([613, 784, 384], 2),
        ([871, 400, 416], 3),
    ] {
        let (conv, pitch) = (Conv::new([pixels, 1, 1, ins], outs, 1), ins + 3);
        let [stored, weight, grad, earlier] = [
            (pixels * pitch, 1),
            (ins * outs, 2),
            (pixels * outs, 3),
            (pixels * ins, 4),
        ]
        .map(|(len, seed)| random(len, seed));
        let (scale, shift, bias) = (random(ins, 5), random(ins, 6), random(outs, 7));
        let input = Input::new(&stored)
            .pitch(pitch)
            .normalized(&scale, &shift, Activation::Relu);
        let x = |row: usize, at: usize| (stored[row * pitch + at] * scale[at] + shift[at]).max(0.0);
        let (w, g) = (
            |at, to| weight[at * outs + to],
            |row, at| grad[row * outs + at],
        );
        let mut output = some_rows([pixels, ins, outs], x, w);
        (output.iter_mut().zip(bias.iter().cycle())).for_each(|(sum, &it)| *sum += f64::from(it));
        let input_grad = some_rows([pixels, outs, ins], g, |at, to| w(to, at));
        let added = input_grad.iter().zip(same_rows(&earlier, ins));
        let added: Vec<_> = added.map(|(grad, term)| grad + f64::from(term)).collect();
        let weight_grad = some_rows([ins, pixels, outs], |at, row| x(row, at), g);

        let epilogue = Epilogue::<f32> {
            bias: Some(&bias),
            ..Epilogue::default()
        };
        let check_isa = |isa| {
            let (actual, moments) = conv.forward_with_moments(isa, input, &weight, epilogue);
            let halved = large::forward(isa, input, conv.weights(&weight, None), epilogue, None);
            assert!(halved.as_ref() == (ins >= 384).then_some(&actual));
            assert_close(&same_rows(&actual, outs), &output);
            let expected = Moments::of(isa, &actual, outs);
            assert_close(&moments.mean, &crate::testing::to_f64(&expected.mean));
            assert_close(
                &moments.variance,
                &crate::testing::to_f64(&expected.variance),
            );

            assert_close(
                &same_rows(&conv.input_grad(isa, &grad, &weight), ins),
                &input_grad,
            );
            let mut sum = earlier.clone();
            conv.add_input_grad(isa, &grad, &weight, &mut sum);
            assert_close(&same_rows(&sum, ins), &added);

            let actual = conv.weight_grad(isa, input, &grad);
            assert_close(&same_rows(&actual, outs), &weight_grad);
            let unused = (0..ins).filter(|&at| (0..pixels).all(|row| x(row, at) == 0.0));
            let of_unused: Vec<_> = unused.flat_map(|at| &actual[at * outs..][..outs]).collect();
            assert!(!of_unused.is_empty() && of_unused.into_iter().all(|&it| it == 0.0));
        };
        on_threads(threads, || on_every_isa(check_isa));
    }
}

#[test]
fn a_row_of_zeros_or_a_huge_one_leaves_the_others_as_they_are() {
    let (rows, channels) = (300, 384);
    let (conv, weight) = (
        Conv::new([rows, 1, 1, channels], channels, 1),
        random(channels * channels, 1),
    );
    for factor in [0.0, 1e12, f32::NAN] {
        let mut values = random(rows * channels, 2);
        values[..channels].iter_mut().for_each(|it| *it *= factor);
        let left = |row, at| values[row * channels + at];
        let output = some_rows([rows, channels, channels], left, |at, to| {
            weight[at * channels + to]
        });
        let input_grad = some_rows([rows, channels, channels], left, |at, to| {
            weight[to * channels + at]
        });
        let check_isa = |isa| {
            let forward: Vec<f32> = conv.forward(isa, &values, &weight, Epilogue::default());
            for (actual, expected) in [
                (forward, &output),
                (conv.input_grad(isa, &values, &weight), &input_grad),
            ] {
                assert_close(&same_rows(&actual, channels), expected);
                assert!(actual[channels..].iter().all(|it| it.abs() < 100.0));
                assert!(factor != 0.0 || actual[..channels].iter().all(|&it| it == 0.0));
            }
        };
        on_threads(1, || on_every_isa(check_isa));
    }
}
