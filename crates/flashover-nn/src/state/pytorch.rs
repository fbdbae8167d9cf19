//! State dicts from the files that `torch.save` writes.
//!
//! Such a file is a pickle, which describes objects and the views that are their tensors, and the
//! storages that hold the values. `pytorch-reader` gives up on a whole file for one object that it
//! does not know, so this reader passes over all but the tensors.

mod container;
mod pickle;
mod tensor;
mod walk;

use std::collections::BTreeMap;
use std::path::Path;

use super::StateDict;
use container::Container;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How many times its size a file may unzip to, and its tensors may take. Tied weights and views
/// share their bytes, so either can rightly exceed the file.
const MAX_GROWTH: u64 = 16;
/// Bytes that the tensors may take however small the file is.
const TENSOR_ALLOWANCE: u64 = 64 << 20;

/// The metadata that [`StateDict::read`] documents.
const ENTRIES: &str = "pytorch.entries";
const UNREAD: &str = "pytorch.unread";

/// Every tensor in the file, named by the keys that lead to it. The pickle is parsed, never run.
pub(super) fn read(path: &Path) -> Result<StateDict> {
    let (pickle, mut container) = Container::open(path)?;
    let found = walk::tensors(&pickle, container.tensors())?;
    let sizes = found.views.values().map(tensor::View::byte_len);
    check_claim("tensors", sizes, TENSOR_ALLOWANCE, path.metadata()?.len())?;
    if found.views.is_empty() {
        return Err(match found.unread.first_key_value() {
            Some((name, cause)) => format!("its tensor {name:?} {cause}").into(),
            None => "it holds no tensors".into(),
        });
    }

    let mut by_storage = BTreeMap::<_, Vec<_>>::new();
    for (name, view) in &found.views {
        (by_storage.entry(view.storage()).or_default()).push((name, view));
    }
    let mut dict = StateDict::default();
    for (key, views) in by_storage {
        let mut storage = container.storage(key)?;
        for (index, (name, view)) in views.iter().enumerate() {
            let data = view.read(&mut storage, index + 1 == views.len());
            dict.insert(*name, data.map_err(|cause| format!("{name}: {cause}"))?);
        }
    }

    for (key, map) in [(ENTRIES, walk::entries(&pickle)), (UNREAD, found.unread)] {
        if !map.is_empty() {
            (dict.metadata_mut()).insert(key.into(), serde_json::to_string(&map)?);
        }
    }
    Ok(dict)
}

fn check_claim(
    what: &str,
    sizes: impl Iterator<Item = u64>,
    allowance: u64,
    file_len: u64,
) -> Result<()> {
    let total = sizes.fold(0, u64::saturating_add);
    if total > allowance + MAX_GROWTH * file_len {
        let cause =
            format!("its {what} claim {total} bytes, more than {MAX_GROWTH} times its size");
        return Err(cause.into());
    }
    Ok(())
}
