//! A running average of a module's weights.

use std::collections::HashMap;

use crate::Result;
use crate::state::{Floats, StateDict, Weights};

/// An average of each float parameter and buffer of a module.
#[derive(Clone, Debug, Default)]
pub struct Average(HashMap<String, Floats>);

impl Average {
    /// Moves the average the `share` of the way to `module`. The first call copies `module`.
    pub fn update(&mut self, module: &dyn Weights, share: f64) {
        module.read_values(&mut |name, _, values| match self.0.get_mut(name) {
            Some(average) => average.move_towards(values, share as f32),
            None => drop(self.0.insert(name.into(), values.into_owned())),
        });
    }

    /// The state dict of `module`, with the averages in place of its floats.
    pub fn state_dict(&self, module: &dyn Weights) -> StateDict {
        let mut averaged = module.detached();
        self.copy_into(&mut *averaged);
        StateDict::of(&*averaged)
    }

    /// Puts the averages in place of the floats of `module`, which is a copy for evaluation.
    pub fn copy_into(&self, module: &mut dyn Weights) {
        module.change_values(&|name| self.0.contains_key(name), &mut |name, values| {
            values.clone_from(&self.0[name]);
        });
    }

    /// Continues from what [`state_dict`](Self::state_dict) gave for the same model.
    pub fn from_state_dict(module: &dyn Weights, dict: &StateDict) -> Result<Self> {
        let mut averaged = module.detached();
        dict.load(&mut *averaged)?;
        let mut average = Self::default();
        average.update(&*averaged, 1.0);
        Ok(average)
    }
}
