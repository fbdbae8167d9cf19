//! Chooses among the engines that a library offers for a node, by timing the first few.

mod cache;
mod stopwatch;
#[cfg(test)]
mod tests;

pub use cache::Cache;
use cache::Choice;
pub use stopwatch::Stopwatch;

use super::api::driver::CUstream;
use crate::backend::{Address, Engine};
use crate::node::Node;
use crate::{Error, Result};

/// How many candidates are timed. The heuristics rarely rank the best one lower.
pub const CANDIDATES: usize = 8;
/// How many of them may need compiling, which takes a second or two each.
const COMPILED: usize = 3;
const MOST_WORKSPACE: usize = 1 << 30;

/// An engine that is ready to launch.
pub trait Plan {
    /// The bytes of scratch memory that it needs.
    fn workspace(&self) -> usize;

    /// Queues it, with no allocation and no wait.
    ///
    /// # Safety
    /// The card's context is current, and the stream and the memory are its own. The operands are
    /// as [`Node::operands`] lists them, and `workspace` is large enough.
    unsafe fn run(&self, operands: &[Address], workspace: Address, stream: CUstream) -> Result<()>;
}

/// An engine that may turn out not to support its node.
pub struct Candidate {
    /// Whether it is only for when no other works.
    pub is_fallback: bool,
    /// Whether building it compiles a kernel.
    pub is_compiled: bool,
    pub build: Box<dyn FnOnce() -> Result<Box<dyn Plan>>>,
}

impl Candidate {
    fn plan(self) -> Result<Box<dyn Plan>> {
        let plan = (self.build)()?;
        match plan.workspace() {
            ..=MOST_WORKSPACE => Ok(plan),
            bytes => Err(Error::Failed(format!(
                "an engine needs {bytes} bytes of workspace"
            ))),
        }
    }
}

/// A library's answer for a node. The same library on the same card always gives the same.
#[derive(Default)]
pub struct Offer {
    /// The likely best is first, and the fallbacks are last.
    pub candidates: Vec<Candidate>,
    /// Why there are not more.
    pub refusal: Option<Error>,
}

impl Offer {
    pub fn refused(error: Error) -> Self {
        Self {
            candidates: Vec::new(),
            refusal: Some(error),
        }
    }
}

/// A plan's time in seconds, or why it has none. Another plan may still run.
pub type Trial = Result<f64>;

type Chosen = (Box<dyn Plan>, Engine);

/// The plan that `cache` names, or else the fastest. An error from `time` itself ends the search.
pub fn choose(
    node: &Node,
    cache: Option<&Cache>,
    offer: impl Fn() -> Result<Offer>,
    mut time: impl FnMut(&dyn Plan) -> Result<Trial>,
) -> Result<Option<Chosen>> {
    if let Some(choice) = cache.and_then(|it| it.load(node))
        && let Some(candidate) = offer()?.candidates.into_iter().nth(choice.rank)
        && let Ok(plan) = candidate.plan()
        && plan.workspace() == choice.workspace
    {
        return Ok(Some((plan, choice.engine())));
    }

    let Offer {
        candidates,
        mut refusal,
    } = offer()?;
    let mut lacked_memory = refusal == Some(Error::OutOfMemory);
    let mut best: Option<(Box<dyn Plan>, Choice)> = None;
    let (mut timed, mut compiled, mut has_regular) = (0, 0, false);
    for (rank, candidate) in candidates.into_iter().enumerate() {
        let Candidate {
            is_fallback,
            is_compiled,
            ..
        } = candidate;
        if timed == CANDIDATES || (is_fallback && has_regular) {
            break;
        }
        if is_compiled && compiled == COMPILED {
            continue;
        }
        let trial = match candidate.plan() {
            Ok(plan) => time(&*plan)?.map(|seconds| (plan, seconds)),
            Err(error) => Err(error),
        };
        match trial {
            Ok((plan, seconds)) => {
                timed += 1;
                has_regular |= !is_fallback;
                compiled += usize::from(is_compiled);
                if best.as_ref().is_none_or(|(_, it)| seconds < it.seconds) {
                    let workspace = plan.workspace();
                    best = Some((
                        plan,
                        Choice {
                            rank,
                            workspace,
                            seconds,
                        },
                    ));
                }
            }
            Err(Error::OutOfMemory) => lacked_memory = true,
            Err(error) => refusal = Some(error),
        }
    }
    let Some((plan, choice)) = best else {
        return if lacked_memory {
            Err(Error::OutOfMemory)
        } else {
            none(node, refusal)
        };
    };
    // With more memory free, a later process may find a faster one.
    if let (Some(cache), false) = (cache, lacked_memory) {
        cache.store(node, choice);
    }
    Ok(Some((plan, choice.engine())))
}

/// The first plan that builds. Nothing runs.
pub fn first(node: &Node, offer: Offer) -> Result<Option<Box<dyn Plan>>> {
    let mut refusal = offer.refusal;
    for candidate in offer.candidates {
        match candidate.plan() {
            Ok(plan) => return Ok(Some(plan)),
            Err(error) => refusal = Some(error),
        }
    }
    none(node, refusal)
}

/// The answer for a node with no engine: an error, unless the executor has a second way.
fn none<T>(node: &Node, refusal: Option<Error>) -> Result<Option<T>> {
    if !node.is_required() {
        return Ok(None);
    }
    let reason = refusal
        .map(|it| format!("\n  note: {it}"))
        .unwrap_or_default();
    Err(Error::Failed(format!(
        "NVIDIA's libraries have no engine for {node:?}{reason}"
    )))
}

/// Names `node` in a library's error.
pub fn about(node: &Node, error: Error) -> Error {
    match error {
        Error::Failed(text) => Error::Failed(format!("{text}\n  note: in {node:?}")),
        other => other,
    }
}
