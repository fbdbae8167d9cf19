//! Where a split's images are kept.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use crate::decode::with_file;
use crate::lazy::Source;
use crate::random::stable_hash;
use crate::{Decoding, Image, Result};

pub(crate) enum Store {
    /// One file an image, with paths relative to `root`.
    Files {
        root: PathBuf,
        paths: Vec<Box<Path>>,
    },
    Packed(Packed),
}

/// Images of one size, in memory as `[image][channel][row][column]`.
pub(crate) struct Packed {
    pub origin: PathBuf,
    pub size: [usize; 2],
    /// 1 or 3.
    pub channels: usize,
    pub bytes: Vec<u8>,
}

impl Packed {
    pub fn planes(&self, item: usize) -> &[u8] {
        let len = self.channels * self.size[0] * self.size[1];
        &self.bytes[item * len..][..len]
    }

    fn image(&self, item: usize) -> Image {
        let mut image = Image::black(self.size);
        let planes = self.planes(item).chunks_exact(self.size[0] * self.size[1]);
        for (channel, plane) in planes.cycle().take(3).enumerate() {
            for (pixel, &value) in image.rgb_mut().iter_mut().zip(plane) {
                pixel[channel] = value;
            }
        }
        image
    }
}

impl Store {
    pub fn origin(&self) -> &Path {
        match self {
            Self::Files { root, .. } if root.as_os_str().is_empty() => Path::new("the given paths"),
            Self::Files { root, .. } => root,
            Self::Packed(packed) => &packed.origin,
        }
    }

    pub fn path(&self, item: usize) -> PathBuf {
        match self {
            Self::Files { root, paths } => root.join(&paths[item]),
            Self::Packed(packed) => format!("{}#{item}", packed.origin.display()).into(),
        }
    }

    /// A hash of the item's name that does not depend on where the data set is.
    pub fn name_hash(&self, item: usize) -> u64 {
        match self {
            Self::Files { paths, .. } => {
                let path = paths[item].to_string_lossy();
                stable_hash(path.replace(MAIN_SEPARATOR, "/").bytes())
            }
            Self::Packed(_) => stable_hash((item as u64).to_le_bytes()),
        }
    }

    /// Lends an item to `use_image`, decoding no more than it asks for.
    pub fn open<T>(
        &self,
        item: usize,
        decoding: Decoding,
        use_image: impl FnOnce(&dyn Source) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Files { .. } => with_file(&self.path(item), decoding, |file| use_image(file)),
            Self::Packed(packed) => use_image(&packed.image(item)),
        }
    }

    /// `None` if the item cannot be read.
    pub fn size(&self, item: usize) -> Option<[usize; 2]> {
        let as_stored = Decoding {
            ignore_exif: true,
            ..Decoding::PLAIN
        };
        self.open(item, as_stored, |image| Ok(image.size())).ok()
    }
}
