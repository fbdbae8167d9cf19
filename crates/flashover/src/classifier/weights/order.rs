//! The order of the classes in another tool's weights, which hold no class names.

use std::collections::BTreeMap;

/// How the tool that trained a model numbered its class folders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClassOrder {
    /// By their names as text, as torchvision does: `grade10` comes before `grade2`.
    Text,
    /// By their lower-case names with digits read as numbers, as timm does: `grade2` comes first.
    Natural,
}

/// The keys that mark a checkpoint of timm's `train.py`.
const TIMM: &[&str] = &["arch", "state_dict", "version"];

/// Those of scripts that read torchvision's `ImageFolder`: PyTorch's ImageNet example, now and
/// before 2019, and torchvision's references.
const TORCHVISION: [&[&str]; 3] = [
    &["arch", "state_dict", "best_acc1"],
    &["arch", "state_dict", "best_prec1"],
    &["model", "optimizer", "lr_scheduler", "epoch", "args"],
];

/// From the outermost `entries` of a PyTorch file.
pub(super) fn of_checkpoint(entries: &BTreeMap<String, String>) -> Option<ClassOrder> {
    let has_all = |keys: &[&str]| keys.iter().all(|&key| entries.contains_key(key));
    if !has_all(TIMM) {
        return (TORCHVISION.into_iter().any(has_all)).then_some(ClassOrder::Text);
    }
    // timm's own readers of folders and tar files sort naturally, unless a file lists the classes.
    let option = |name: &str| entries.get(name).map_or("", String::as_str);
    let dataset = option("args.dataset").to_lowercase();
    match dataset.split_once('/') {
        Some(("torch", "image_folder" | "folder")) => Some(ClassOrder::Text),
        Some(("torch" | "hfds" | "hfids" | "tfds" | "wds", _)) => None,
        _ => (option("args.class_map").is_empty()).then_some(ClassOrder::Natural),
    }
}

#[cfg(test)]
mod tests {
    use super::ClassOrder::{Natural, Text};
    use super::*;

    #[test]
    fn a_checkpoints_entries_give_the_order_of_the_tool_that_wrote_it() {
        let timm = "epoch arch optimizer version args state_dict";
        for (entries, order) in [
            (timm, Some(Natural)),
            (
                &format!("{timm} args.dataset= args.class_map="),
                Some(Natural),
            ),
            (
                &format!("{timm} args.dataset=torch/image_folder"),
                Some(Text),
            ),
            (&format!("{timm} args.dataset=hfds/food101"), None),
            (&format!("{timm} args.class_map=classes.txt"), None),
            ("epoch arch state_dict best_acc1 optimizer", Some(Text)),
            ("epoch arch state_dict best_prec1", Some(Text)),
            ("model optimizer lr_scheduler epoch args", Some(Text)),
            ("epoch state_dict pytorch-lightning_version", None),
            ("model optimizer epoch", None),
        ] {
            let pairs = entries.split(' ');
            let pairs = pairs.map(|entry| entry.split_once('=').unwrap_or((entry, "")));
            let map = pairs.map(|(key, text)| (key.into(), text.into())).collect();
            assert_eq!(of_checkpoint(&map), order, "{entries}");
        }
    }
}
