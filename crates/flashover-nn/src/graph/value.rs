//! What a traced forward pass computes with.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Add, Mul, Range};
use std::panic::Location;
use std::rc::Rc;

use burn::backend::Dispatch;
use burn::backend::ops::FloatTensorOps;
use burn::module::Param;
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Shape, Tensor};
use flashover_kernels::{Activation, Filter};

use super::Forward;
use super::ir::Id;
use super::op::{Op, PoolWindows, Pooling, Reduction};
use super::shapes::broadcasts;
use super::trace::Trace;
use crate::Result;

/// A tensor that is still to be computed. It has a shape, and clones are cheap.
///
/// The first axis is the batch, and images are `[N, H, W, C]`. `+` and `*` take values or numbers,
/// and repeat the smaller operand as NumPy does. Operands that do not fit cause no panic: the first
/// such fault is the error of [`evaluate`](Self::evaluate).
#[derive(Clone)]
#[must_use = "a value is only computed if an output depends on it"]
pub struct Value {
    pub(super) trace: Rc<RefCell<Trace>>,
    pub(super) id: Id,
}

impl Value {
    /// Starts a graph with its first input.
    #[track_caller]
    pub fn input<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Self {
        let mut trace = Trace::new(tensor.device().without_autodiff(), Location::caller());
        let id = trace.leaf(tensor.into_dispatch(), None, Location::caller());
        let trace = Rc::new(RefCell::new(trace));
        Self { trace, id }
    }

    /// `tensor` in this value's graph: a further input, a constant, or something that Burn's
    /// operations made of parameters. Gradients flow back to it.
    #[track_caller]
    pub fn lift<const D: usize, K: Basic>(&self, tensor: Tensor<D, K>) -> Self {
        let tensor = tensor.into_dispatch();
        self.sibling((self.trace.borrow_mut()).leaf(tensor, None, Location::caller()))
    }

    /// [`lift`](Self::lift) for a parameter, by which the profiler and summaries know its module.
    #[track_caller]
    pub fn parameter<const D: usize>(&self, parameter: &Param<Tensor<D>>) -> Self {
        let (tensor, id) = (parameter.val().into_dispatch(), Some(parameter.id));
        self.sibling((self.trace.borrow_mut()).leaf(tensor, id, Location::caller()))
    }

    /// The output of `module` for this input.
    #[track_caller]
    pub fn apply<M: Forward>(&self, module: &M) -> Self {
        let name = std::any::type_name::<M>();
        self.trace.borrow_mut().enter(name, Location::caller());
        let output = module.forward(self.clone());
        let output = self.sibling(self.id_of(&output));
        self.trace.borrow_mut().leave();
        output
    }

    /// What `forward` makes of this value with dropout and stochastic depth off, in training too.
    pub fn without_dropout<T>(&self, forward: impl FnOnce(Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.trace.borrow_mut().is_dropout_off, true);
        let output = forward(self.clone());
        self.trace.borrow_mut().is_dropout_off = outer;
        output
    }

    /// Runs the graph, and returns this value. For several, use [`evaluate`](super::evaluate).
    #[track_caller]
    pub fn evaluate<const D: usize>(&self) -> Result<Tensor<D>> {
        super::evaluate([self])?.get(self)
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.trace.borrow().graph[self.id].shape.clone()
    }

    /// The same for a value that must have `D` axes.
    #[track_caller]
    pub fn dims<const D: usize>(&self) -> [usize; D] {
        let shape = self.shape();
        // A closure would hide the caller's line.
        if let Ok(dims) = shape.as_slice().try_into() {
            return dims;
        }
        self.fail(format!("{:?} does not have {D} axes", shape.as_slice()));
        [1; D]
    }

    /// Where the graph will run.
    pub fn device(&self) -> Device {
        self.trace.borrow().device.clone()
    }

    /// `activation` of each value.
    #[track_caller]
    pub fn activate(&self, activation: Activation) -> Self {
        match activation {
            Activation::Identity => self.clone(),
            _ => self.record(Op::Activate(activation), &[]),
        }
    }

    /// `max(x, 0)`
    #[track_caller]
    pub fn relu(&self) -> Self {
        self.activate(Activation::Relu)
    }

    /// The exact GELU.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        self.activate(Activation::Gelu)
    }

    /// The hyperbolic tangent.
    #[track_caller]
    pub fn tanh(&self) -> Self {
        self.record(Op::Tanh, &[])
    }

    /// `self × weight + bias` over the last axis, with `weight` as `[in, out]`.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        self.record(Op::Linear(None), &[Some(weight), bias])
    }

    /// The average of each channel of each image: `[N, H, W, C]` to `[N, C]`.
    #[track_caller]
    pub fn global_average_pool(&self) -> Self {
        let [images, _, _, channels] = self.dims();
        (self.pool(PoolWindows::Adaptive([1; 2]), Reduction::Average)).reshape([images, channels])
    }

    /// Images at another height and width, as PyTorch's `interpolate` makes them by default.
    #[track_caller]
    pub fn resize(&self, size: [usize; 2], filter: Filter) -> Self {
        match self.dims::<4>()[1..3] == size {
            true => self.clone(),
            false => self.record(Op::Resize { size, filter }, &[]),
        }
    }

    /// The same values in another shape.
    #[track_caller]
    pub fn reshape<const D: usize>(&self, shape: [usize; D]) -> Self {
        match self.shape().as_slice() == shape {
            true => self.clone(),
            false => self.record(Op::Reshape(shape.into()), &[]),
        }
    }

    /// Each image as one row, with its channels first, as a linear layer from PyTorch expects it.
    #[track_caller]
    pub fn flatten_channels_first(&self) -> Self {
        let [images, height, width, channels] = self.dims();
        let ordered = match height * width {
            1 => self.clone(),
            _ => self.permute([0, 3, 1, 2]),
        };
        ordered.reshape([images, channels * height * width])
    }

    /// The axes in another order. It copies the values.
    #[track_caller]
    pub fn permute<const D: usize>(&self, axes: [usize; D]) -> Self {
        self.record(Op::Permute(axes.into()), &[])
    }

    /// The part `range` of an axis.
    #[track_caller]
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        match self.shape().get(axis).is_some_and(|&len| range == (0..len)) {
            true => self.clone(),
            false => self.record(Op::Slice { axis, range }, &[]),
        }
    }

    /// With so many `zeros` before and after along an axis.
    #[track_caller]
    pub fn pad(&self, axis: usize, zeros: [usize; 2]) -> Self {
        match zeros {
            [0, 0] => self.clone(),
            _ => self.record(Op::Pad { axis, zeros }, &[]),
        }
    }

    /// `parts` one after the other along `axis`. One that has a batch of 1, such as a class token,
    /// is repeated for the others' batch.
    ///
    /// # Panics
    /// If there is no part.
    #[track_caller]
    pub fn concat(parts: impl IntoIterator<Item = Self>, axis: usize) -> Self {
        let mut parts: Vec<_> = parts.into_iter().collect();
        let batch = parts.iter().map(|part| part.shape()[0]).max();
        let batch = batch.expect("there is nothing to join");
        for part in &mut parts {
            if axis > 0 && batch > 1 && part.shape()[0] == 1 {
                *part = part.record(Op::RepeatBatch(batch), &[]);
            }
        }
        let others: Vec<_> = parts[1..].iter().map(Some).collect();
        parts[0].record(Op::Concat { axis }, &others)
    }

    /// Deals the channels of `groups` equal groups out in turn, as in ShuffleNet.
    #[track_caller]
    pub fn shuffle_channels(&self, groups: usize) -> Self {
        self.record(Op::ShuffleChannels { groups }, &[])
    }

    #[track_caller]
    pub(crate) fn pool(&self, windows: PoolWindows, reduction: Reduction) -> Self {
        let pooling = Pooling {
            windows,
            reduction,
            input_norm: None,
        };
        self.record(Op::Pool(pooling), &[])
    }

    /// `op` of this value and of the `others`, which take the next places.
    #[track_caller]
    pub(crate) fn record(&self, op: Op, others: &[Option<&Self>]) -> Self {
        let mut inputs = Vec::with_capacity(1 + others.len());
        inputs.push(Some(self.id));
        for other in others {
            // Outside a closure, so that a fault names the caller's line.
            let Some(other) = other else {
                inputs.push(None);
                continue;
            };
            inputs.push(Some(self.id_of(other)));
        }
        self.sibling((self.trace.borrow_mut()).record(op, inputs, Location::caller()))
    }

    /// A symmetric `op`, with the larger operand first.
    #[track_caller]
    fn binary(&self, op: Op, other: &Self) -> Self {
        let (own, others) = (self.shape(), other.shape());
        match !broadcasts(&others, &own) && broadcasts(&own, &others) {
            true => self.sibling(self.id_of(other)).record(op, &[Some(self)]),
            false => self.record(op, &[Some(other)]),
        }
    }

    /// [`lift`](Self::lift), in a `shape` of any rank.
    #[track_caller]
    pub(crate) fn lift_as<const D: usize>(&self, tensor: Tensor<D>, shape: Shape) -> Self {
        let tensor = Dispatch::float_reshape(tensor.into_dispatch(), shape);
        self.sibling((self.trace.borrow_mut()).leaf(tensor, None, Location::caller()))
    }

    pub(crate) fn is_dropout_off(&self) -> bool {
        self.trace.borrow().is_dropout_off
    }

    #[track_caller]
    pub(crate) fn fail(&self, cause: String) {
        self.trace.borrow_mut().fail(cause, Location::caller());
    }

    /// That of `other` in this graph. Without one, the trace fails and goes on with this value.
    #[track_caller]
    pub(super) fn id_of(&self, other: &Self) -> Id {
        if Rc::ptr_eq(&self.trace, &other.trace) {
            return other.id;
        }
        let cause = "a value belongs to another graph\n  help: bring further tensors in with `lift`, and keep no value for another pass";
        self.fail(cause.into());
        self.id
    }

    fn sibling(&self, id: Id) -> Self {
        let trace = self.trace.clone();
        Self { trace, id }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value{:?}", self.shape().as_slice())
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $op:expr) => {
        operator!($trait, $method, $op, Value);
        operator!($trait, $method, $op, &Value);
    };
    ($trait:ident, $method:ident, $op:expr, $left:ty) => {
        impl $trait<Value> for $left {
            type Output = Value;

            #[track_caller]
            fn $method(self, other: Value) -> Value {
                self.binary($op, &other)
            }
        }

        impl $trait<&Value> for $left {
            type Output = Value;

            #[track_caller]
            fn $method(self, other: &Value) -> Value {
                self.binary($op, other)
            }
        }

        impl $trait<f32> for $left {
            type Output = Value;

            #[track_caller]
            fn $method(self, number: f32) -> Value {
                let number = Tensor::<1>::from_data([number], &self.device());
                self.binary($op, &self.lift(number))
            }
        }
    };
}

operator!(Add, add, Op::Add);
operator!(Mul, mul, Op::Multiply);
