//! Convolutions, layer norms and attention, through cuDNN's backend API.
//!
//! A node becomes a graph, heuristics rank the engines for the graph, and an engine is built into
//! a plan. Only running a plan needs a card.

mod attention;
mod conv;
mod descriptor;
mod errata;
mod graph;
mod handle;
mod norm;
mod plan;

use std::rc::Rc;

use self::descriptor::{Descriptor, Value};
use self::errata::{Platform, Traits};
use self::graph::Graph;
use self::handle::Handle;
use self::plan::GraphPlan;
use super::tuning::{Candidate, Offer};
use crate::native::api::cudnn as sys;
use crate::native::api::cudnn::cudnnBackendAttributeName_t::{self as Attribute, *};
use crate::native::api::cudnn::cudnnBackendAttributeType_t::CUDNN_TYPE_HEUR_MODE;
use crate::native::api::cudnn::cudnnBackendBehaviorNote_t::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
use crate::native::api::cudnn::cudnnBackendDescriptorType_t::*;
use crate::native::api::cudnn::cudnnBackendHeurMode_t::{self as Mode, *};
use crate::node::{Node, Work};
use crate::{Error, Result};

/// The card that plans are built for.
enum Target {
    Card(Handle),
    /// Only its properties, so that plans cannot run.
    Described(Descriptor),
}

impl Target {
    /// The attribute by which a descriptor names it, if it has one for this kind of target.
    fn attribute(
        &self,
        handle: Option<Attribute>,
        properties: Option<Attribute>,
    ) -> Option<(Attribute, Value<'_>)> {
        match self {
            Self::Card(it) => handle.map(|name| (name, Value::Handle(it))),
            Self::Described(it) => properties.map(|name| (name, Value::One(it))),
        }
    }
}

/// A node's finalized graph. Each field refers to those after it, and is dropped before them.
struct Problem {
    descriptor: Descriptor,
    graph: Graph,
    target: Rc<Target>,
}

pub(super) struct Cudnn {
    target: Rc<Target>,
    platform: Platform,
}

impl Cudnn {
    /// For the card whose context is current.
    pub fn new(capability: u32) -> Result<Self> {
        Ok(Self::with(Target::Card(Handle::new()?), capability))
    }

    /// For a card that need not be there, from cuDNN's JSON form of its properties.
    pub fn described(properties: &str, capability: u32) -> Result<Self> {
        let json = (
            CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
            Value::Text(properties),
        );
        let properties = Descriptor::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &[json])?;
        Ok(Self::with(Target::Described(properties), capability))
    }

    fn with(target: Target, capability: u32) -> Self {
        // SAFETY: it takes nothing.
        let version = unsafe { sys::cudnnGetVersion() };
        Self {
            target: Rc::new(target),
            platform: Platform {
                version,
                capability,
            },
        }
    }

    /// The engines for `node`. Shapes that do not fit each other are an error.
    pub fn offer(&self, node: &Node) -> Result<Offer> {
        let mut offer = Offer::default();
        if !self.platform.allows_node(node) {
            return Ok(offer);
        }
        let problem = match self.problem(describe(node)?) {
            Ok(problem) => Rc::new(problem),
            Err(error) => return Ok(Offer::refused(error)),
        };
        for mode in [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK] {
            match self.candidates(node, &problem, mode) {
                Ok(candidates) => offer.candidates.extend(candidates),
                Err(error) => offer.refusal = Some(error),
            }
        }
        Ok(offer)
    }

    fn problem(&self, graph: Graph) -> Result<Problem> {
        let mut attributes = vec![(
            CUDNN_ATTR_OPERATIONGRAPH_OPS,
            Value::Many(&graph.operations),
        )];
        attributes.extend((self.target).attribute(Some(CUDNN_ATTR_OPERATIONGRAPH_HANDLE), None));
        Ok(Problem {
            descriptor: Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &attributes)?,
            graph,
            target: self.target.clone(),
        })
    }

    /// What one of the heuristics proposes and the errata allow, with the likely best first.
    fn candidates(&self, node: &Node, problem: &Rc<Problem>, mode: Mode) -> Result<Vec<Candidate>> {
        let mut attributes = vec![
            (
                CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                Value::One(&problem.descriptor),
            ),
            (
                CUDNN_ATTR_ENGINEHEUR_MODE,
                Value::Enum(CUDNN_TYPE_HEUR_MODE, mode as u32),
            ),
        ];
        attributes.extend((self.target).attribute(None, Some(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)));
        let heuristics = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &attributes)?;
        let configurations = heuristics.children(
            CUDNN_ATTR_ENGINEHEUR_RESULTS,
            CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            heuristics.count(CUDNN_ATTR_ENGINEHEUR_RESULTS)?,
        )?;
        let mut candidates = Vec::new();
        for configuration in configurations {
            let traits = traits(&configuration)?;
            if self.platform.allows_engine(node, &traits) {
                let problem = problem.clone();
                candidates.push(Candidate {
                    is_fallback: mode == CUDNN_HEUR_MODE_FALLBACK,
                    is_compiled: traits.is_compiled,
                    build: Box::new(move || Ok(Box::new(GraphPlan::new(configuration, problem)?))),
                });
            }
        }
        Ok(candidates)
    }
}

fn describe(node: &Node) -> Result<Graph> {
    let mut graph = Graph::new(node);
    match &node.work {
        Work::Conv {
            conv,
            normalizes,
            epilogue,
        } => conv::forward(&mut graph, conv, *normalizes, *epilogue),
        Work::ConvInputGrad(conv) => conv::input_grad(&mut graph, conv),
        Work::ConvFilterGrad { conv, normalizes } => {
            conv::filter_grad(&mut graph, conv, *normalizes)
        }
        Work::LayerNorm(it) => norm::forward(&mut graph, it),
        Work::LayerNormGrad(it) => norm::backward(&mut graph, it),
        Work::Attention(it) => attention::forward(&mut graph, it),
        Work::AttentionGrad(it) => attention::backward(&mut graph, it),
        Work::Product(_) => Err(Error::Failed("products are for cuBLASLt".into())),
    }?;
    Ok(graph)
}

fn traits(configuration: &Descriptor) -> Result<Traits> {
    let engine = configuration
        .children(
            CUDNN_ATTR_ENGINECFG_ENGINE,
            CUDNN_BACKEND_ENGINE_DESCRIPTOR,
            1,
        )?
        .pop()
        .ok_or_else(|| Error::Failed("cuDNN proposed a configuration with no engine".into()))?;
    let [numerical_notes, behavior] = engine.notes()?;
    Ok(Traits {
        index: engine.int(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)?,
        numerical_notes,
        is_compiled: behavior.contains(&(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION as u32)),
    })
}
