//! Reading one image to the end.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::likeness::Thumbnail;
use super::{Problem, ProblemKind};
use crate::decode::{Encoded, Format, with_bytes};
use crate::images::Store;
use crate::{BoxError, Dataset, Decoding, LazyImage, Result, SampleRng, ValueRange};

/// Equal for images with the same upright pixels, whatever their files' formats.
pub(super) type Fingerprint = [u8; 16];

pub(super) struct Inspection {
    pub fingerprint: Option<Fingerprint>,
    pub thumbnail: Option<Thumbnail>,
    pub problems: Vec<Problem>,
}

/// A data set, so that a loader spreads the work over the cores.
pub(super) struct Inspector {
    pub store: Arc<Store>,
    pub items: Vec<usize>,
    pub wants_thumbnails: bool,
}

impl Dataset for Inspector {
    type Item = Inspection;

    fn len(&self) -> usize {
        self.items.len()
    }

    fn item(&self, index: usize, _: &mut SampleRng) -> Result<Inspection, BoxError> {
        let item = self.items[index];
        let path = self.store.path(item);
        let mut problems = Vec::new();
        let mut note = |kind, message| problems.push(Problem::new(kind, path.clone(), message));
        let mut thumbnail = None;
        let mut shrink = |image: LazyImage| {
            thumbnail = (self.wants_thumbnails)
                .then(|| Thumbnail::of(image))
                .transpose()?;
            Ok(())
        };
        let name = path.display();
        let fingerprint = match &*self.store {
            Store::Packed(packed) => (self.store)
                .open(item, Decoding::PLAIN, |image| shrink(LazyImage(image)))
                .map(|()| fingerprint(packed.size, packed.planes(item))),
            Store::Files { .. } => with_bytes(&path, |bytes| {
                if let (Some(named), Ok(found)) = (Format::named_by(&path), Format::of(bytes))
                    && named != found
                {
                    note(
                        ProblemKind::WrongExtension,
                        format!("{name} holds {found}, not {named}"),
                    );
                }
                // Scaled by their type's full range, different 16-bit or float images could all
                // come out black, or white.
                let decoding = Decoding {
                    value_range: ValueRange::of_file(&path),
                    ..Decoding::default()
                };
                let file = Encoded::new(&path, bytes, decoding)?;
                if file.is_damaged() {
                    note(
                        ProblemKind::Damaged,
                        format!("{name} has damaged or missing pixel data"),
                    );
                }
                let image = LazyImage(&file).decode()?;
                shrink((&image).into())?;
                Ok(fingerprint(image.size(), image.pixels()))
            }),
        };
        let fingerprint = fingerprint
            .map_err(|error| note(ProblemKind::Unreadable, error.one_line()))
            .ok();
        Ok(Inspection {
            fingerprint,
            thumbnail,
            problems,
        })
    }
}

fn fingerprint(size: [usize; 2], pixels: &[u8]) -> Fingerprint {
    let digest = Sha256::new()
        .chain_update(size[0].to_le_bytes())
        .chain_update(pixels)
        .finalize();
    std::array::from_fn(|byte| digest[byte])
}
