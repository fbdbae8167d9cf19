//! Pools and resizing. Along each axis, an output is made of some taps of the input.

use super::reduce::Columns;
use crate::node::Type;
use crate::program::{Argument, arguments, width};
use crate::{Builder, Slot};

/// Down and then across: for each place of the output, the input's places with their weights.
pub type Taps = [Vec<Vec<(usize, f32)>>; 2];

/// From the output's places to the input's, for an input of `shape`.
fn transposed(taps: &Taps, shape: [usize; 4]) -> Taps {
    [0, 1].map(|axis| {
        let mut transposed = vec![Vec::new(); shape[axis + 1]];
        for (to, taps) in taps[axis].iter().enumerate() {
            (taps.iter()).for_each(|&(from, weight)| transposed[from].push((to, weight)));
        }
        transposed
    })
}

fn output_shape(taps: &Taps, [images, .., channels]: [usize; 4]) -> [usize; 4] {
    [images, taps[0].len(), taps[1].len(), channels]
}

impl Builder {
    /// Runs the kernel `name` on `input`, which has this `shape`. Its fields are the input, those
    /// that `around` makes of the output, and a `Gather`.
    fn gather_taps(
        &mut self,
        name: &str,
        (input, shape): (Slot, [usize; 4]),
        taps: &Taps,
        around: impl FnOnce(Slot) -> Vec<Argument>,
    ) -> Slot {
        let output = self.slot(input.dtype, output_shape(taps, shape).iter().product());
        let axes = [0, 1].map(|axis| {
            let ends = taps[axis].iter().scan(0, |end, taps| {
                *end += taps.len();
                Some(*end)
            });
            let all = || taps[axis].iter().flatten();
            let starts = self.indices([0].into_iter().chain(ends));
            let places = self.indices(all().map(|tap| tap.0));
            let weights = self.constant(Type::F32, all().map(|tap| tap.1.to_bits()));
            arguments![starts, places, weights, shape[axis + 1], taps[axis].len()]
        });
        let fields = arguments![input, around(output), axes, shape[3]];
        self.vectors(name, [output.len, width(shape[3])], fields);
        output
    }

    /// The weighted sums of `taps`: an average pool, or a resize.
    pub fn resample(&mut self, input: Slot, shape: [usize; 4], taps: Taps) -> Slot {
        let [images, height, width, channels] = shape;
        let is_even = |axis: usize, len: usize| {
            taps[axis]
                == [Vec::from_iter(
                    (0..len).map(|at| (at, (len as f32).recip())),
                )]
        };
        // One thread for each output would leave a card idle in a global average.
        let output = if is_even(0, height) && is_even(1, width) {
            let columns = Columns::new([images, height * width, channels]);
            let fields = [arguments![input, None::<Slot>], Vec::new()];
            let partial = self.partial_sums("column_sums", columns, fields);
            let means = self.slot(input.dtype, images * channels);
            self.total_into([means], partial, ((height * width) as f32).recip())[0]
        } else {
            self.gather_taps("resample", (input, shape), &taps, |it| arguments![it])
        };
        self.with_backward(output, [input], move |builder, grad| {
            let (grad, back) = ((grad, output_shape(&taps, shape)), transposed(&taps, shape));
            let of_input = builder.gather_taps("resample", grad, &back, |it| arguments![it]);
            builder.add_grad(input, of_input);
        })
    }

    /// The largest of `taps`.
    pub fn max_pool(&mut self, input: Slot, shape: [usize; 4], taps: Taps) -> Slot {
        let pooled = output_shape(&taps, shape);
        let sources = (self.wants(input)).then(|| self.slot(Type::I32, pooled.iter().product()));
        let output = self.gather_taps("max_pool", (input, shape), &taps, |it| {
            arguments![it, sources]
        });
        self.with_backward(output, [input], move |builder, grad| {
            let (back, around) = (transposed(&taps, shape), |it| arguments![sources, it]);
            let of_input = builder.gather_taps("max_pool_grad", (grad, pooled), &back, around);
            builder.add_grad(input, of_input);
        })
    }
}
