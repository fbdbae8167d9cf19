//! Tensors by name.

use std::collections::{BTreeMap, HashSet};

use burn::tensor::TensorData;

use super::convert::is_batch_counter;
use super::{Weights, is_within};
use crate::{Error, Result};

/// A module's parameters and buffers under their dotted names, with text metadata.
///
/// Flashover's layers appear with PyTorch's names and shapes, whatever their layout in memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateDict {
    pub(super) tensors: BTreeMap<String, TensorData>,
    pub(super) metadata: BTreeMap<String, String>,
}

impl StateDict {
    /// A copy of every tensor of `module`.
    pub fn of(module: &dyn Weights) -> Self {
        module.to_state_dict()
    }

    /// Replaces every tensor of `module`. Names and shapes must match exactly, and integers must
    /// fit their type. Otherwise the error lists the faults, and `module` stays as it was.
    pub fn load(&self, module: &mut dyn Weights) -> Result<()> {
        self.load_chosen(module, &|_| true)
    }

    /// Like [`load`](Self::load), taking and returning the module.
    pub fn load_into<M: Weights>(&self, mut module: M) -> Result<M> {
        self.load(&mut module)?;
        Ok(module)
    }

    /// Like [`load_into`](Self::load_into), leaving the submodules called `prefixes` as they are.
    pub fn load_except<M: Weights>(&self, mut module: M, prefixes: &[&str]) -> Result<M> {
        self.load_chosen(&mut module, &|name| {
            !prefixes.iter().any(|prefix| is_within(name, prefix))
        })?;
        Ok(module)
    }

    /// Like [`load`](Self::load), for a dict that has only some of the module's tensors.
    #[doc(hidden)]
    pub fn load_part(&self, module: &mut dyn Weights) -> Result<()> {
        self.load_chosen(module, &|name| self.tensors.contains_key(name))
    }

    pub(crate) fn load_chosen(
        &self,
        module: &mut dyn Weights,
        chosen: &dyn Fn(&str) -> bool,
    ) -> Result<()> {
        self.check_fit(module, chosen)?;
        module.load_unchecked(self, chosen);
        Ok(())
    }

    fn check_fit(&self, module: &dyn Weights, chosen: &dyn Fn(&str) -> bool) -> Result<()> {
        let mut wanted = module.saved_shapes();
        wanted.retain(|(name, _)| chosen(name));
        let (mut missing, mut misshapen) = (Vec::new(), Vec::new());
        for (name, shape) in &wanted {
            match self.get(name).map(|data| data.shape().as_slice()) {
                // Files from before PyTorch 0.4.1 lack the counter, and PyTorch accepts them.
                None if is_batch_counter(name) => {}
                None => missing.push(name.clone()),
                Some(found) if found == shape || (found.is_empty() && shape == &[1]) => {}
                Some(found) => {
                    misshapen.push(format!("{name} is {found:?}, but the model's is {shape:?}"))
                }
            }
        }
        let known: HashSet<_> = wanted.iter().map(|(name, _)| name).collect();
        let unexpected = self
            .tensors
            .keys()
            .filter(|name| chosen(name) && !known.contains(name));
        let faults = [
            list("missing", &missing),
            list("not in the model", &unexpected.cloned().collect::<Vec<_>>()),
            list("wrong shape", &misshapen),
            list("out of range", &module.out_of_range(self, chosen)),
        ];
        match faults.concat() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(Error::bad_input(format!(
                "the weights do not fit the model{faults}"
            ))),
        }
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&TensorData> {
        self.tensors.get(name)
    }

    /// Adds or replaces the tensor called `name`.
    pub fn insert(&mut self, name: impl Into<String>, data: TensorData) {
        self.tensors.insert(name.into(), data);
    }

    /// Takes out the tensor called `name`.
    pub fn remove(&mut self, name: &str) -> Option<TensorData> {
        self.tensors.remove(name)
    }

    /// The tensors, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &TensorData)> {
        self.tensors
            .iter()
            .map(|(name, data)| (name.as_str(), data))
    }

    /// Whether there are neither tensors nor metadata.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty() && self.metadata.is_empty()
    }

    /// The text that is stored with the tensors.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The text that is stored with the tensors, to change.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// Adds the tensors and metadata of `other`, with `prefix` and a dot before each name.
    pub fn nest(&mut self, prefix: &str, other: StateDict) {
        fn nest<V>(map: &mut BTreeMap<String, V>, prefix: &str, other: BTreeMap<String, V>) {
            map.extend(
                other
                    .into_iter()
                    .map(|(name, value)| (format!("{prefix}.{name}"), value)),
            );
        }
        nest(&mut self.tensors, prefix, other.tensors);
        nest(&mut self.metadata, prefix, other.metadata);
    }

    /// Takes out what lies under `prefix`, undoing [`nest`](Self::nest).
    pub fn unnest(&mut self, prefix: &str) -> StateDict {
        fn unnest<V>(map: &mut BTreeMap<String, V>, prefix: &str) -> BTreeMap<String, V> {
            let inside = map.extract_if(.., |name, _| name.starts_with(prefix));
            inside
                .map(|(name, value)| (name[prefix.len()..].to_owned(), value))
                .collect()
        }
        let prefix = format!("{prefix}.");
        Self {
            tensors: unnest(&mut self.tensors, &prefix),
            metadata: unnest(&mut self.metadata, &prefix),
        }
    }
}

/// A line that shows the first few `items`, or nothing if there are none.
fn list(label: &str, items: &[String]) -> String {
    const SHOWN: usize = 4;
    match items.len() {
        0 => String::new(),
        1..=SHOWN => format!("\n  {label}: {}", items.join("; ")),
        all => format!(
            "\n  {label}: {}; and {} more",
            items[..SHOWN].join("; "),
            all - SHOWN
        ),
    }
}
