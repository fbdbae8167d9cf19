//! The one Burn extension, which puts any of our operations into the autodiff graph.

use std::fmt::Debug;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, Dispatch, ExtensionType, Flex, backend_extension};
use burn::tensor::Tensor;
use flashover_profile::Op;

use super::Dense;
use super::span::{self, Operands};
use crate::parallel::claim;
use crate::state::Floats;

/// The tensors that a function takes after its first, any of which may be absent.
pub(super) type Others = [Option<Dense>; 3];

/// A gradient for each operand, or `None` where none is wanted.
pub(super) type Grads = [Option<Dense>; 4];

/// The gradients of a function of one tensor.
pub(super) fn only(grad: Dense) -> Grads {
    [Some(grad), None, None, None]
}

/// An operation with a hand-written gradient.
pub(super) trait Function: Debug + Send + 'static {
    /// What the backward pass needs.
    type Saved: Clone + Debug + Send;

    /// Its name and the work of both passes. Only a profiler asks.
    fn describe(&self, operands: &Operands) -> Op;

    fn forward(self, input: Dense, others: Others) -> (Dense, Self::Saved);

    /// Makes what is saved smaller, once it is known that a backward pass may need it.
    fn compact(saved: Self::Saved) -> Self::Saved {
        saved
    }

    /// The gradients of the operands, at least of those that are `wanted`.
    fn backward(saved: Self::Saved, grad: Dense, wanted: [bool; 4]) -> Grads;
}

/// A function's operands on their way to it.
pub(super) struct Call(FloatTensor<Dispatch>, Vec<Maybe<Dispatch>>);

impl Call {
    pub(super) fn on<const D: usize>(input: Tensor<D>) -> Self {
        Self(input.into_dispatch(), Vec::new())
    }

    pub(super) fn and<const D: usize>(self, tensor: Tensor<D>) -> Self {
        self.and_maybe(Some(tensor))
    }

    pub(super) fn and_maybe<const D: usize>(mut self, tensor: Option<Tensor<D>>) -> Self {
        self.1
            .push(tensor.map_or(Maybe::Absent, |it| Maybe::Present(it.into_dispatch())));
        self
    }

    pub(super) fn run<const D: usize>(self, function: impl Function) -> Tensor<D> {
        let (input, mut others) = (self.0, self.1.into_iter());
        let [second, third, fourth] = [(); 3].map(|()| others.next().unwrap_or(Maybe::Absent));
        Tensor::from_dispatch(Dispatch::call(function, input, second, third, fourth))
    }
}

/// An `Option` that Burn's dispatch can look into.
#[derive(ExtensionType)]
enum Maybe<B: Backend> {
    Absent,
    Present(FloatTensor<B>),
}

impl<B: Backend> Maybe<B> {
    fn into_option(self) -> Option<FloatTensor<B>> {
        match self {
            Self::Absent => None,
            Self::Present(tensor) => Some(tensor),
        }
    }
}

#[backend_extension(Flex, Autodiff)]
trait Functions: Backend {
    fn call<F: Function>(
        function: F,
        input: FloatTensor<Self>,
        #[extension_type] second: Maybe<Self>,
        #[extension_type] third: Maybe<Self>,
        #[extension_type] fourth: Maybe<Self>,
    ) -> FloatTensor<Self>;
}

impl Functions for Flex {
    fn call<F: Function>(
        function: F,
        input: FloatTensor<Self>,
        second: Maybe<Self>,
        third: Maybe<Self>,
        fourth: Maybe<Self>,
    ) -> FloatTensor<Self> {
        let others = [second, third, fourth].map(Maybe::into_option);
        let _span = span::op(|| function.describe(&Operands::new(&input, &others, |_| false)));
        let others = others.map(|it| it.map(Dense::from_primitive));
        let (output, _) = function.forward(Dense::from_primitive(input), others);
        output.into_primitive()
    }
}

impl<C: CheckpointStrategy> Functions for Autodiff<Flex, C> {
    fn call<F: Function>(
        function: F,
        input: FloatTensor<Self>,
        second: Maybe<Self>,
        third: Maybe<Self>,
        fourth: Maybe<Self>,
    ) -> FloatTensor<Self> {
        let others = [second, third, fourth].map(Maybe::into_option);
        let span =
            span::op(|| function.describe(&Operands::new(&input, &others, |it| it.is_tracked())));
        let operands = [
            Some(&input),
            others[0].as_ref(),
            others[1].as_ref(),
            others[2].as_ref(),
        ];
        // A node has a fixed number of parents, so the input stands in for absent operands.
        let parents = operands.map(|operand| operand.unwrap_or(&input).node());
        let step = Step::<F> {
            present: operands.map(|operand| operand.is_some()),
            span: span.backward(),
            function: std::marker::PhantomData,
        };
        let dense = |tensor: FloatTensor<Self>| Dense::from_primitive(tensor.into_primitive());
        let (output, saved) = function.forward(dense(input), others.map(|it| it.map(dense)));
        match step.prepare::<C>(parents).compute_bound().stateful() {
            OpsKind::Tracked(node) => node.finish(F::compact(saved), output.into_primitive()),
            OpsKind::UnTracked(node) => node.finish(output.into_primitive()),
        }
    }
}

#[derive(Debug)]
struct Step<F> {
    present: [bool; 4],
    span: flashover_profile::Backward,
    function: std::marker::PhantomData<F>,
}

impl<F: Function> Backward<Flex, 4> for Step<F> {
    type State = F::Saved;

    fn backward(self, ops: Ops<F::Saved, 4>, grads: &mut Gradients, _: &mut Checkpointer) {
        let _span = self.span.enter();
        let grad = Dense::from_primitive(grads.consume::<Flex>(&ops.node));
        let wanted = std::array::from_fn(|i| self.present[i] && ops.parents[i].is_some());
        for (parent, grad) in ops.parents.iter().zip(F::backward(ops.state, grad, wanted)) {
            let flatten = |grad: Dense| Floats::Host(grad.into_primitive().into_data());
            if let (Some(parent), Some(grad)) = (parent, grad)
                && let Some(grad) = claim(parent.id, grad, flatten)
            {
                grads.register::<Flex>(parent.id, grad.into_primitive());
            }
        }
    }
}
