//! An optimizer's state as a state dict.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lbfgs::History;
use super::schedule::Plateau;
use super::update::{BUFFERS, Memory};
use super::{Optimizer, check, loss_scale};
use crate::state::{StateDict, Weights, parse_counts};
use crate::{Error, Result};

const HEADER: &str = "state";
const HISTORY: &str = "history";

#[derive(Serialize, Deserialize)]
struct Header {
    rule: String,
    /// How often each parameter has been updated.
    steps: BTreeMap<String, u64>,
    plateau: Plateau,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    loss_scale: Option<loss_scale::State>,
}

impl Optimizer {
    /// What the optimizer has learnt about `module`. Settings and gradients are not part of it.
    pub fn state_dict(&self, module: &dyn Weights) -> StateDict {
        let mut dict = StateDict::default();
        for buffer in BUFFERS {
            let values = |name: &str| self.memory.get(name)?.buffers.get(buffer);
            if !self.memory.keys().any(|name| values(name).is_some()) {
                continue;
            }
            // A buffer passes through its parameter's place, to be saved in the same layout.
            let mut carrier = module.detached();
            carrier.change_values(&|name| values(name).is_some(), &mut |name, place| {
                values(name).inspect(|values| place.clone_from(values));
            });
            let mut saved = StateDict::of(&*carrier);
            for name in self.memory.keys().filter(|name| values(name).is_some()) {
                if let Some(data) = saved.remove(name) {
                    dict.insert(format!("{buffer}.{name}"), data);
                }
            }
        }
        dict.nest(HISTORY, self.history.state_dict());
        let steps = self
            .memory
            .iter()
            .map(|(name, memory)| (name.clone(), memory.steps));
        let header = Header {
            rule: self.name().into(),
            steps: steps.collect(),
            plateau: self.plateau,
            loss_scale: self.loss_scale.map(|scale| scale.state),
        };
        dict.metadata_mut()
            .insert(HEADER.into(), serde_json::json!(header).to_string());
        dict
    }

    /// Continues from what [`state_dict`](Self::state_dict) gave for the same rule and model.
    pub fn load_state_dict(&mut self, module: &dyn Weights, mut dict: StateDict) -> Result<()> {
        let text = dict.metadata().get(HEADER).map_or("", String::as_str);
        let header: Header = parse_counts(text).map_err(|cause| {
            Error::bad_input(format!("the optimizer's state is damaged: {cause}"))
        })?;
        check(header.rule == self.name(), || {
            format!(
                "the saved optimizer is {}, but this run's is {}",
                header.rule,
                self.name()
            )
        })?;
        let memory = header.steps.into_iter().map(|(name, steps)| {
            (
                name,
                Memory {
                    steps,
                    ..Memory::default()
                },
            )
        });
        self.memory = memory.collect();
        self.plateau = header.plateau;
        if let (Some(scale), Some(saved)) = (&mut self.loss_scale, header.loss_scale) {
            scale.resume(saved);
            scale.check()?;
        }
        self.history = History::from_state_dict(dict.unnest(HISTORY))?;
        for buffer in BUFFERS {
            let saved = dict.unnest(buffer);
            let is_saved = |name: &str| saved.get(name).is_some();
            let mut carrier = module.detached();
            saved.load_chosen(&mut *carrier, &is_saved)?;
            carrier.read_values(&mut |name, _, values| {
                if is_saved(name) {
                    let memory = self.memory.entry(name.into()).or_default();
                    memory.buffers.insert(buffer, values.into_owned());
                }
            });
        }
        Ok(())
    }
}
