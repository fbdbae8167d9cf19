//! Image files: the JPEG and TIFF decoders, orientation, ranges, and the other formats' limits.
#![no_main]

use flashover_data::{
    Cache, Decoding, Image, Images, Interpolation, LazyImage, Pass, Rect, Result, SampleRng,
    Transform, ValueRange,
};

/// Decodes a part at each reduced size and at the given one, and holds it against the whole.
struct Parts([usize; 2]);

impl Transform for Parts {
    fn apply(&self, image: Image, _: &mut SampleRng) -> Result<Image> {
        Ok(image)
    }

    fn apply_lazy(&self, image: LazyImage<'_>, _: &mut SampleRng) -> Result<Image> {
        let (left, top) = (image.width() / 3, image.height() / 2);
        let (width, height) = (image.width() - left, image.height() - top);
        let rect = Rect {
            left,
            top,
            width,
            height,
        };
        let crop = |image: LazyImage<'_>, shrink: usize| {
            let size = [width, height].map(|side| (side / shrink).max(1));
            image.resized_crop(rect, size, Interpolation::Bilinear)
        };
        // Larger ones are only slower.
        if image.width() * image.height() > 1 << 18 {
            return Image::new(1, 1, vec![0; 3]);
        }
        for shrink in [4, 8, 16] {
            crop(image, shrink)?;
        }
        image.resized_crop(rect, self.0, Interpolation::Bicubic)?;
        let whole = image.decode()?;
        assert!(crop(image, 1)? == crop((&whole).into(), 1)?);
        Ok(whole)
    }
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let path = flashover_fuzz::scratch().join("image");
    std::fs::write(&path, file).unwrap();
    let size = file
        .last_chunk()
        .unwrap_or(&[0; 2])
        .map(|side| 1 + usize::from(side) % 130);
    let images = Images::find(&[path]).unwrap();
    let mut decoding = Decoding::default();
    decoding.value_range = ValueRange::of([&images]);
    let loader = images.evaluation_loader(Parts(size)).decoding(decoding);
    // A new thread has no buffers of earlier images, which would hide a read past their end.
    let loader = loader.workers(1).cache(Cache::None).build().unwrap();
    if let Some(Err(error)) = loader.iter(Pass::evaluation()).next() {
        assert!(error.is_bad_input(), "{error}");
    }
});
