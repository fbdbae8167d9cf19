//! From a finished trace to tensors: plan it, run it on its device, and give it to autodiff.

use std::panic::Location;
use std::rc::Rc;

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{Device, Tensor};

use super::autodiff::{BackwardPass, Operands};
use super::cpu::Cpu;
use super::cuda::Cuda;
use super::gpu::Gpu;
use super::ir::Graph;
use super::op::Op;
use super::passes::{self, Plan, Target};
use super::runtime::{self, Executor};
use super::{Value, cost};
use crate::device::{cuda, is_gpu};
use crate::parallel::CardSums;
use crate::precision::Precision;
use crate::{Error, Result, parallel, summary};

/// The tensors that [`evaluate`] has computed.
#[derive(Debug)]
pub struct Evaluated(Vec<(Value, DispatchTensor)>);

impl Evaluated {
    /// That of `value`, which must be one of the outputs and have `D` axes.
    #[track_caller]
    pub fn get<const D: usize>(&self, value: &Value) -> Result<Tensor<D>> {
        let is_it = |it: &Value| it.id == value.id && Rc::ptr_eq(&it.trace, &value.trace);
        let cause = match self.0.iter().find(|(output, _)| is_it(output)) {
            Some((_, tensor)) if tensor.rank() == D && tensor.dtype().is_float() => {
                return Ok(Tensor::from_dispatch(tensor.clone()));
            }
            Some(_) => format!("{value:?} is no tensor of floats with {D} axes"),
            None => format!("{value:?} was not among the outputs"),
        };
        let location = Location::caller();
        Err(Error::bad_input(format!("{cause}\n  at {location}")))
    }
}

/// Runs the graph of `outputs`, which come from one [`Value::input`]. What none of them depends on
/// is left out. A graph runs once.
///
/// ```
/// # use burn::prelude::*;
/// # use flashover_nn::graph::{Value, evaluate};
/// let x = Value::input(Tensor::<1>::from_data([-1.0, 2.0], &Device::flex()));
/// let (positive, doubled) = (x.relu(), x * 2.0);
/// let outputs = evaluate([&positive, &doubled])?;
/// assert_eq!(outputs.get::<1>(&doubled)?.sum().into_scalar::<f32>(), 2.0);
/// # Ok::<(), flashover_nn::Error>(())
/// ```
#[track_caller]
pub fn evaluate<'a>(outputs: impl IntoIterator<Item = &'a Value>) -> Result<Evaluated> {
    let outputs: Vec<_> = outputs.into_iter().cloned().collect();
    let Some(first) = outputs.first() else {
        return Ok(Evaluated(Vec::new()));
    };
    let (graph, leaves) = finish(&outputs)?;
    if summary::is_under_way() {
        observe(&graph);
    }
    let tensors = run(graph, leaves, first.device());
    Ok(Evaluated(outputs.into_iter().zip(tensors).collect()))
}

/// The graph of `outputs` without its dead nodes, and the tensors of its leaves.
#[track_caller]
pub(super) fn finish(outputs: &[Value]) -> Result<(Graph, Vec<DispatchTensor>)> {
    let mut ids = Vec::new();
    for output in outputs {
        ids.push(outputs[0].id_of(output));
    }
    let (graph, leaves) = (outputs[0].trace.borrow_mut()).finish(ids, Location::caller())?;
    Ok((passes::prune(graph), leaves))
}

/// The thread's precision, card and replica are read here, and passed on from here.
fn run(graph: Graph, leaves: Vec<DispatchTensor>, device: Device) -> Vec<DispatchTensor> {
    let (precision, replica) = (Precision::current(), parallel::sharing_statistics());
    if is_gpu(&device) {
        let executor = Gpu {
            precision,
            replica,
            device,
        };
        return execute(Plan::new(graph, Target::Gpu), leaves, walk(executor));
    }
    // A card's libraries take no empty tensors.
    let has_values = || graph.nodes.iter().all(|it| it.shape.num_elements() > 0);
    if let Some(card) = cuda::current().filter(|_| has_values()) {
        let executor = Cuda {
            card,
            precision,
            has_replicas: parallel::current().is_some(),
            joint: replica.as_deref().map(CardSums::of),
        };
        let forward = |plan, leaves| executor.forward(plan, leaves);
        return execute(Plan::new(graph, Target::Cuda), leaves, forward);
    }
    let target = Target::Cpu {
        precision,
        shares_statistics: replica.is_some(),
    };
    let executor = Cpu::new(precision, replica);
    execute(Plan::new(graph, target), leaves, walk(executor))
}

/// From a plan and the tensors of its leaves to its outputs and its backward pass.
trait ForwardPass: FnOnce(Plan, Vec<Option<DispatchTensor>>) -> Done {}
type Done = (Vec<DispatchTensor>, BackwardPass);

impl<F: FnOnce(Plan, Vec<Option<DispatchTensor>>) -> Done> ForwardPass for F {}

/// Node by node.
fn walk(executor: impl Executor) -> impl ForwardPass {
    move |plan, leaves| -> Done {
        let (outputs, tape) = runtime::forward(&executor, plan, leaves);
        (
            outputs,
            Box::new(|seeds, deliver| tape.backward(seeds, deliver)),
        )
    }
}

fn execute(
    plan: Plan,
    leaves: Vec<DispatchTensor>,
    forward: impl ForwardPass,
) -> Vec<DispatchTensor> {
    let (operands, leaves) = Operands::detach(&plan.graph, leaves);
    let outputs = plan.graph.outputs.iter();
    let tracked: Vec<_> = outputs.map(|&id| plan.graph[id].needs_grad).collect();
    let (outputs, backward) = forward(plan, leaves);
    operands.attach(outputs, &tracked, backward)
}

/// Tells a summary of each node that has a parameter or a product.
fn observe(graph: &Graph) {
    let is_parameter = |id| matches!(graph[id].op, Op::Leaf(_)) && graph[id].module.is_some();
    for node in &graph.nodes {
        let macs = cost::macs(graph, node);
        if let Some(module) = node.module
            && (macs > 0 || node.operands().any(is_parameter))
        {
            summary::observe_within(module, &node.shape, macs as u64);
        }
    }
}
