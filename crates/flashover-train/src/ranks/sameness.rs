//! Keeping the ranks alike: in their settings, and in their weights.

use burn::tensor::TensorData;
use flashover_nn::parallel::fingerprint;
use flashover_nn::state::{StateDict, Weights};
use serde_json::Value;

use super::Ranks;
use crate::error::warn;
use crate::{Result, bad_input};

impl Ranks {
    /// Refuses to go on unless the object `values` is the same on all ranks.
    pub fn require_same(&self, values: Value) -> Result<()> {
        let sums = self.all_gather(crc32c::crc32c(values.to_string().as_bytes()))?;
        let Some(other) = sums.iter().position(|&sum| sum != sums[0]) else {
            return Ok(());
        };
        let all = self.all_gather([0, other].contains(&self.rank()).then_some(values))?;
        // No rank may hang up before all know what to say.
        let _ = self.barrier();
        let [first, second] = [0, other].map(|rank| all[rank].clone().unwrap_or_default());
        let keys = [&first, &second].map(|it| it.as_object().into_iter().flatten());
        let mut keys: Vec<_> = keys.into_iter().flatten().map(|(key, _)| key).collect();
        keys.retain(|&key| first[key] != second[key]);
        keys.sort();
        keys.dedup();
        let line = |&key: &&String| {
            let (first, second) = (&first[key], &second[key]);
            format!("\n  {key} is {first} on rank 0, and {second} on rank {other}")
        };
        let lines: String = keys.iter().take(8).map(line).collect();
        Err(bad_input(format_args!(
            "the ranks differ{lines}\n  help: give every rank the same options, data and checkpoint"
        )))
    }

    /// Brings `module` back to what rank 0 has, with a warning, if any rank's parameters differ.
    pub fn mend_drift(&self, module: &mut dyn Weights) -> Result<()> {
        if self.0.is_none() {
            return Ok(());
        }
        let hashes = self.all_gather(fingerprint(module))?;
        let Some(other) = hashes.iter().position(|&hash| hash != hashes[0]) else {
            return Ok(());
        };
        if self.rank() == 0 {
            warn(format_args!(
                "the weights of rank {other} have drifted, and are replaced with those of rank 0"
            ));
        }
        self.share_weights(module)
    }

    /// Gives `module` the parameters and buffers that it has on rank 0.
    pub fn share_weights(&self, module: &mut dyn Weights) -> Result<()> {
        let Some(team) = &self.0 else { return Ok(()) };
        let own = StateDict::of(module);
        let shape = |(name, data): (&str, &TensorData)| {
            (format!("the shape of {name}"), data.shape().to_vec())
        };
        self.require_same(own.iter().map(shape).collect())?;
        let mut first = StateDict::default();
        for (name, data) in own.iter() {
            let mut bytes = data.as_bytes().to_vec();
            team.call(|all| Ok(all.broadcast(&mut bytes, 0)?))?;
            if bytes != data.as_bytes() {
                let data =
                    TensorData::try_from_bytes_vec(bytes, data.shape().clone(), data.dtype());
                first.insert(name, data?);
            }
        }
        Ok(first.load_part(module)?)
    }
}
