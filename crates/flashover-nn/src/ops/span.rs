//! Describing operations to the profiler, on any device.

use burn::backend::TensorMetadata;
use burn::tensor::Shape;
use flashover_profile::Op;
pub(crate) use flashover_profile::op;

/// The bytes of an `f32`.
pub(crate) const FLOAT: usize = size_of::<f32>();

/// What is known of a function's operands without their values.
pub(crate) struct Operands {
    shapes: [Option<Shape>; 4],
    /// The bytes of a value of the first.
    pub value_size: usize,
    /// Whether the backward pass computes each one's gradient.
    pub tracked: [bool; 4],
}

impl Operands {
    pub(crate) fn new<T: TensorMetadata>(
        first: &T,
        [second, third, fourth]: &[Option<T>; 3],
        is_tracked: impl Fn(&T) -> bool,
    ) -> Self {
        let all = [
            Some(first),
            second.as_ref(),
            third.as_ref(),
            fourth.as_ref(),
        ];
        Self {
            shapes: all.map(|tensor| tensor.map(T::shape)),
            value_size: first.dtype().size(),
            tracked: all.map(|tensor| tensor.is_some_and(&is_tracked)),
        }
    }

    /// An op on these operands, so far without any work.
    pub(crate) fn op(&self, name: &'static str) -> Op {
        Op::new(name, self.shapes.iter().flatten())
    }

    /// The values in the operand at `index`, which is 0 if it is absent.
    pub(crate) fn values(&self, index: usize) -> usize {
        self.shapes[index].as_ref().map_or(0, Shape::num_elements)
    }

    pub(crate) fn all_values(&self) -> usize {
        (0..self.shapes.len()).map(|index| self.values(index)).sum()
    }

    /// An op that streams through tensors of the first operand's size.
    ///
    /// Each pass is given as its FLOPs a value, and how many such tensors it reads and writes.
    pub(crate) fn streaming(
        &self,
        name: &'static str,
        forward: [usize; 2],
        backward: [usize; 2],
    ) -> Op {
        let values = self.values(0);
        self.op(name)
            .forward(forward[0] * values, forward[1] * values * self.value_size)
            .backward(backward[0] * values, backward[1] * values * self.value_size)
    }
}
