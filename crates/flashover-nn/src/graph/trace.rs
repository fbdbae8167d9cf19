//! Recording a forward pass.

use std::fmt::Write;
use std::panic::Location;

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::module::ParamId;
use burn::tensor::{DType, Device};

use super::ir::{Graph, Id, Node};
use super::op::{INPUT, Op, WEIGHT};
use super::{autodiff, shapes};
use crate::device::is_gpu;
use crate::{Error, Result};

pub(super) type Caller = &'static Location<'static>;

/// One call of a module.
struct Scope {
    parent: Option<usize>,
    module: &'static str,
    location: Caller,
    /// The first and the last parameter that it has used so far.
    parameters: Option<[ParamId; 2]>,
}

pub(super) struct Trace {
    pub graph: Graph,
    /// By the number in [`Op::Leaf`].
    leaves: Vec<DispatchTensor>,
    /// The first is the root, outside every module.
    scopes: Vec<Scope>,
    current: usize,
    scope_of_node: Vec<usize>,
    pub device: Device,
    /// Whether dropout and stochastic depth are off, whatever their mode.
    pub is_dropout_off: bool,
    /// The first fault. Later operations pass their input on, so that the pass gets to its end.
    fault: Option<String>,
    is_finished: bool,
}

impl Trace {
    pub(super) fn new(device: Device, location: Caller) -> Self {
        Self {
            graph: Graph::default(),
            leaves: Vec::new(),
            scopes: vec![Scope {
                parent: None,
                module: "",
                location,
                parameters: None,
            }],
            current: 0,
            scope_of_node: Vec::new(),
            device,
            is_dropout_off: false,
            fault: None,
            is_finished: false,
        }
    }

    pub(super) fn enter(&mut self, module: &'static str, location: Caller) {
        self.scopes.push(Scope {
            parent: Some(self.current),
            module,
            location,
            parameters: None,
        });
        self.current = self.scopes.len() - 1;
    }

    pub(super) fn leave(&mut self) {
        self.current = self.scopes[self.current].parent.unwrap_or(0);
    }

    /// `scope`, and then those around it.
    fn outwards(&self, scope: usize) -> impl Iterator<Item = &Scope> {
        let first = Some(&self.scopes[scope]);
        std::iter::successors(first, |scope| Some(&self.scopes[scope.parent?]))
    }

    pub(super) fn fail(&mut self, cause: String, location: Caller) {
        if self.fault.is_some() {
            return;
        }
        let mut fault = format!("{cause}\n  at {location}");
        for scope in self.outwards(self.current).filter(|it| it.parent.is_some()) {
            let path = scope.module.split('<').next().unwrap_or_default();
            let name = path.rsplit("::").next().unwrap_or_default();
            let _ = write!(fault, "\n  in {name}, applied at {}", scope.location);
        }
        self.fault = Some(fault);
    }

    pub(super) fn leaf(
        &mut self,
        tensor: DispatchTensor,
        parameter: Option<ParamId>,
        location: Caller,
    ) -> Id {
        let (device, dtype) = (Device::new(tensor.device()), tensor.dtype());
        if device != self.device {
            let cause = format!("a tensor on {device:?} meets one on {:?}", self.device);
            self.fail(cause, location);
        }
        let is_integer = dtype.is_int() || dtype.is_uint();
        if !(dtype == DType::F32 || is_integer || (dtype.is_float() && is_gpu(&device))) {
            self.fail(
                format!("Flashover's layers take F32, not {dtype:?}"),
                location,
            );
        }
        let mut scope = parameter.map(|_| self.current);
        while let (Some(index), Some(id)) = (scope, parameter) {
            let Scope {
                parent, parameters, ..
            } = &mut self.scopes[index];
            parameters.get_or_insert([id; 2])[1] = id;
            scope = *parent;
        }
        let node = Node {
            op: Op::Leaf(self.leaves.len()),
            inputs: Vec::new(),
            shape: tensor.shape(),
            dtype: if is_integer { dtype } else { DType::F32 },
            needs_grad: autodiff::is_tracked(&tensor),
            module: parameter.map(|id| [id; 2]),
            location,
        };
        self.leaves.push(tensor);
        self.add(node)
    }

    pub(super) fn record(&mut self, op: Op, inputs: Vec<Option<Id>>, location: Caller) -> Id {
        let operands = inputs.iter().map(|id| Some(&self.graph[(*id)?]));
        let operands: Vec<_> = operands.collect();
        let shapes = operands.iter().map(|it| Some((*it)?.shape.as_slice()));
        let shape = check_types(&op, &operands)
            .and_then(|()| shapes::output(&op, &shapes.collect::<Vec<_>>()));
        let needs_grad = operands.iter().flatten().any(|it| it.needs_grad);
        match shape {
            Ok(shape) => self.add(Node {
                op,
                inputs,
                shape,
                dtype: DType::F32,
                needs_grad,
                module: None,
                location,
            }),
            Err(cause) => {
                self.fail(cause, location);
                inputs[INPUT].expect("every traced operation has an input")
            }
        }
    }

    fn add(&mut self, node: Node) -> Id {
        self.scope_of_node.push(self.current);
        self.graph.push(node)
    }

    /// The graph of `outputs`, and the tensors of its leaves. Only the shapes stay behind.
    pub(super) fn finish(
        &mut self,
        outputs: Vec<Id>,
        location: Caller,
    ) -> Result<(Graph, Vec<DispatchTensor>)> {
        if std::mem::replace(&mut self.is_finished, true) {
            let cause = "this value's graph has run already\n  help: evaluate all of a pass's outputs together, and keep no value for another pass";
            self.fail(cause.into(), location);
        }
        let leaves = std::mem::take(&mut self.leaves);
        if let Some(fault) = &self.fault {
            return Err(Error::bad_input(fault));
        }
        let modules = (self.scope_of_node.iter())
            .map(|&scope| self.outwards(scope).find_map(|it| it.parameters));
        let modules: Vec<_> = modules.collect();
        let nodes = self.graph.nodes.iter_mut().zip(modules);
        let nodes = nodes.map(|(node, module)| Node {
            module: match node.op {
                Op::Leaf(_) => node.module,
                _ => module,
            },
            op: std::mem::replace(&mut node.op, Op::Leaf(0)),
            inputs: std::mem::take(&mut node.inputs),
            shape: node.shape.clone(),
            ..*node
        });
        let nodes = nodes.collect();
        Ok((Graph { nodes, outputs }, leaves))
    }
}

/// Integers serve only as an embedding's input and as class numbers.
fn check_types(op: &Op, operands: &[Option<&Node>]) -> Result<(), String> {
    for (place, operand) in operands.iter().enumerate() {
        match (op, place, operand.map(|it| it.dtype.is_float())) {
            (Op::Embed, INPUT, Some(true)) => return Err("an embedding takes integers".into()),
            (Op::Embed, INPUT, _) | (Op::CrossEntropy, WEIGHT, _) => {}
            (_, _, Some(false)) => return Err("only an embedding takes integers".into()),
            _ => {}
        }
    }
    Ok(())
}
