//! The path of each layer, for a profiler.

use std::collections::HashMap;
use std::sync::Arc;

use flashover_nn::profile::path_in_task;
use flashover_profile::{Module, is_recording, module_at};

use super::Layer;

/// By address, since a pass flattens the groups that give layers their names.
#[derive(Default)]
pub(super) struct Paths(Option<HashMap<*const Layer, Arc<str>>>);

impl Paths {
    /// It knows nothing, and costs nothing, unless ops are being recorded.
    pub(super) fn within(root: &Layer) -> Self {
        Self(is_recording().then(|| {
            let mut paths = HashMap::new();
            add(&mut paths, root, path_in_task(root).unwrap_or_default());
            paths
        }))
    }

    pub(super) fn enter(&self, layer: &Layer) -> Module {
        module_at(|| self.0.as_ref()?.get(&std::ptr::from_ref(layer)).cloned())
    }
}

fn add(paths: &mut HashMap<*const Layer, Arc<str>>, layer: &Layer, path: Arc<str>) {
    if let Layer::Group(group) = layer {
        for (name, member) in group.members() {
            let inner = match (&*path, name.as_str()) {
                (_, "") => path.clone(),
                ("", name) => name.into(),
                (outer, name) => format!("{outer}.{name}").into(),
            };
            add(paths, member, inner);
        }
    }
    paths.insert(layer, path);
}
