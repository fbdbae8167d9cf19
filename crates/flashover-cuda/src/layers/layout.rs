//! Where the values of a shape lie in memory.

use crate::program::{Argument, arguments, width};
use crate::{Builder, Error};

/// The most that a kernel's `Layout` has.
const AXES: usize = 8;

/// A start, and a stride for each axis.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub start: usize,
    pub strides: Vec<usize>,
}

impl View {
    /// Values in their own order.
    pub fn of(shape: &[usize]) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product();
        Self {
            start: 0,
            strides: (0..shape.len()).map(stride).collect(),
        }
    }

    /// Those of `small`, repeated along its axes of length 1.
    pub fn repeating(small: &[usize]) -> Self {
        let mut view = Self::of(small);
        let pairs = view.strides.iter_mut().zip(small);
        pairs.for_each(|(stride, &len)| *stride *= usize::from(len > 1));
        view
    }
}

impl Builder {
    /// The fields of a `Layout` for each of `views` on `shape`, and the width that all allow.
    pub(super) fn layouts<const N: usize>(
        &mut self,
        shape: &[usize],
        views: [&View; N],
    ) -> ([Vec<Argument>; N], usize) {
        // From the innermost axis outwards. Each one that merges spares every thread a division.
        let mut axes: Vec<(usize, [usize; N])> = Vec::new();
        for (axis, &len) in shape.iter().enumerate().rev().filter(|(_, len)| **len > 1) {
            let strides = views.map(|view| view.strides[axis]);
            match axes.last_mut() {
                Some((inner, theirs)) if strides == theirs.map(|it| it * *inner) => *inner *= len,
                _ => axes.push((len, strides)),
            }
        }
        if axes.len() > AXES {
            let cause = format!("a card cannot rearrange more than {AXES} axes, as in {shape:?}");
            self.fail(Error::Failed(cause));
        }
        let width = match axes.split_first() {
            Some((&(len, strides), outer)) if strides == [1; N] => {
                let steps = outer.iter().flat_map(|it| it.1);
                let steps = steps.chain(views.map(|view| view.start));
                steps.map(width).fold(width(len), usize::min)
            }
            _ => 1,
        };
        let fields = |index: usize| {
            let axis = |axis| {
                axes.get(axis)
                    .map_or((1, 0), |it: &(_, [_; N])| (it.0, it.1[index]))
            };
            let axes_of_view: [_; AXES] = std::array::from_fn(axis);
            let (lens, strides) = (axes_of_view.map(|it| it.0), axes_of_view.map(|it| it.1));
            arguments![views[index].start, axes.len(), lens, strides]
        };
        (std::array::from_fn(fields), width)
    }
}
