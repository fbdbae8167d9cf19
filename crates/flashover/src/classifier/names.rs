//! Finding a model's tensors among those of another tool's file.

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

/// Gives each tensor today's name, without wrappers.
pub(super) fn modernize(mut state: StateDict) -> StateDict {
    let names: Vec<String> = state.iter().map(|(name, _)| name.into()).collect();
    for name in names {
        let new = modern(&name);
        // Where both are there, the mismatch is for the user to see.
        if state.get(&new).is_none()
            && let Some(data) = state.remove(&name)
        {
            state.insert(new, data);
        }
    }
    state
}

fn modern(name: &str) -> String {
    let parts = name.split('.').filter(|part| !WRAPPERS.contains(part));
    let name = parts.collect::<Vec<_>>().join(".");
    // MobileNet V2 has a `conv.1` to this day.
    match name.contains(".denselayer") || name.contains(".encoder_layer_") {
        true => (RENAMED.iter()).fold(name, |name, (old, new)| name.replace(old, new)),
        false => name,
    }
}

/// The prefixes, each empty or with its dot, under which `state` has the most of `wanted`, and
/// more than half.
///
/// Several remain only if nothing sets one above the others.
pub(super) fn prefixes<'a>(state: &'a StateDict, wanted: &[String]) -> Vec<&'a str> {
    let wanted: HashSet<&str> = wanted.iter().map(String::as_str).collect();
    let mut counts = BTreeMap::<&str, usize>::new();
    for (name, _) in state.iter() {
        let starts = name.match_indices('.').map(|(dot, _)| dot + 1);
        for (prefix, rest) in [0].into_iter().chain(starts).map(|at| name.split_at(at)) {
            if wanted.contains(rest) {
                *counts.entry(prefix).or_default() += 1;
            }
        }
    }
    // Every block of another architecture may have a `conv1.weight`.
    counts.retain(|_, count| 2 * *count > wanted.len());
    let rank = |(prefix, count): (&&str, &usize)| (*count, standing(prefix));
    let best = counts.iter().map(rank).max();
    let chosen = counts.iter().filter(|&entry| Some(rank(entry)) == best);
    chosen.map(|(prefix, _)| *prefix).collect()
}

/// An average comes first, as in timm and in our own checkpoints. Lightning keeps its average in
/// `state_dict`, and the last weights beside it.
fn standing(prefix: &str) -> (bool, bool) {
    let is_average = |word: &str| ["ema", "swa", "averaged"].contains(&word);
    (
        prefix.split(['.', '_']).any(is_average),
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
