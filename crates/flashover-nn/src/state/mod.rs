//! A module's parameters by name: state dicts, safetensors files, patterns and freezing.
//!
//! A name is the path of fields and indices that leads to the tensor, as in
//! `layer1.0.conv1.weight`.

mod atomic;
mod convert;
mod counts;
mod dict;
mod file;
mod floats;
mod freeze;
mod pattern;
mod pytorch;
mod reorder;
mod replica;
mod snapshot;
pub(crate) mod walk;
mod weights;

pub use atomic::write_atomically;
#[doc(hidden)]
pub use atomic::write_seekable;
#[doc(hidden)]
pub use counts::{check_counts, parse_counts};
pub use dict::StateDict;
pub(crate) use file::cannot_write;
pub(crate) use floats::{Floats, View};
pub use freeze::{freeze_matching, freeze_statistics};
pub use pattern::Pattern;
pub(crate) use reorder::ordered_data;
#[doc(hidden)]
pub use replica::replicate;
#[doc(hidden)]
pub use snapshot::Snapshot;
pub use weights::Weights;

/// Whether `name` is `prefix` or lies inside the module called so.
pub(crate) fn is_within(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The names of the float parameters and buffers of `module`, in the order of its fields.
pub fn parameter_names(module: &dyn Weights) -> Vec<String> {
    let mut names = Vec::new();
    module.read_values(&mut |name, _, _| names.push(name.to_owned()));
    names
}

/// The name of the first parameter or buffer of `module` that holds a NaN or an infinity.
///
/// Minus infinity is allowed in a tensor that is not trained, as attention masks are made of it.
#[doc(hidden)]
pub fn first_not_finite(module: &dyn Weights) -> Option<String> {
    let mut first = None;
    module.read_values(&mut |name, trainable, values| {
        let lowest = if trainable {
            f32::MIN
        } else {
            f32::NEG_INFINITY
        };
        // No early exit, so that the loop is vectorised.
        if !values.read().iter().fold(true, |all, &value| {
            all & (lowest <= value) & (value <= f32::MAX)
        }) {
            first.get_or_insert_with(|| name.to_owned());
        }
    });
    first
}
