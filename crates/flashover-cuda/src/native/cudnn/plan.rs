//! One of cuDNN's engines, built for a graph and ready to launch.

use std::rc::Rc;

use super::descriptor::{Descriptor, Value};
use super::graph::Place;
use super::handle::check;
use super::{Problem, Target};
use crate::backend::Address;
use crate::native::api::cudnn as sys;
use crate::native::api::cudnn::cudnnBackendAttributeName_t::*;
use crate::native::api::cudnn::cudnnBackendDescriptorType_t::*;
use crate::native::api::driver::CUstream;
use crate::native::driver::call;
use crate::native::tuning::Plan;
use crate::{Error, Result};

/// Each field refers to those after it, and is dropped before them.
pub(super) struct GraphPlan {
    /// It is missing if the kernel has compiled, but there is no card to load it on.
    descriptor: Option<Descriptor>,
    _configuration: Descriptor,
    problem: Rc<Problem>,
    workspace: usize,
}

impl GraphPlan {
    /// This is where an engine checks that it supports the graph, and may compile a kernel.
    pub fn new(configuration: Descriptor, problem: Rc<Problem>) -> Result<Self> {
        let mut attributes = vec![(
            CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
            Value::One(&configuration),
        )];
        attributes.extend(problem.target.attribute(
            Some(CUDNN_ATTR_EXECUTION_PLAN_HANDLE),
            Some(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP),
        ));
        let (descriptor, own) =
            match Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &attributes) {
                Ok(it) => {
                    let own = it.int(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)?;
                    (Some(it), own)
                }
                Err(error)
                    if matches!(*problem.target, Target::Described(_)) && is_unloaded(&error) =>
                {
                    (
                        None,
                        configuration.int(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE)?,
                    )
                }
                Err(error) => return Err(error),
            };
        Ok(Self {
            descriptor,
            _configuration: configuration,
            workspace: problem.graph.reserved.saturating_add(own as usize),
            problem,
        })
    }

    /// The address of each tensor, for one launch.
    fn bind(&self, operands: &[Address], workspace: Address) -> Result<Descriptor> {
        let graph = &self.problem.graph;
        let (ids, addresses): (Vec<_>, Vec<_>) = (graph.places.iter())
            .map(|(id, place)| match place {
                Place::Operand { index, offset } => (*id, operands[*index] + *offset as u64),
                Place::Workspace { offset } => (*id, workspace + *offset as u64),
                Place::Host(value) => (*id, std::ptr::from_ref(value).expose_provenance() as u64),
            })
            .unzip();
        let own = workspace + graph.reserved as u64;
        Descriptor::new(
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            &[
                (CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Value::Ints(&ids)),
                (
                    CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                    Value::Pointers(&addresses),
                ),
                (CUDNN_ATTR_VARIANT_PACK_WORKSPACE, Value::Pointers(&[own])),
            ],
        )
    }
}

/// Whether a plan has failed only at its last step, where the driver loads the compiled kernel.
fn is_unloaded(error: &Error) -> bool {
    let text = error.to_string();
    text.contains("CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER")
        && ["cuLibraryLoad", "cuModuleLoad"]
            .iter()
            .any(|call| text.contains(call))
}

impl Plan for GraphPlan {
    fn workspace(&self) -> usize {
        self.workspace
    }

    unsafe fn run(&self, operands: &[Address], workspace: Address, stream: CUstream) -> Result<()> {
        let addresses = self.bind(operands, workspace)?;
        let (Target::Card(handle), Some(plan)) = (&*self.problem.target, &self.descriptor) else {
            return Err(Error::Failed("the plan was built with no card".into()));
        };
        // SAFETY: the caller vouches for the memory and the stream, and `self` keeps the rest.
        unsafe {
            for &(index, len) in &self.problem.graph.zeroed {
                call!(cuMemsetD32Async(operands[index], 0, len, stream))?;
            }
            check(
                sys::cudnnSetStream(handle.raw(), stream.cast()),
                "cudnnSetStream",
            )?;
            let status = sys::cudnnBackendExecute(handle.raw(), plan.raw(), addresses.raw());
            check(status, "cudnnBackendExecute")
        }
    }
}
