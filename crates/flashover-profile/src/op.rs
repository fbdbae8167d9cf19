//! What an operation says of itself.

/// The work of one pass of an operation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub flops: u64,
    pub bytes: u64,
}

/// One call of an operation: its name, the shapes of its inputs, and the least work that it needs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Op {
    pub(crate) name: &'static str,
    pub(crate) shapes: Vec<Vec<usize>>,
    pub(crate) forward: Cost,
    pub(crate) backward: Cost,
}

impl Op {
    /// So far without any work.
    pub fn new<S: AsRef<[usize]>>(name: &'static str, shapes: impl IntoIterator<Item = S>) -> Self {
        Self {
            name,
            shapes: shapes.into_iter().map(|it| it.as_ref().into()).collect(),
            forward: Cost::default(),
            backward: Cost::default(),
        }
    }

    /// The floating-point operations of the forward pass, and the bytes that it reads and writes.
    pub fn forward(mut self, flops: usize, bytes: usize) -> Self {
        (self.forward.flops, self.forward.bytes) = (flops as u64, bytes as u64);
        self
    }

    /// The same for the backward pass.
    pub fn backward(mut self, flops: usize, bytes: usize) -> Self {
        (self.backward.flops, self.backward.bytes) = (flops as u64, bytes as u64);
        self
    }
}
