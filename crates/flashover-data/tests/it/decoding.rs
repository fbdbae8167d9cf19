mod rules;
mod tiff;

use std::fs;

use flashover_data::rand::RngExt;
use flashover_data::{
    Decoding, Image, Interpolation, LazyImage, Pass, Rect, Result, SampleRng, Transform, ValueRange,
};
use image::ImageFormat;
use proptest::prelude::{Strategy, any, proptest};

use crate::common::*;

/// A transform that sees the image before it is decoded.
struct Lazy<F>(F);

impl<F: Fn(LazyImage<'_>) -> Result<Image> + Send + Sync + 'static> Transform for Lazy<F> {
    fn apply(&self, image: Image, _: &mut SampleRng) -> Result<Image> {
        self.0((&image).into())
    }

    fn apply_lazy(&self, image: LazyImage<'_>, _: &mut SampleRng) -> Result<Image> {
        self.0(image)
    }
}

fn lazy(run: impl Fn(LazyImage<'_>) -> Result<Image> + Send + Sync + 'static) -> impl Transform {
    Lazy(run)
}

fn open(file: &[u8], decoding: Decoding) -> Image {
    Image::open_with(Tree::new().write("image", file).path("image"), decoding).unwrap()
}

fn range_of(file: &[u8]) -> ValueRange {
    ValueRange::of_file(Tree::new().write("image", file).path("image"))
}

fn with_range(range: ValueRange) -> Decoding {
    let mut decoding = Decoding::default();
    decoding.value_range = range;
    decoding
}

/// The golden files of a folder, with their names.
fn files(folder: &str) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(golden_path(folder))
        .unwrap()
        .map(Result::unwrap);
    let mut files: Vec<_> = entries
        .map(|entry| {
            (
                entry.file_name().into_string().unwrap(),
                fs::read(entry.path()).unwrap(),
            )
        })
        .collect();
    files.sort();
    assert!(!files.is_empty());
    files
}

#[test]
fn every_format_is_told_by_content_and_gives_pillows_upright_pixels() {
    let expected = expected("decoded");
    for (name, file) in files("exact") {
        assert_eq!(digest(&decode(&file).unwrap()), expected[&name], "{name}");
    }
}

#[test]
fn cmyk_progressive_and_deep_images_have_their_true_colours() {
    for (name, file) in files("close") {
        let original = golden(if name.starts_with("grey") {
            "close/grey.png"
        } else {
            "close/colour.png"
        });
        let image = decode(&file).unwrap_or_else(|error| panic!("{name}: {error}"));
        let difference = mean_difference(&image, &decode(&original).unwrap());
        let limit = if name.ends_with("webp") { 3.0 } else { 1.5 };
        assert!(difference < limit, "{name} is off by {difference}");
    }
}

#[test]
fn an_exif_rotation_can_be_ignored() {
    let tree = Tree::new();
    let images = tree
        .write("a/photo.jpg", golden("exact/exif-6.jpg"))
        .train();
    let read = |ignore| {
        let loader = images.evaluation_loader(unchanged).ignore_exif(ignore);
        unstack(&batches(loader, Pass::evaluation()).unwrap()[0]).remove(0)
    };
    assert_eq!(read(true), decode(&golden("exact/exif-1.jpg")).unwrap());
    assert_eq!((read(false).width(), read(false).height()), (21, 35));
}

#[test]
fn any_part_decodes_to_that_part_of_the_whole() {
    for (name, file) in files("exact") {
        let compare = lazy(move |image| {
            let (whole, mut rng) = (image.decode()?, rng(0));
            for _ in 0..200 {
                let [(left, width), (top, height)] = [image.width(), image.height()].map(|side| {
                    let start = rng.random_range(0..side);
                    (start, rng.random_range(1..=side - start))
                });
                let rect = Rect {
                    left,
                    top,
                    width,
                    height,
                };
                let part = image.resized_crop(rect, [width, height], Interpolation::Bilinear)?;
                let expected = paint(width, height, |x, y| pixel(&whole, left + x, top + y));
                assert_eq!(part, expected, "{rect:?} of {name}");
            }
            Ok(whole)
        });
        load(&file, compare).unwrap();
    }
}

#[test]
fn decoding_at_a_reduced_size_stays_close_to_decoding_in_full() {
    let file = encode(&waves(643, 485), ImageFormat::Jpeg);
    for (side, reduction) in [(100, 2.0), (50, 4.0), (25, 8.0)] {
        // Edges move to the nearest reduced pixel, and the waves climb under two levels a pixel.
        for (left, top, limit) in [(32, 16, 1.0), (35, 21, 1.0 + reduction)] {
            let rect = Rect {
                left,
                top,
                width: 608,
                height: 464,
            };
            let crop = move |image: LazyImage<'_>| {
                image.resized_crop(rect, [side; 2], Interpolation::Bilinear)
            };
            let in_full = crop((&decode(&file).unwrap()).into()).unwrap();
            let difference = mean_difference(&load(&file, lazy(crop)).unwrap(), &in_full);
            assert!(
                difference > 0.0 && difference < limit,
                "{difference} for {rect:?} at {side}"
            );
        }
    }
}

#[test]
fn a_file_cut_short_is_an_error_with_its_path_whatever_the_crop() {
    let corner = Rect {
        left: 0,
        top: 0,
        width: 2,
        height: 2,
    };
    for (name, file) in [files("exact"), files("close")].concat() {
        // The first frame, the only one that is read, is whole. So are pixels before an EXIF block.
        if name == "animated.gif" || name.starts_with("turned-") {
            continue;
        }
        for len in [0, 3, file.len() / 2] {
            let crop =
                lazy(move |image| image.resized_crop(corner, [2, 2], Interpolation::Bilinear));
            let result = load(&file[..len], crop);
            assert!(result.is_err(), "{len} bytes of {name}");
            assert_bad_input(result, &["class/image.JPEG"]);
        }
    }
}

#[test]
fn a_jpeg_cut_at_any_byte_of_its_pixels_is_refused() {
    for name in [
        "exact/420.jpg",
        "exact/restarts.jpg",
        "close/grey-progressive.jpg",
    ] {
        let file = golden(name);
        for len in (3..file.len() - 4).step_by(7) {
            assert_bad_input(decode(&file[..len]), &["cut short"]);
        }
    }
}

#[test]
fn a_half_downloaded_jpeg_that_ends_in_zeros_is_refused() {
    let mut file = golden("exact/444.jpg");
    let half = file.len() / 2;
    file[half..].fill(0);
    assert_bad_input(decode(&file), &["cut short"]);
}

#[test]
fn a_jpeg_as_cameras_really_save_it_reads_like_a_clean_one() {
    let clean = golden("exact/420.jpg");
    let with_video = [&clean[..], b"\0\0\0\x18ftypmp42 and so on"].concat();
    let with_second_image = [&clean[..], &golden("exact/grey.jpg")].concat();
    let without_end_marker = clean[..clean.len() - 2].to_vec();
    let with_stray_bytes = [&clean[..20], b"\0\0\xff\xff", &clean[20..]].concat();
    for file in [
        with_video,
        with_second_image,
        without_end_marker,
        with_stray_bytes,
    ] {
        assert_eq!(decode(&file).unwrap(), decode(&clean).unwrap());
    }
}

#[test]
fn a_rare_kind_of_jpeg_is_named_in_words() {
    let mut file = golden("exact/444.jpg");
    let frame = memchr::memmem::find(&file, &[0xff, 0xc0]).unwrap();
    for (marker, bits, words) in [
        (0xc9, 8, "arithmetic coding"),
        (0xc3, 8, "lossless coding"),
        (0xc1, 12, "other than 8 bits"),
    ] {
        (file[frame + 1], file[frame + 4]) = (marker, bits);
        assert_bad_input(decode(&file), &[words, "help: convert"]);
    }
}

#[test]
fn a_bmp_whose_alpha_is_empty_is_opaque() {
    let mut file = std::io::Cursor::new(Vec::new());
    let red = image::RgbaImage::from_pixel(1, 1, image::Rgba([200, 0, 0, 0]));
    red.write_to(&mut file, ImageFormat::Bmp).unwrap();
    assert_eq!(decode(file.get_ref()).unwrap().pixels(), [200, 0, 0]);
}

#[test]
fn heic_and_avif_are_bad_images_with_a_hint() {
    for brand in ["heic", "avif"] {
        let file = format!("\0\0\0\x18ftyp{brand}\0\0\0\0mif1{brand}");
        assert_bad_input(decode(file.as_bytes()), &["HEIC and AVIF", "help: convert"]);
    }
}

#[test]
fn a_web_page_saved_as_an_image_is_a_bad_image() {
    assert_bad_input(decode(b"<!DOCTYPE html>"), &["not a JPEG, PNG"]);
}

#[test]
fn an_image_past_the_pixel_limit_is_refused_from_its_header() {
    let mut jpeg = golden("exact/444.jpg");
    let frame = jpeg
        .windows(2)
        .position(|marker| marker == [0xff, 0xc0])
        .unwrap();
    jpeg[frame + 5..][..4].copy_from_slice(&[0x75, 0x30, 0x75, 0x30]);
    for file in [&jpeg[..], b"P6 30000 30000 255 "] {
        assert_bad_input(decode(file), &["30000×30000", "500 million"]);
    }
}

proptest! {
    #![proptest_config(cases(2000))]

    #[test]
    fn a_damaged_file_never_panics(
        mut file in proptest::sample::select(files("exact")).prop_map(|(_, file)| file),
        damage in proptest::collection::vec(any::<(proptest::sample::Index, u8)>(), 1..6),
    ) {
        for (place, byte) in damage {
            *place.get_mut(&mut file) = byte;
        }
        let at_every_level = lazy(|image| {
            let rect = Rect { left: 0, top: 0, width: image.width(), height: image.height() };
            for side in [1, 2, 4] {
                image.resized_crop(rect, [side; 2], Interpolation::Bilinear)?;
            }
            image.decode()
        });
        if let Err(error) = load(&file, at_every_level) {
            assert!(error.is_bad_input(), "{error}");
        }
    }
}
