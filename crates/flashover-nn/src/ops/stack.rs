//! A concatenation that grows inside one buffer, and so does its gradient.
//!
//! The graph holds a token of one value in the buffer's place. Whatever reads the first so many
//! channels is a child of the token that completed them, so it has added its share to their
//! gradient by the time that the backward pass hands it on.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use burn::tensor::Tensor;
use flashover_kernels::Channels::{Of, Zeros};
use flashover_kernels::optim::add_scaled;
use flashover_kernels::{Debt, Isa, Moments, NormGrads, concatenate, insert_channels, with_type};
use flashover_profile::Op;

use super::Dense;
use super::dense::Stored;
use super::function::{Call, Function, Grads, Others, only};
use super::kept::Kept;
use super::narrow::stored;
use super::norm::Normalize;
use super::span::{self, FLOAT, Operands};

/// Clones share the buffer.
#[derive(Clone, Debug)]
pub(crate) struct Stack {
    /// With all the channels that there will be.
    pub shape: [usize; 4],
    /// Whether its values are in bf16. The sum of their gradients is always in f32.
    pub is_narrow: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    values: Kept,
    /// The direct part. `debt` has the rest.
    grad: Option<Dense>,
    debt: Debt,
}

/// A token, or its gradient.
pub(super) fn token() -> Dense {
    Dense::new(vec![0f32], [1; 4])
}

fn zeros<E: Stored>(shape @ [images, height, width, channels]: [usize; 4]) -> Dense {
    Dense::new(
        concatenate::<E>(images * height * width, &[Zeros(channels)]),
        shape,
    )
}

impl Stack {
    pub(crate) fn new(shape: [usize; 4], is_narrow: bool) -> Self {
        let _span = span::op(|| {
            Op::new("concat", [shape]).forward(0, shape.iter().product::<usize>() * FLOAT)
        });
        let state = State {
            values: Kept::Whole(with_type!(is_narrow, |E| zeros::<E>(shape))),
            grad: None,
            debt: Debt::new(shape[3]),
        };
        let state = Arc::new(Mutex::new(state));
        Self {
            shape,
            is_narrow,
            state,
        }
    }

    /// Writes `part` from the channel `first` on, and returns the next token.
    pub(crate) fn push(
        &self,
        part: Tensor<4>,
        first: usize,
        token: Option<Tensor<4>>,
    ) -> Tensor<4> {
        let channels = first..first + part.dims()[3];
        let call = Call::on(stored(part, self.is_narrow)).and_maybe(token);
        call.run(Push(self.clone(), channels))
    }

    /// The first `channels`, which `token` completed, as a tensor.
    pub(crate) fn read(&self, token: Tensor<4>, channels: usize) -> Tensor<4> {
        Call::on(token).run(Read(self.clone(), channels))
    }

    /// Those of some of the channels.
    pub(crate) fn moments(&self, channels: Range<usize>) -> Moments {
        super::norm::moments(&self.select(&self.values(), channels).into_tensor())
    }

    pub(super) fn values(&self) -> Dense {
        let mut state = self.lock();
        let values = state.values.clone().restore();
        state.values = Kept::Whole(values.clone());
        values
    }

    /// Takes in the gradient of a norm of the first channels.
    pub(super) fn add_grad<E: Stored>(&self, normalize: &Normalize, grad: &[E]) -> NormGrads {
        let (values, norm) = (self.values(), &normalize.norm);
        let mut state = self.lock();
        let sum = state.grad.get_or_insert_with(|| zeros::<f32>(self.shape));
        let grads = norm.add_direct_grad(Isa::active(), values.elements(), grad, sum.values_mut());
        if normalize.own_moments {
            state.debt.add(norm, &grads, self.pixels());
        }
        grads
    }

    fn select(&self, whole: &Dense, channels: Range<usize>) -> Dense {
        let [images, height, width, all] = self.shape;
        let shape = [images, height, width, channels.len()];
        with_type!(whole.is_narrow(), |E| {
            let part = Of(whole.elements::<E>(), all, channels);
            Dense::new(concatenate(self.pixels(), &[part]), shape)
        })
    }

    fn pixels(&self) -> usize {
        self.shape[..3].iter().product()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

#[derive(Clone, Debug)]
struct Push(Stack, Range<usize>);

impl Function for Push {
    type Saved = Self;

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("concat", [0, 2], [3, 3])
    }

    fn forward(self, part: Dense, _: Others) -> (Dense, Self) {
        let Self(stack, channels) = &self;
        let mut state = stack.lock();
        let Kept::Whole(whole) = &mut state.values else {
            unreachable!("only a full stack is packed");
        };
        with_type!(stack.is_narrow, |E| {
            insert_channels::<E>(
                whole.elements_mut(),
                stack.shape[3],
                channels.clone(),
                part.elements(),
            );
        });
        drop(state);
        (token(), self)
    }

    fn backward(Self(stack, channels): Self, grad: Dense, wanted: [bool; 4]) -> Grads {
        let of_part = wanted[0].then(|| {
            let (values, mut state) = (stack.values(), stack.lock());
            let sum = state.grad.get_or_insert_with(|| zeros::<f32>(stack.shape));
            let mut of_part = stack.select(sum, channels.clone());
            with_type!(stack.is_narrow, |E| {
                let values = values.elements::<E>();
                (state.debt).settle(Isa::active(), values, channels, of_part.values_mut());
            });
            of_part.stored(stack.is_narrow)
        });
        [of_part, wanted[1].then_some(grad), None, None]
    }
}

#[derive(Clone, Debug)]
struct Read(Stack, usize);

impl Read {
    fn is_whole(&self) -> bool {
        self.1 == self.0.shape[3]
    }
}

impl Function for Read {
    type Saved = Self;

    fn describe(&self, _: &Operands) -> Op {
        let copied = usize::from(!self.is_whole()) * self.0.pixels() * self.1;
        let op = Op::new("select", [self.0.shape]).forward(0, 2 * copied * FLOAT);
        op.backward(copied, 3 * copied * FLOAT)
    }

    fn forward(self, _: Dense, _: Others) -> (Dense, Self) {
        let values = self.0.values();
        match self.is_whole() {
            true => (values, self),
            false => (self.0.select(&values, 0..self.1), self),
        }
    }

    fn compact(read: Self) -> Self {
        if read.is_whole() {
            let mut state = read.0.lock();
            state.values = state.values.clone().compact();
        }
        read
    }

    fn backward(read: Self, grad: Dense, _: [bool; 4]) -> Grads {
        let (Self(stack, channels), mut grad) = (&read, grad.stored(false));
        if !read.is_whole() {
            let parts = [
                Of(grad.values(), *channels, 0..*channels),
                Zeros(stack.shape[3] - channels),
            ];
            grad = Dense::new(concatenate(stack.pixels(), &parts), stack.shape);
        }
        match &mut stack.lock().grad {
            Some(sum) => add_scaled(Isa::active(), sum.values_mut(), 1.0, grad.values()),
            empty => *empty = Some(grad),
        }
        only(token())
    }
}
