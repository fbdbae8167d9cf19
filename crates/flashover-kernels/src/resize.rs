//! Resizing feature maps, as `torch.nn.functional.interpolate` does without aligned corners.
//!
//! Each axis is a sparse matrix. The backward pass multiplies by their transposes, so it too only
//! gathers, and no two tasks add to one pixel.

use rayon::prelude::*;

use crate::Isa;
use crate::channels::TASK_LEN;
use crate::memory::Scratch;

/// How a resized pixel is made from those around it.
///
/// Each is a mode of PyTorch's `interpolate`, given a `size` and without `align_corners`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// A copy of the pixel under the new one's top left corner: `mode="nearest"`.
    Nearest,
    /// Linear between the nearest 2×2 pixels: `mode="bilinear"`.
    Bilinear,
    /// Cubic through the nearest 4×4 pixels, which can overshoot them: `mode="bicubic"`.
    Bicubic,
    /// Cubic, over more pixels the more the image shrinks, as in Pillow: `mode="bicubic"` with
    /// `antialias=True`. Its curve differs from [`Filter::Bicubic`]'s, even when enlarging.
    BicubicAntialiased,
}

/// A place on the axis that is read, and its weight.
type Tap = (usize, f32);

/// The taps of each place on the axis that is written.
type Axis = Vec<Vec<Tap>>;

/// Keys' cubic kernel at a distance, with `slope` at distance 1.
fn cubic(distance: f32, slope: f32) -> f32 {
    match distance.abs() {
        x @ ..1.0 => ((slope + 2.0) * x - (slope + 3.0)) * x * x + 1.0,
        x @ ..2.0 => ((slope * x - 5.0 * slope) * x + 8.0 * slope) * x - 4.0 * slope,
        _ => 0.0,
    }
}

impl Filter {
    /// The dense `[to, from]` weights that resize one axis.
    #[doc(hidden)]
    pub fn matrix(self, from: usize, to: usize) -> Vec<f32> {
        let mut matrix = vec![0.0; to * from];
        for (row, taps) in self.axis(from, to).into_iter().enumerate() {
            for (column, weight) in taps {
                matrix[row * from + column] += weight;
            }
        }
        matrix
    }

    /// For each of `to` places, its taps among `from` places.
    #[doc(hidden)]
    pub fn axis(self, from: usize, to: usize) -> Axis {
        assert!(from > 0, "an axis without pixels cannot be resized");
        let of_place = |place| {
            let mut taps = self.taps(from, from as f32 / to as f32, place as f32);
            taps.retain(|&(_, weight)| weight != 0.0);
            taps
        };
        (0..to).map(of_place).collect()
    }

    /// Positions are rounded in f32 as PyTorch rounds them, which decides the nearest pixel.
    fn taps(self, from: usize, scale: f32, place: f32) -> Vec<Tap> {
        // The cast takes whatever is negative to 0.
        let clamped = |position: f32| (position as usize).min(from - 1);
        let position = scale.mul_add(place + 0.5, -0.5);
        match self {
            Self::Nearest => vec![(clamped(place * scale), 1.0)],
            Self::Bilinear => {
                let (left, share) = (clamped(position), position.max(0.0).fract());
                vec![(left, 1.0 - share), ((left + 1).min(from - 1), share)]
            }
            Self::Bicubic => {
                let (left, share) = (position.floor(), position - position.floor());
                let tap = |step: f32| (clamped(left + step), cubic(share - step, -0.75));
                [-1.0, 0.0, 1.0, 2.0].map(tap).to_vec()
            }
            Self::BicubicAntialiased => {
                let (centre, stretch) = (scale * (place + 0.5), scale.max(1.0));
                let [first, end] =
                    [-2.0, 2.0].map(|reach| (centre + reach * stretch + 0.5) as usize);
                let weight = |i: usize| cubic((i as f32 - centre + 0.5) * stretch.recip(), -0.5);
                let places = first..end.min(from);
                let total: f32 = places.clone().map(weight).sum();
                places.map(|i| (i, weight(i) / total)).collect()
            }
        }
    }
}

fn transposed(axis: &Axis, from: usize) -> Axis {
    let mut transposed = vec![Vec::new(); from];
    for (row, taps) in axis.iter().enumerate() {
        for &(column, weight) in taps {
            transposed[column].push((row, weight));
        }
    }
    transposed
}

/// A change of the height and width of `[N, H, W, C]`.
#[derive(Clone, Debug)]
pub struct Resize {
    input: [usize; 4],
    /// Down, then across.
    axes: [Axis; 2],
}

impl Resize {
    /// From the shape `input` to `size`, which is a height and a width. None of those may be 0.
    pub fn new(input: [usize; 4], size: [usize; 2], filter: Filter) -> Self {
        assert!(!size.contains(&0), "cannot resize to {size:?}");
        let axes = [0, 1].map(|axis| filter.axis(input[axis + 1], size[axis]));
        Self { input, axes }
    }

    /// The output.
    pub fn forward(&self, isa: Isa, input: &[f32]) -> Vec<f32> {
        resample(isa, input, self.input, &self.axes)
    }

    /// The gradient of the input, given the gradient of the output.
    pub fn backward(&self, isa: Isa, grad: &[f32]) -> Vec<f32> {
        let ([images, .., channels], [down, across]) = (self.input, &self.axes);
        let axes = [0, 1].map(|axis| transposed(&self.axes[axis], self.input[axis + 1]));
        resample(
            isa,
            grad,
            [images, down.len(), across.len(), channels],
            &axes,
        )
    }
}

/// Makes each line of the result by mixing whole lines of `values`, and then that mix's pixels.
fn resample(isa: Isa, values: &[f32], shape: [usize; 4], [down, across]: &[Axis; 2]) -> Vec<f32> {
    assert_eq!(values.len(), shape.iter().product(), "{shape:?}");
    if values.is_empty() {
        return Vec::new();
    }
    let [images, height, width, channels] = shape;
    let line_len = across.len() * channels;
    let lines_in_task = TASK_LEN.div_ceil(line_len.max(width * channels));
    let mut result = vec![0.0; images * down.len() * line_len];
    let tasks = result.par_chunks_mut(lines_in_task * line_len).enumerate();
    tasks.for_each(|(task, lines)| {
        let mixed = &mut Scratch::new(width * channels)[..];
        isa.vectorize(
            #[inline(always)]
            || {
                for (index, line) in (task * lines_in_task..).zip(lines.chunks_mut(line_len)) {
                    let image = &values[index / down.len() * height * mixed.len()..];
                    mixed.fill(0.0);
                    add_taps(image, &down[index % down.len()], mixed);
                    for (pixel, taps) in line.chunks_mut(channels).zip(across) {
                        add_taps(mixed, taps, pixel);
                    }
                }
            },
        );
    });
    result
}

/// Adds to `sums` the weighted `runs` that `taps` name, each of which is as long as `sums`.
#[inline(always)]
fn add_taps(runs: &[f32], taps: &[Tap], sums: &mut [f32]) {
    for &(place, weight) in taps {
        let run = &runs[place * sums.len()..][..sums.len()];
        for (sum, value) in sums.iter_mut().zip(run) {
            *sum += weight * value;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Filter::*;
    use super::*;
    use crate::testing::{assert_close, on_every_isa, random, seeded};

    const ALL: [Filter; 4] = [Nearest, Bilinear, Bicubic, BicubicAntialiased];

    /// Both passes against a sum in f64 over every pair of an input and an output pixel.
    fn check(shape: [usize; 4], size: [usize; 2], filter: Filter) {
        let [images, height, width, channels] = shape;
        let (down, across) = (
            filter.matrix(height, size[0]),
            filter.matrix(width, size[1]),
        );
        let (ins, outs) = (height * width, size[0] * size[1]);
        let (input, grad) = (
            random(images * ins * channels, 1),
            random(images * outs * channels, 2),
        );
        let (mut output, mut input_grad) = (vec![0.0; grad.len()], vec![0.0; input.len()]);
        for (to, from) in (0..outs).flat_map(|to| (0..ins).map(move |from| (to, from))) {
            let weight = f64::from(down[to / size[1] * height + from / width])
                * f64::from(across[to % size[1] * width + from % width]);
            for image in 0..images {
                let (to, from) = (
                    (image * outs + to) * channels,
                    (image * ins + from) * channels,
                );
                for c in 0..channels {
                    output[to + c] += weight * f64::from(input[from + c]);
                    input_grad[from + c] += weight * f64::from(grad[to + c]);
                }
            }
        }
        let resize = Resize::new(shape, size, filter);
        on_every_isa(|isa| {
            assert_close(&resize.forward(isa, &input), &output);
            assert_close(&resize.backward(isa, &grad), &input_grad);
        });
    }

    #[test]
    fn several_tasks_one_pixel_and_no_images_match_the_reference() {
        for filter in ALL {
            check([3, 7, 9, 259], [11, 5], filter);
            check([2, 1, 5, 1], [3, 1], filter);
            check([0, 2, 2, 3], [3, 3], filter);
        }
    }

    #[test]
    fn every_filter_gives_what_pytorch_gives() {
        // `interpolate` of this line to 3 and to 8 pixels, for each of `ALL`.
        let line = [3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0];
        let expected: [[&[f64]; 2]; 4] = [
            [
                &[3.0, 4.0, -5.0],
                &[3.0, 3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0],
            ],
            [
                &[0.33333, 1.0, 6.66667],
                &[3.0, -0.25, 2.4375, 2.3125, -1.625, -0.625, 7.6875, 2.0],
            ],
            [
                &[-0.2963, 1.0, 8.35185],
                &[
                    3.16479, -0.80939, 2.66913, 3.3161, -3.02081, -1.21918, 9.15381, 1.71161,
                ],
            ],
            [
                &[1.68952, 0.35165, 3.52823],
                &[
                    3.11407, -0.69708, 2.7262, 2.95081, -2.49402, -1.39709, 8.79023, 1.80038,
                ],
            ],
        ];
        for (filter, expected) in ALL.into_iter().zip(expected) {
            for expected in expected {
                let resize = Resize::new([1, 1, line.len(), 1], [1, expected.len()], filter);
                on_every_isa(|isa| assert_close(&resize.forward(isa, &line), expected));
            }
        }
    }

    #[test]
    fn the_nearest_pixel_is_rounded_as_in_pytorch() {
        // Exact arithmetic would pick pixel 11 * 26 / 22 = 13.
        assert_eq!(Nearest.matrix(26, 22)[11 * 26 + 12], 1.0);
    }

    proptest! {
        #![proptest_config(seeded(48))]

        #[test]
        fn any_shape_matches_the_reference(
            shape in [1..3usize, 1..14, 1..14, 1..40],
            size in [1..14usize, 1..14],
            filter in prop::sample::select(&ALL[..]),
        ) {
            check(shape, size, filter);
        }
    }
}
