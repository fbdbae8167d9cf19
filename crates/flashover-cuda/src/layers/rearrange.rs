//! Layers that only move values, or change their type.

use std::ops::Range;

use super::layout::View;
use crate::node::Type;
use crate::program::{arguments, width};
use crate::{Builder, Slot};

/// `[before, along, after]` with only a `range` along the middle axis: its shape, and its view.
fn narrowed([before, along, after]: [usize; 3], range: Range<usize>) -> ([usize; 3], View) {
    let mut view = View::of(&[before, along, after]);
    view.start = range.start * after;
    ([before, range.len(), after], view)
}

impl Builder {
    fn copy(&mut self, shape: &[usize], from: (Slot, &View), to: (Slot, &View)) {
        let (layouts, width) = self.layouts(shape, [from.1, to.1]);
        let len = shape.iter().product();
        self.vectors("copy", [len, width], arguments![from.0, to.0, layouts]);
    }

    /// The values that `view` sees of `input`, in the order of `shape`.
    fn gather(&mut self, dtype: Type, input: Slot, (shape, view): (&[usize], &View)) -> Slot {
        let output = self.slot(dtype, shape.iter().product());
        self.copy(shape, (input, view), (output, &View::of(shape)));
        output
    }

    pub(crate) fn copy_into(&mut self, output: Slot, input: Slot) {
        let view = View::of(&[input.len]);
        self.copy(&[input.len], (input, &view), (output, &view));
    }

    /// A copy through which no gradient flows.
    pub(crate) fn copy_as(&mut self, dtype: Type, input: Slot) -> Slot {
        let output = self.slot(dtype, input.len);
        self.copy_into(output, input);
        output
    }

    pub(crate) fn fill(&mut self, output: Slot, value: f32) -> Slot {
        let sizes = [output.len, width(output.len)];
        self.vectors("fill", sizes, arguments![output, value]);
        output
    }

    /// `input` as an operand of products. Its gradient goes to `input` itself.
    pub(super) fn round(&mut self, input: Slot) -> Slot {
        if let Some(&rounded) = self.rounded.get(&input) {
            return rounded;
        }
        let rounded = self.inside_as(self.precision, input);
        *self.rounded.entry(input).or_insert(rounded)
    }

    /// `input`, which has this `shape`, with its axes in the order `axes`.
    pub fn permute(&mut self, input: Slot, shape: &[usize], axes: &[usize]) -> Slot {
        self.permute_as(input.dtype, input, shape, axes)
    }

    pub(super) fn permute_as(
        &mut self,
        dtype: Type,
        input: Slot,
        shape: &[usize],
        axes: &[usize],
    ) -> Slot {
        let mut view = View::of(shape);
        view.strides = axes.iter().map(|&axis| view.strides[axis]).collect();
        let permuted: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
        let output = self.gather(dtype, input, (&permuted, &view));
        let mut back: Vec<_> = (0..axes.len()).collect();
        back.sort_by_key(|&place| axes[place]);
        self.with_backward(output, [input], move |builder, grad| {
            let mut view = View::of(&permuted);
            view.strides = back.iter().map(|&place| view.strides[place]).collect();
            let shape: Vec<_> = back.iter().map(|&place| permuted[place]).collect();
            builder.add_grad_with(input, |it| it.gather(input.dtype, grad, (&shape, &view)));
        })
    }

    /// A `range` along the middle axis of `input`, which has this `shape`.
    pub fn slice(&mut self, input: Slot, shape: [usize; 3], range: Range<usize>) -> Slot {
        let output = self.cut_out(input.dtype, input, shape, range.clone());
        self.with_backward(output, [input], move |builder, grad| {
            builder.add_grad_with(input, |it| it.join(shape, &[(range, grad)]));
        })
    }

    /// Values of this `shape`: each of `parts` in its range along the middle axis, and else zeros.
    pub fn concat(&mut self, shape: [usize; 3], parts: Vec<(Range<usize>, Slot)>) -> Slot {
        let output = self.join(shape, &parts);
        let operands: Vec<_> = parts.iter().map(|it| it.1).collect();
        self.with_backward(output, operands, move |builder, grad| {
            for (range, part) in parts {
                builder.add_grad_with(part, |it| it.cut_out(part.dtype, grad, shape, range));
            }
        })
    }

    /// `input`, so many `times` over.
    pub fn repeat(&mut self, input: Slot, times: usize) -> Slot {
        let (shape, small) = ([times, input.len], [1, input.len]);
        let output = self.gather(input.dtype, input, (&shape, &View::repeating(&small)));
        self.with_backward(output, [input], move |builder, grad| {
            builder.add_grad_with(input, |it| it.unbroadcast(grad, None, &shape, &small));
        })
    }

    fn cut_out(
        &mut self,
        dtype: Type,
        input: Slot,
        shape: [usize; 3],
        range: Range<usize>,
    ) -> Slot {
        let (shape, view) = narrowed(shape, range);
        self.gather(dtype, input, (&shape, &view))
    }

    fn join(&mut self, shape: [usize; 3], parts: &[(Range<usize>, Slot)]) -> Slot {
        let dtype = super::elementwise::widest(parts.iter().map(|it| it.1));
        let output = self.slot(dtype, shape.iter().product());
        if parts.iter().map(|it| it.1.len).sum::<usize>() < output.len {
            self.fill(output, 0.0);
        }
        for (range, part) in parts {
            let (shape, view) = narrowed(shape, range.clone());
            self.copy(&shape, (*part, &View::of(&shape)), (output, &view));
        }
        output
    }
}
