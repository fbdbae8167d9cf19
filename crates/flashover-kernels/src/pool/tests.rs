use proptest::prelude::*;

use super::*;
use crate::testing::{assert_close, on_every_isa, random, seeded};

/// For each output along an axis: its inputs, and its divisor.
type Cover = Vec<(Vec<usize>, usize)>;

/// PyTorch's documented rule, tap by tap.
fn cover(window: Sliding, len: usize) -> Cover {
    let [len, padding] = [len, window.padding].map(|n| n as isize);
    let [stride, dilation] = [window.stride, window.dilation].map(|n| n as isize);
    let room = (len + 2 * padding - dilation * (window.kernel as isize - 1) - 1) as f64;
    let round = if window.ceil_mode {
        f64::ceil
    } else {
        f64::floor
    };
    let mut count = round(room / stride as f64 + 1.0) as isize;
    if (count - 1) * stride >= len + padding {
        count -= 1;
    }
    let of_output = |index| {
        let taps = (0..window.kernel as isize).map(|tap| index * stride - padding + tap * dilation);
        let inside = taps.clone().filter(|at| (0..len).contains(at));
        let inside: Vec<_> = inside.map(|at| at as usize).collect();
        let padded = taps.filter(|&at| at < len + padding).count();
        let divisor = if window.count_padding {
            padded
        } else {
            inside.len()
        };
        (inside, divisor)
    };
    (0..count).map(of_output).collect()
}

fn check(pool: &Pool, rows: &Cover, columns: &Cover) {
    let [images, height, width, channels] = pool.input();
    assert_eq!(pool.output(), [images, rows.len(), columns.len(), channels]);
    // Few distinct values, so that windows have ties.
    let input = random(images * height * width * channels, 1);
    let input: Vec<_> = input.iter().map(|value| (value * 4.0).round()).collect();
    let grad = random(pool.output().iter().product(), 2);
    let (mut max, mut average) = (Vec::new(), Vec::new());
    let [mut max_grad, mut average_grad] = [(); 2].map(|()| vec![0.0; input.len()]);
    for (index, &grad) in grad.iter().enumerate() {
        let (cell, channel) = (index / channels, index % channels);
        let (image, (ys, y_divisor)) = (
            cell / columns.len() / rows.len(),
            &rows[cell / columns.len() % rows.len()],
        );
        let (xs, x_divisor) = &columns[cell % columns.len()];
        let at = |y, x| ((image * height + y) * width + x) * channels + channel;
        let window: Vec<_> = ys
            .iter()
            .flat_map(|&y| xs.iter().map(move |&x| at(y, x)))
            .collect();
        let larger = |best: usize, next: usize| {
            if input[next] > input[best] {
                next
            } else {
                best
            }
        };
        let best = window.iter().copied().reduce(larger).unwrap();
        max.push(f64::from(input[best]));
        max_grad[best] += f64::from(grad);
        let divisor = (y_divisor * x_divisor) as f64;
        average.push(
            window
                .iter()
                .map(|&at| f64::from(input[at]) / divisor)
                .sum(),
        );
        window
            .iter()
            .for_each(|&at| average_grad[at] += f64::from(grad) / divisor);
    }
    on_every_isa(|isa| {
        let (output, places) = pool.max(isa, &input);
        assert_close(&output, &max);
        assert_eq!(pool.max_values(isa, &input), output);
        assert_close(&pool.max_backward(isa, &grad, &places), &max_grad);
        assert_close(&pool.average(isa, &input), &average);
        assert_close(&pool.average_backward(isa, &grad), &average_grad);
    });
}

fn sliding() -> impl Strategy<Value = Sliding> {
    let options = (
        1..5usize,
        1..4usize,
        0..3usize,
        1..3usize,
        any::<[bool; 2]>(),
    );
    options.prop_map(
        |(kernel, stride, padding, dilation, [ceil_mode, count_padding])| Sliding {
            kernel,
            stride,
            padding: padding.min(kernel / 2),
            dilation,
            ceil_mode,
            count_padding,
        },
    )
}

#[test]
fn nan_wins_a_window() {
    let pool = Pool::adaptive([1, 1, 3, 1], [1, 1]);
    on_every_isa(|isa| {
        let (output, places) = pool.max(isa, &[1.0, f32::NAN, 2.0]);
        assert!(output[0].is_nan() && places == [1]);
    });
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn sliding_windows_match_the_reference(
        shape in (1..3usize, 2..12usize, 2..12usize, 1..70usize),
        windows in [sliding(), sliding()],
    ) {
        let (rows, columns) = (cover(windows[0], shape.1), cover(windows[1], shape.2));
        check(&Pool::sliding(shape.into(), windows), &rows, &columns);
    }

    #[test]
    fn adaptive_windows_match_the_reference(
        shape in (1..3usize, 1..12usize, 1..12usize, 1..70usize),
        size in [1..8usize, 1..8usize],
    ) {
        let cover = |len: usize, count: usize| -> Cover {
            let edge = |index: usize| (index * len) as f64 / count as f64;
            let inputs = |index| edge(index).floor() as usize..edge(index + 1).ceil() as usize;
            (0..count).map(|index| (inputs(index).collect(), inputs(index).len())).collect()
        };
        let pool = Pool::adaptive(shape.into(), size);
        check(&pool, &cover(shape.1, size[0]), &cover(shape.2, size[1]));
    }
}
