//! Sorting a file's tensors into a model's backbone, and the layers on top of it.
//!
//! A state dict does not say how its layers are wired, or which activations lie between them. So a
//! head is usable only if it is the one layer that could take the backbone's output.

use std::collections::{BTreeMap, HashSet};

use burn::tensor::TensorData;
use flashover_nn::state::StateDict;

use super::beside::{self, Beside};
use super::layout::Layout;
use crate::classifier::names::{has_word, is_within, root, split_last};

/// Tensors go by their whole names, with the prefix.
pub(super) struct Parts {
    pub prefix: String,
    /// What must fit the model exactly.
    pub backbone: Vec<String>,
    /// The head, and all layers that are left over.
    pub top: Vec<String>,
    /// The auxiliary heads' last layers.
    pub auxiliary: Vec<String>,
    /// The model's modules, other than its heads, for which the file has nothing that fits.
    pub fresh: Vec<String>,
    pub head: Head,
}

pub(super) enum Head {
    /// The name of the module has its dot.
    Usable {
        module: String,
        classes: usize,
    },
    None,
    Unusable,
}

/// The tensors of one module that is no part of the backbone, by their names in it.
type Layer<'a> = BTreeMap<&'a str, &'a TensorData>;
/// By the module's name, with its dot.
type Layers<'a> = BTreeMap<&'a str, Layer<'a>>;

impl Parts {
    /// For the model under `prefix`, one of the `copies` of its architecture in `state`. The file
    /// also has the tensors called `unread`.
    pub fn sort(
        state: &StateDict,
        unread: &[String],
        layout: &Layout,
        prefix: &str,
        copies: &[&str],
    ) -> Self {
        let beside = Beside::new(state, prefix, copies);
        let head_root = root(layout.head());
        let roots: HashSet<_> = layout.parameters().iter().map(|name| root(name)).collect();
        let hidden = layout.hidden_layers();
        let fitting = (hidden.iter()).take_while(|layer| layout.fits(layer, state, prefix));
        let (kept, replaced) = hidden.split_at(fitting.count());

        let (mut backbone, mut auxiliary, mut layers) = (Vec::new(), Vec::new(), Layers::new());
        for (name, data) in state.iter() {
            let own = name.strip_prefix(prefix);
            let own = own.filter(|own| roots.contains(root(own)));
            let is_in = |modules: &[&str]| {
                own.is_some_and(|own| modules.iter().any(|module| is_within(own, module)))
            };
            if is_in(layout.auxiliary_heads()) {
                auxiliary.push(name.to_owned());
            } else if is_in(kept) || (own.is_some() && !is_in(&[head_root])) {
                backbone.push(name.to_owned());
            } else if own.is_some() || !beside.contains(name) {
                let (module, last) = split_last(name);
                layers.entry(module).or_default().insert(last, data);
            }
        }

        // torchvision drops auxiliary heads on request, and from a pretrained GoogLeNet unasked.
        let has = |module| (backbone.iter()).any(|name| is_within(&name[prefix.len()..], module));
        let absent = layout.auxiliary_heads().iter().map(|head| root(head));
        let absent = absent.filter(|&module| !has(module));
        let fresh: Vec<_> = absent.chain(replaced.iter().copied()).collect();

        let mut layers = on_top(layers, layout, prefix);
        let is_missing = |name: &String| {
            let mut optional = (fresh.iter().chain(layout.auxiliary_heads())).chain([&head_root]);
            !optional.any(|module| is_within(name, module))
                && state.get(&format!("{prefix}{name}")).is_none()
        };
        if layout.parameters().iter().any(is_missing) {
            // The unknown tensors may be the missing ones, so the mismatch is to list both.
            let is_unknown = |module: &&str, _: &mut Layer| {
                (module.strip_prefix(prefix)).is_some_and(|own| root(own) != head_root)
            };
            backbone.extend(tensor_names(&layers.extract_if(.., is_unknown).collect()));
        }

        let unread = (unread.iter().filter(|name| !beside.contains(name)))
            .filter(|name| name.ends_with("weight") || name.contains("_packed_params"));
        let unread: Vec<_> = unread.cloned().collect();
        let is_whole = replaced.is_empty() && unread.is_empty();
        let top = [tensor_names(&layers), unread].concat();
        let head = match only_head(&layers, layout, prefix).filter(|_| is_whole) {
            Some(head) => head,
            None if top.is_empty() => Head::None,
            None => Head::Unusable,
        };
        Self {
            prefix: prefix.into(),
            fresh: fresh.into_iter().map(String::from).collect(),
            backbone,
            top,
            auxiliary,
            head,
        }
    }
}

fn tensor_names(layers: &Layers) -> Vec<String> {
    let names = (layers.iter())
        .flat_map(|(module, layer)| layer.keys().map(move |name| format!("{module}{name}")));
    names.collect()
}

/// A layer's matrix or kernel. Weight norm, pruning and attention add to its name.
fn matrix<'a>(layer: &Layer<'a>) -> Option<&'a TensorData> {
    let weights = layer.iter().filter(|(name, data)| {
        let is_weight = name.contains("weight") || name.starts_with("original");
        is_weight && data.rank() >= 2 && data.dtype().is_float()
    });
    (weights.map(|(_, &data)| data)).max_by_key(|data| data.num_elements())
}

/// The widths of the input and the output of a linear layer, a convolution or a norm.
fn widths(layer: &Layer) -> Option<[usize; 2]> {
    if let Some(matrix) = matrix(layer) {
        return Some([matrix.shape()[1], matrix.shape()[0]]);
    }
    let shift = layer.get("running_mean").or(layer.get("bias"))?;
    Some([shift.num_elements(); 2])
}

/// Those of `layers` that are inside the model, or could take its output or that of one another.
fn on_top<'a>(mut layers: Layers<'a>, layout: &Layout, prefix: &str) -> Layers<'a> {
    let head_root = format!("{prefix}{}", root(layout.head()));
    let outputs: HashSet<_> = layers
        .values()
        .filter_map(|l| Some(widths(l)?[1]))
        .collect();
    layers.retain(|module, layer| {
        // Counters, and a loss or a metric of any name: its weights are one for each class, or one.
        let is_state = |(&name, data): (&&str, &&TensorData)| match *data.shape().as_slice() {
            _ if !data.dtype().is_float() => true,
            [] => name == "weight",
            [len] => name == "weight" && outputs.contains(&len),
            _ => false,
        };
        is_within(module, &head_root) || !layer.iter().all(is_state)
    });
    let is_inside = |module: &&str, _: &mut Layer| module.starts_with(prefix);
    let mut top: Layers = layers.extract_if(.., is_inside).collect();

    let mut by_input = BTreeMap::<usize, Vec<&str>>::new();
    for (&module, layer) in &layers {
        if let Some([input, _]) = widths(layer) {
            by_input.entry(input).or_default().push(module);
        }
    }
    let hidden = layout.hidden_layers().into_iter();
    let hidden = hidden.filter_map(|layer| layout.shape(&format!("{layer}.weight"))?.get(1));
    let mut open: Vec<_> = hidden.chain(layout.head_input().first()).copied().collect();
    open.extend(top.values().filter_map(|layer| Some(widths(layer)?[1])));
    // The output may first be joined to that of another branch, such as one for a table's columns.
    let own = top.values().filter_map(|layer| Some(widths(layer)?[1]));
    let own: Vec<_> = (own.take(1).chain(layout.head_input().first().copied())).collect();
    let branches = layers.values().filter_map(widths);
    for [input, output] in branches {
        let joined = own.iter().map(|own| own.saturating_add(output));
        open.extend(joined.filter(|&width| width != input));
    }
    while let Some(width) = open.pop() {
        let modules = by_input.remove(&width).unwrap_or_default();
        for (module, layer) in (modules.into_iter()).filter_map(|name| layers.remove_entry(name)) {
            open.extend(widths(&layer).map(|[_, output]| output));
            top.insert(module, layer);
        }
    }
    // A head on features of another width, as after two pools, is still a head to name.
    if top.values().all(|layer| matrix(layer).is_none()) {
        top.extend(layers.extract_if(.., |_, layer| widths(layer).is_some()));
    }
    top
}

/// The head, if `layers` are one layer that the architecture's head can stand for.
fn only_head(layers: &Layers, layout: &Layout, prefix: &str) -> Option<Head> {
    let own = format!("{prefix}{}", layout.head());
    let is_own = |module: &str| is_within(module, &own);
    let (&module, layer) = layers.iter().max_by_key(|(module, _)| is_own(module))?;
    // One layer can have several names.
    let is_same = |other: &Layer| {
        let mut pairs = other.values().zip(layer.values());
        other.keys().eq(layer.keys()) && pairs.all(|(a, b)| a.as_bytes() == b.as_bytes())
    };
    let weight = layer.get("weight")?;
    let (&classes, input) = weight.shape().as_slice().split_first()?;
    let has_bias = layer.contains_key("bias");
    let is_in_root = is_within(module, &format!("{prefix}{}", root(layout.head())));
    let checks = [
        layers
            .iter()
            .all(|(&name, other)| name == module || is_same(other)),
        classes > 0 && input == layout.head_input() && weight.dtype().is_float(),
        layer.len() == 1 + usize::from(has_bias),
        !has_bias || layout.shape(&format!("{}.bias", layout.head())).is_some(),
        // A bare matrix elsewhere may as well be an embedding, or be compared by angle.
        has_bias || is_in_root || has_word(module, beside::HEAD),
        // In a module that was built anew, the activations after the hidden layers are unknown.
        is_own(module) || !is_in_root || layout.hidden_layers().is_empty(),
    ];
    let module = module.to_owned();
    (!checks.contains(&false)).then_some(Head::Usable { module, classes })
}
