//! Max and average pooling, over sliding or adaptive windows.

mod reduce;
#[cfg(test)]
mod tests;
mod windows;

use crate::memory::{Shared, filled_by, volume};
use crate::{Element, Isa};
use reduce::{Largest, Mean, Reduce, Share, Taken, Term, for_each_pixel};
pub use windows::Sliding;
use windows::Window;

/// The geometry of one pool.
#[derive(Clone, Debug)]
pub struct Pool {
    input: [usize; 4],
    rows: Vec<Window>,
    columns: Vec<Window>,
}

impl Pool {
    /// Windows that slide down and across `[N, H, W, C]`.
    pub fn sliding(input: [usize; 4], [down, across]: [Sliding; 2]) -> Self {
        Self {
            input,
            rows: down.windows(input[1]),
            columns: across.windows(input[2]),
        }
    }

    /// Windows that bring `[N, H, W, C]` to this height and width.
    pub fn adaptive(input: [usize; 4], [height, width]: [usize; 2]) -> Self {
        Self {
            input,
            rows: windows::adaptive(input[1], height),
            columns: windows::adaptive(input[2], width),
        }
    }

    /// The shape of the input.
    pub fn input(&self) -> [usize; 4] {
        self.input
    }

    /// The shape of the output. An axis that the window does not fit into has length 0.
    pub fn output(&self) -> [usize; 4] {
        let [images, _, _, channels] = self.input;
        [images, self.rows.len(), self.columns.len(), channels]
    }

    /// Down and then across: each window's places in the input, with their share of its average.
    pub fn taps(&self) -> [Vec<Vec<(usize, f32)>>; 2] {
        let of_window = |window: &Window| {
            let share = (window.divisor as f32).recip();
            window.inputs.clone().map(|at| (at, share)).collect()
        };
        [&self.rows, &self.columns].map(|windows| windows.iter().map(of_window).collect())
    }

    /// Each window's largest value, and the pixel of its image where that first stands.
    /// NaN counts as the largest.
    pub fn max<E: Element>(&self, isa: Isa, input: &[E]) -> (Vec<E>, Vec<u32>) {
        assert!(u32::try_from(self.input[1] * self.input[2]).is_ok());
        let (len, mut output) = (volume(self.output()), Vec::new());
        let fill = |places: Shared<u32>| {
            output = self.forward(isa, input, |out| Largest {
                out,
                places: Some(places),
            });
        };
        // SAFETY: each output's place is written with it.
        let places = unsafe { filled_by(len, fill) };
        (output, places)
    }

    /// [`Pool::max`] without the places, for when nothing will ask for a gradient.
    pub fn max_values<E: Element>(&self, isa: Isa, input: &[E]) -> Vec<E> {
        self.forward(isa, input, |out| Largest { out, places: None })
    }

    /// The gradient of [`Pool::max`]'s input, given the places that it returned.
    pub fn max_backward<E: Element>(&self, isa: Isa, grad: &[E], places: &[u32]) -> Vec<E> {
        assert_eq!(grad.len(), places.len());
        self.backward(isa, grad, |out| Taken { out, places })
    }

    /// Each window's average.
    pub fn average<E: Element>(&self, isa: Isa, input: &[E]) -> Vec<E> {
        self.forward(isa, input, |out| Mean { out })
    }

    /// The gradient of [`Pool::average`]'s input.
    pub fn average_backward<E: Element>(&self, isa: Isa, grad: &[E]) -> Vec<E> {
        self.backward(isa, grad, |out| Share { out })
    }

    fn forward<E: Element, R: Reduce<E>>(
        &self,
        isa: Isa,
        input: &[E],
        into: impl FnOnce(Shared<E>) -> R,
    ) -> Vec<E> {
        let terms = [&self.rows, &self.columns].map(|windows| {
            let of_window = |window: &Window| {
                let term = |index| Term {
                    index,
                    divisor: window.divisor,
                };
                window.inputs.clone().map(term).collect()
            };
            windows.iter().map(of_window).collect()
        });
        // SAFETY: `out` and any places have the output's shape, and windows end within the input.
        let fill = |out| unsafe { for_each_pixel(isa, (input, self.input), &terms, &into(out)) };
        // SAFETY: there are terms for each row and column of the output.
        unsafe { filled_by(volume(self.output()), fill) }
    }

    /// Each input gathers from the windows that hold it, so it is written once.
    fn backward<E: Element, R: Reduce<E>>(
        &self,
        isa: Isa,
        grad: &[E],
        into: impl FnOnce(Shared<E>) -> R,
    ) -> Vec<E> {
        let terms =
            [(&self.rows, self.input[1]), (&self.columns, self.input[2])].map(|(windows, len)| {
                let mut terms = vec![Vec::new(); len];
                for (index, window) in windows.iter().enumerate() {
                    for input in window.inputs.clone() {
                        terms[input].push(Term {
                            index,
                            divisor: window.divisor,
                        });
                    }
                }
                terms
            });
        // SAFETY: `out` has the input's shape, each term names a window, and any places are as long
        // as `grad`.
        let fill = |out| unsafe { for_each_pixel(isa, (grad, self.output()), &terms, &into(out)) };
        // SAFETY: there are terms for each row and column of the input.
        unsafe { filled_by(volume(self.input), fill) }
    }
}
