//! The names that other tools give tensors, and finding a model's among them.

use std::collections::{BTreeMap, HashSet};

use flashover_nn::state::StateDict;

/// What PyTorch's wrappers call the module inside them. Any submodule may be wrapped.
const WRAPPERS: [&str; 4] = [
    "module",
    "_orig_mod",
    "_checkpoint_wrapped_module",
    "_fsdp_wrapped_module",
];

/// What torchvision once called parts of its DenseNets and ViTs, as its published files still do.
const RENAMED: [(&str, &str); 6] = [
    (".norm.1.", ".norm1."),
    (".norm.2.", ".norm2."),
    (".conv.1.", ".conv1."),
    (".conv.2.", ".conv2."),
    (".mlp.linear_1.", ".mlp.0."),
    (".mlp.linear_2.", ".mlp.3."),
];

/// No architecture's names have more parts.
const MAX_PARTS: usize = 16;

/// Renames each tensor to its current name, without wrappers. Returns the old name for each new
/// one.
pub(super) fn modernize(state: &mut StateDict) -> BTreeMap<String, String> {
    let names: Vec<String> = state.iter().map(|(name, _)| name.into()).collect();
    let mut old_names = BTreeMap::new();
    for name in names {
        let new = modern(&name);
        // Where both are there, the mismatch is for the user to see.
        if state.get(&new).is_none()
            && let Some(data) = state.remove(&name)
        {
            state.insert(&new, data);
            old_names.insert(new, name);
        }
    }
    old_names
}

pub(super) fn modern(name: &str) -> String {
    let parts = name.split('.').filter(|part| !WRAPPERS.contains(part));
    let name = parts.collect::<Vec<_>>().join(".");
    // MobileNet V2 has a `conv.1` to this day.
    match name.contains(".denselayer") || name.contains(".encoder_layer_") {
        true => (RENAMED.iter()).fold(name, |name, (old, new)| name.replace(old, new)),
        false => name,
    }
}

/// Whether `name` is `module` or lies inside it.
pub(super) fn is_within(name: &str, module: &str) -> bool {
    name.strip_prefix(module)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The outermost part of `name`.
pub(super) fn root(name: &str) -> &str {
    name.split_once('.').map_or(name, |(root, _)| root)
}

/// The name of a tensor's module, with its dot, and the tensor's name in that module.
pub(super) fn split_last(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('.').map_or(0, |dot| dot + 1))
}

/// Whether `name` has one of `words` between its dots and underscores, in any case.
pub(super) fn has_word(name: &str, words: &[&str]) -> bool {
    (name.split(['.', '_'])).any(|word| words.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

/// Whether `name` is that of an average of weights.
pub(super) fn is_average(name: &str) -> bool {
    has_word(name, &["ema", "swa", "averaged"])
}

/// Each way to cut `name` into a prefix, which is empty or ends in a dot, and a model's name.
pub(super) fn prefix_splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let starts = name.rmatch_indices('.').map(|(dot, _)| dot + 1);
    (starts.chain([0]).take(MAX_PARTS)).map(|start| name.split_at(start))
}

/// The copies of a model in a file, by their prefixes.
pub(super) struct Copies<'a> {
    pub all: Vec<&'a str>,
    /// The one to use. Several remain only if they differ, and nothing sets one above the others.
    pub best: Vec<&'a str>,
}

/// Finds the prefixes under which `state` has more than half of `wanted`. The best has the most.
pub(super) fn copies<'a>(state: &'a StateDict, wanted: &[String]) -> Copies<'a> {
    let known: HashSet<&str> = wanted.iter().map(String::as_str).collect();
    let mut counts = BTreeMap::<&str, usize>::new();
    for (prefix, rest) in state.iter().flat_map(|(name, _)| prefix_splits(name)) {
        if known.contains(rest) {
            *counts.entry(prefix).or_default() += 1;
        }
    }
    // Every block of another architecture may have a `conv1.weight`.
    counts.retain(|_, count| 2 * *count > wanted.len());
    let rank = |(prefix, count): (&&str, &usize)| (*count, priority(prefix));
    let top = counts.iter().map(rank).max();
    let best = counts.iter().filter(|&entry| Some(rank(entry)) == top);
    let mut best: Vec<_> = best.map(|(prefix, _)| *prefix).collect();
    // One module can have several names.
    best.sort_by_key(|prefix| prefix.len());
    let bytes = |prefix: &str, name| Some(state.get(&format!("{prefix}{name}"))?.as_bytes());
    best.dedup_by(|a, b| wanted.iter().all(|name| bytes(a, name) == bytes(b, name)));
    Copies {
        all: counts.into_keys().collect(),
        best,
    }
}

/// An average comes first, as in timm and in our own checkpoints. Lightning keeps its average in
/// `state_dict`, and the last weights beside it.
fn priority(prefix: &str) -> (bool, bool) {
    (
        is_average(prefix),
        prefix.is_empty() || prefix.starts_with("state_dict."),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_names_become_todays_and_todays_stay() {
        let layer = "features.denseblock1.denselayer12";
        let block = "encoder.layers.encoder_layer_3";
        for (parent, old, new) in [
            (layer, "norm.1.running_var", "norm1.running_var"),
            (layer, "norm.2.bias", "norm2.bias"),
            (layer, "conv.1.weight", "conv1.weight"),
            (layer, "conv.2.weight", "conv2.weight"),
            (layer, "conv2.weight", "conv2.weight"),
            (block, "mlp.linear_1.bias", "mlp.0.bias"),
            (block, "mlp.linear_2.weight", "mlp.3.weight"),
            ("features.1", "conv.1.weight", "conv.1.weight"),
            ("features", "module.0.weight", "0.weight"),
        ] {
            assert_eq!(
                modern(&format!("{parent}.{old}")),
                format!("{parent}.{new}")
            );
        }
    }
}
