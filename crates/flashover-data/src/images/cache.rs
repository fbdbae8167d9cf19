//! Keeping decoded images in memory, without changing a pixel.
//!
//! After a transform that is not random, its result is kept. Before a random one, each level that
//! it asks for is kept whole.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::HumanBytes;
use rand::SeedableRng;

use super::reader::Opener;
use super::{Store, memory};
use crate::choice::choice;
use crate::lazy::{Source, size_at};
use crate::{Error, Image, LazyImage, Rect, Result, SampleRng};

choice! {
    /// Whether decoded images stay in memory from one epoch to the next.
    #[derive(Default)]
    Cache {
        /// If they take no more than a quarter of the available memory.
        #[default]
        Auto = "auto",
        /// Always. It is an error if they cannot fit.
        Memory = "memory",
        /// Never.
        None = "none",
    }
}

pub(super) struct Kept {
    slots: Slots,
    /// Bytes that may still be kept. It makes up for an estimate that was too low.
    room: AtomicU64,
}

enum Slots {
    Results(Vec<OnceLock<Image>>),
    Sources(Vec<OnceLock<Levels>>),
}

struct Levels {
    size: [usize; 2],
    images: Box<[OnceLock<Image>]>,
}

impl Kept {
    /// An empty cache, if `mode` calls for one.
    pub fn plan(mode: Cache, opener: &Opener) -> Result<Option<Self>> {
        if mode == Cache::None || matches!(*opener.images.store, Store::Packed(_)) {
            return Ok(None);
        }
        Self::within(
            mode,
            opener,
            memory::available_memory() / crate::host::processes(),
        )
    }

    fn within(mode: Cache, opener: &Opener, available: u64) -> Result<Option<Self>> {
        let needed = estimate(opener);
        let room = if mode == Cache::Auto {
            available / 4
        } else {
            available
        };
        if needed > room && mode == Cache::Auto {
            return Ok(None);
        } else if needed > room {
            let cause = format!(
                "the images of {} take about {} decoded, and {} of memory is available",
                opener.images.store.origin().display(),
                HumanBytes(needed),
                HumanBytes(available)
            );
            return Err(Error::bad_input(cause).help("use `--cache auto` or `--cache none`"));
        }
        let indices = 0..opener.images.len();
        let slots = if opener.varies() {
            Slots::Sources(indices.map(|_| OnceLock::new()).collect())
        } else {
            Slots::Results(indices.map(|_| OnceLock::new()).collect())
        };
        Ok(Some(Self {
            slots,
            room: room.into(),
        }))
    }

    pub fn read(
        &self,
        index: usize,
        opener: &Opener,
        epoch: usize,
        rng: &mut SampleRng,
    ) -> Result<Image> {
        let item = opener.images.samples[index].item;
        match &self.slots {
            Slots::Results(slots) => {
                if let Some(image) = slots[index].get() {
                    return Ok(image.clone());
                }
                let image = opener.read(item, epoch, rng)?;
                if self.reserve(image.size()) {
                    slots[index].get_or_init(|| image.clone());
                }
                Ok(image)
            }
            Slots::Sources(slots) => {
                let mut transform = |levels: &Levels, file: Option<&dyn Source>| {
                    let source = Cached {
                        kept: self,
                        opener,
                        item,
                        levels,
                        file,
                    };
                    opener.transform(epoch).apply_lazy(LazyImage(&source), rng)
                };
                if let Some(levels) = slots[index].get() {
                    return transform(levels, None);
                }
                opener.images.store.open(item, opener.decoding, |file| {
                    let levels = slots[index].get_or_init(|| Levels {
                        size: file.size(),
                        images: (0..=file.max_level()).map(|_| OnceLock::new()).collect(),
                    });
                    transform(levels, Some(file))
                })
            }
        }
    }

    fn reserve(&self, size: [usize; 2]) -> bool {
        let take = |room: u64| room.checked_sub(bytes(size));
        self.room
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .is_ok()
    }
}

/// An image that is read from its file only where a level is missing.
struct Cached<'a> {
    kept: &'a Kept,
    opener: &'a Opener,
    item: usize,
    levels: &'a Levels,
    /// The file, if it is open already.
    file: Option<&'a dyn Source>,
}

impl Source for Cached<'_> {
    fn size(&self) -> [usize; 2] {
        self.levels.size
    }

    fn max_level(&self) -> usize {
        self.levels.images.len() - 1
    }

    fn region(&self, rect: Rect, level: usize) -> Result<Image> {
        let slot = &self.levels.images[level];
        if let Some(image) = slot.get() {
            return Ok(image.crop(rect));
        }
        let store = &self.opener.images.store;
        let decode = |file: &dyn Source| {
            if file.size() != self.size() || file.max_level() != self.max_level() {
                let changed = Error::bad_image("it has changed since it was first read");
                return Err(changed.in_file(&store.path(self.item)));
            }
            let size = size_at(self.size(), level);
            if !self.kept.reserve(size) {
                return file.region(rect, level);
            }
            let whole = file.region(Rect::whole(size), level)?;
            Ok(slot.get_or_init(|| whole).crop(rect))
        };
        match self.file {
            Some(file) => decode(file),
            None => store.open(self.item, self.opener.decoding, decode),
        }
    }
}

fn bytes([width, height]: [usize; 2]) -> u64 {
    3 * width as u64 * height as u64
}

/// The bytes that a full cache would hold, judged by a few images.
fn estimate(opener: &Opener) -> u64 {
    let images = &opener.images;
    let sizes: Vec<_> = if opener.varies() {
        images
            .spread()
            .filter_map(|item| images.store.size(item))
            .collect()
    } else {
        let read = |item| opener.read(item, 0, &mut SampleRng::seed_from_u64(0)).ok();
        images
            .spread()
            .filter_map(read)
            .take(1)
            .map(|image| image.size())
            .collect()
    };
    let total: u64 = sizes.iter().copied().map(bytes).sum();
    total / sizes.len().max(1) as u64 * images.len() as u64
}
