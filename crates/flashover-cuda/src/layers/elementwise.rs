//! Sums, products and activations.

use super::layout::View;
use crate::node::Type;
use crate::program::{Argument, Arguments, arguments, width};
use crate::{Builder, Slot};

/// A function of each value, in the order of `common.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Activation {
    Identity,
    Relu,
    Relu6,
    Sigmoid,
    Silu,
    Hardsigmoid,
    Hardswish,
    Gelu,
    Tanh,
}

impl Arguments for Activation {
    fn add_to(&self, all: &mut Vec<Argument>) {
        (*self as usize).add_to(all);
    }
}

/// `input × factor + term + residual`, in one pass.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Affine {
    /// That of the input and the residual.
    pub shape: Vec<usize>,
    /// That of the factor and the term, with as many axes. Those of length 1 are repeated.
    pub small: Vec<usize>,
    pub factor: Option<Slot>,
    pub term: Option<Slot>,
    pub residual: Option<Slot>,
}

impl Affine {
    /// For an input of `len` values, with `channels` last.
    pub(super) fn by_channel(len: usize, channels: usize) -> Self {
        Self {
            shape: vec![len / channels, channels],
            small: vec![1, channels],
            ..Self::default()
        }
    }
}

/// The type that loses nothing of any of `slots`.
pub(super) fn widest(slots: impl IntoIterator<Item = Slot>) -> Type {
    let types = slots.into_iter().map(|it| it.dtype);
    (types.max_by_key(|it| it.size())).expect("there is a slot")
}

impl Builder {
    /// As under PyTorch's autocast, a sum with `f32` is `f32`. A transformer's residuals stay so.
    pub fn affine(&mut self, input: Slot, affine: Affine) -> Slot {
        let (factor, term, residual) = (affine.factor, affine.term, affine.residual);
        let dtype = widest([Some(input), term, residual].into_iter().flatten());
        let output = self.apply(dtype, input, &affine, Activation::Identity);
        let operands = [Some(input), factor, term, residual];
        self.with_backward(output, operands, move |builder, grad| {
            let Affine { shape, small, .. } = &affine;
            builder.add_grad_with(factor, |it| it.unbroadcast(grad, Some(input), shape, small));
            builder.add_grad_with(term, |it| it.unbroadcast(grad, None, shape, small));
            builder.add_grad_with(residual, |_| grad);
            let times = Affine {
                term: None,
                residual: None,
                ..affine
            };
            builder.add_grad_with(input, |it| match factor {
                Some(_) => it.apply(input.dtype, grad, &times, Activation::Identity),
                None => grad,
            });
        })
    }

    /// `activation` of each value.
    pub fn activate(&mut self, input: Slot, activation: Activation) -> Slot {
        let nothing = Affine::by_channel(input.len, input.len);
        let output = self.apply(input.dtype, input, &nothing, activation);
        // The next layer keeps the output anyway.
        let known = match activation {
            Activation::Relu | Activation::Relu6 => output,
            _ => input,
        };
        self.with_backward(output, [input], move |builder, grad| {
            let (of_input, sizes) = (builder.like(input), [input.len, width(input.len)]);
            let fields = arguments![known, grad, of_input, activation];
            builder.vectors("activation_grad", sizes, fields);
            builder.add_grad(input, of_input);
        })
    }

    /// `len` bytes of RGB pixels as `byte × scale + shift`, by channel.
    pub fn pixels(&mut self, bytes: Slot, len: usize, [scale, shift]: [[f32; 3]; 2]) -> Slot {
        let [output] = self.floats(len);
        let fields = arguments![bytes, output, scale, shift];
        self.vectors("pixels", [len, width(len)], fields);
        output
    }

    /// The `activation` of `affine`, with no gradient.
    pub(super) fn apply(
        &mut self,
        dtype: Type,
        input: Slot,
        affine: &Affine,
        activation: Activation,
    ) -> Slot {
        let output = self.slot(dtype, input.len);
        let (layout, width) = self.layouts(&affine.shape, [&View::repeating(&affine.small)]);
        let operands = [affine.factor, affine.term, affine.residual];
        let fields = arguments![input, operands, output, layout, activation];
        self.vectors("affine", [input.len, width], fields);
        output
    }

    /// The product of two values of one length, with no gradient.
    pub(super) fn times(&mut self, input: Slot, factor: Slot) -> Slot {
        let mut product = Affine::by_channel(input.len, input.len);
        product.factor = Some(factor);
        self.apply(
            widest([input, factor]),
            input,
            &product,
            Activation::Identity,
        )
    }

    /// The sum of one or two terms. A single one keeps its type.
    pub(crate) fn sum_as(&mut self, dtype: Type, (first, second): (Slot, Option<Slot>)) -> Slot {
        let mut sum = Affine::by_channel(first.len, first.len);
        sum.residual = second;
        second.map_or(first, |_| {
            self.apply(dtype, first, &sum, Activation::Identity)
        })
    }
}
