//! The architecture that a file's keys and shapes suggest.

use std::collections::{BTreeMap, HashSet};

use flashover_nn::state::StateDict;

use crate::classifier::names::{prefix_splits, split_last};

/// From `scripts/make_fingerprints.py`, since building every model to compare takes minutes.
const FINGERPRINTS: &str = include_str!("fingerprints.txt");

/// How deep in a file a model is looked for.
const DEEPEST: usize = 6;
/// How many norms a new head may add or drop.
const HEAD_NORMS: usize = 3;

/// What renaming a model's tensors or replacing its head hardly changes.
#[derive(Clone, Copy, Default)]
struct Fingerprint {
    /// The values in its convolutions that are larger than 1×1.
    kernels: usize,
    /// Its weights that are vectors.
    norms: usize,
}

/// Each architecture's name, its fingerprint, and the last key of its backbone.
fn known() -> impl Iterator<Item = (&'static str, Fingerprint, &'static str)> {
    FINGERPRINTS.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        let name = fields.next()?;
        let (kernels, norms) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some((name, Fingerprint { kernels, norms }, fields.next()?))
    })
}

/// The fingerprint of the whole of `state`, and of each outer module in it, by prefix.
fn fingerprints(state: &StateDict) -> BTreeMap<&str, Fingerprint> {
    let mut found = BTreeMap::<_, Fingerprint>::new();
    for (name, data) in (state.iter()).filter(|(name, _)| split_last(name).1 == "weight") {
        let ends = name.match_indices('.').map(|(dot, _)| dot + 1);
        for end in [0].into_iter().chain(ends).take(DEEPEST) {
            let sum = found.entry(&name[..end]).or_default();
            match *data.shape().as_slice() {
                [_] => sum.norms += 1,
                [_, _, height, width] if height.max(width) > 1 => {
                    sum.kernels += data.num_elements()
                }
                _ => {}
            }
        }
    }
    found
}

/// The nearest architecture, and whether `state` has its names too. `given` wins a tie.
fn nearest(state: &StateDict, given: &str) -> Option<(&'static str, bool)> {
    let known: Vec<_> = known().collect();
    let last_keys: HashSet<_> = known.iter().map(|&(_, _, key)| key).collect();
    let prefix_splits = state.iter().flat_map(|(name, _)| prefix_splits(name));
    let named: HashSet<_> = prefix_splits
        .filter(|(_, key)| last_keys.contains(key))
        .collect();
    let mut matches = Vec::new();
    for (prefix, found) in fingerprints(state) {
        for &(name, wanted, key) in &known {
            let gap = found.kernels.abs_diff(wanted.kernels);
            // Another first convolution, as for small images, changes little.
            let is_near = gap <= wanted.kernels / 10;
            let has_names = is_near && named.contains(&(prefix, key));
            let norms = found.norms.abs_diff(wanted.norms);
            if has_names || (gap == 0 && norms <= HEAD_NORMS) {
                matches.push((gap, !has_names, norms, name != given, name));
            }
        }
    }
    let (_, is_renamed, .., name) = matches.into_iter().min()?;
    Some((name, !is_renamed))
}

/// What to do about `state`, if it seems to be another architecture than `given`, or renamed.
pub(super) fn advice(state: &StateDict, given: &str) -> Option<String> {
    match nearest(state, given)? {
        (name, true) if name == given => None,
        (name, true) => Some(format!("their keys are those of {name}: try --arch {name}")),
        (name, false) => Some(format!(
            "their shapes suggest {name} under other names than torchvision's: rename the keys, or save them from torchvision's {name}"
        )),
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;
    use flashover_models::Architecture;

    use super::*;

    #[test]
    fn every_architecture_has_a_fingerprint() {
        let known: HashSet<_> = known().map(|(name, ..)| name).collect();
        let all = Architecture::all().iter().map(Architecture::name);
        assert_eq!(known, all.collect());
    }

    #[test]
    fn a_model_is_recognised_under_its_own_names_and_under_others() {
        let names = "smallnet resnet18 resnet34 densenet121 efficientnet_b0 mobilenet_v2 \
            mobilenet_v3_small squeezenet1_1 googlenet shufflenet_v2_x0_5 regnet_y_400mf swin_t";
        for name in names.split(' ') {
            let model = Architecture::find(name).unwrap().build(7, &Device::flex());
            let (mut nested, mut renamed) = (StateDict::default(), StateDict::default());
            for (index, (key, data)) in StateDict::of(&model).iter().enumerate() {
                nested.insert(format!("state_dict.net.{key}"), data.clone());
                renamed.insert(format!("{index}.{}", split_last(key).1), data.clone());
            }
            assert_eq!(nearest(&nested, ""), Some((name, true)));
            assert_eq!(nearest(&renamed, ""), Some((name, false)));
        }
    }
}
