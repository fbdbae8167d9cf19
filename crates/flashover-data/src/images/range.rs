//! The one range of values for all the *deep* images of a data set: those with more than 8 bits.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use image::ImageFormat;

use super::{Images, Store};
use crate::decode::{Extent, Format, bounds, with_file};
use crate::host::cores;
use crate::{Decoding, ValueRange};

/// How many of the files whose names promise 8 bits are looked into, while no image is deep.
const SPOT_CHECKS: usize = 1024;

impl ValueRange {
    /// The one range for all the deep images of `sets`, which have more than 8 bits a value, or
    /// `Unknown` if there is none.
    ///
    /// It runs from 0 to the smallest of 1, 255, 1023, 4095, 16383 and 65535 that holds the values.
    /// It ends on a power of two instead for larger values, for negative ones, and for fractions
    /// of up to 64. NaN, infinities and files that cannot be read have no say.
    ///
    /// Only deep images are decoded, on all cores. Of files with the extension of a JPEG, WebP, GIF
    /// or BMP, about a thousand have their first bytes read, and the rest only if a deep image
    /// turns up.
    pub fn of<'a>(sets: impl IntoIterator<Item = &'a Images>) -> Self {
        let (mut candidates, mut others) = (Vec::new(), Vec::new());
        for images in sets {
            let Store::Files { root, paths } = &*images.store else {
                continue;
            };
            for sample in images.samples.iter() {
                let file = (root, &*paths[sample.item]);
                if has_8_bit_extension(file.1) {
                    others.push(file);
                } else {
                    candidates.push(file);
                }
            }
        }
        let step = others.len().div_ceil(SPOT_CHECKS).max(1);
        candidates.extend(others.iter().step_by(step));
        let mut extent = measure(&candidates, None);
        if extent.is_some() && step > 1 {
            extent = measure(&others, extent);
        }
        extent.map_or(Self::Unknown, Extent::range)
    }

    /// The range for one file, or `Unknown` if it is not deep or cannot be read.
    pub fn of_file(path: impl AsRef<Path>) -> Self {
        extent_beyond(path.as_ref(), None).map_or(Self::Unknown, Extent::range)
    }
}

fn has_8_bit_extension(path: &Path) -> bool {
    use ImageFormat::{Bmp, Gif, Jpeg, WebP};
    matches!(
        Format::named_by(path),
        Some(Format::Decodable(Jpeg | WebP | Gif | Bmp))
    )
}

/// Merges into `known` the extents of `files`, each a root and a path below it.
fn measure(files: &[(&PathBuf, &Path)], known: Option<Extent>) -> Option<Extent> {
    let (next, known) = (AtomicUsize::new(0), Mutex::new(known));
    let lock = || known.lock().unwrap_or_else(PoisonError::into_inner);
    let work = || {
        while let Some((root, path)) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            let so_far = *lock();
            if let Some(extent) = extent_beyond(&root.join(path), so_far) {
                let mut known = lock();
                *known = Some(known.unwrap_or_default().merge(extent));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..cores().min(files.len()) {
            scope.spawn(work);
        }
        work();
    });
    *lock()
}

/// A deep image's extent, unless no value of its type could widen the range of `known`.
///
/// A range only grows, so an image that is passed over could never have counted. The result thus
/// does not depend on which thread comes first.
fn extent_beyond(path: &Path, known: Option<Extent>) -> Option<Extent> {
    let bounds = bounds(path)?;
    if known.is_some_and(|known| known.merge(bounds).range() == known.range()) {
        return None;
    }
    with_file(path, Decoding::PLAIN, |file| file.extent()).ok()?
}
