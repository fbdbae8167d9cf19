use std::io::Cursor;

use flashover_data::{Cache, Decoding, Images, Pass, ProblemKind, ValueRange, check};
use image::{DynamicImage, ImageBuffer, ImageFormat, Luma, Rgb, Rgb32FImage};

use super::tiff::{FLOAT, SIGNED, Tiff, UNSIGNED};
use super::{files, open, range_of, with_range};
use crate::common::*;

fn deep_png(values: &[u16]) -> Vec<u8> {
    let image = ImageBuffer::<Luma<u16>, _>::from_raw(values.len() as u32, 1, values).unwrap();
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

fn images_in(tree: &Tree) -> Images {
    Images::find(&[tree.root()]).unwrap()
}

#[test]
fn plain_decoding_drops_alpha_as_pillows_convert_does() {
    let expected = expected("plain");
    for (name, file) in files("exact") {
        assert_eq!(
            digest(&open(&file, Decoding::PLAIN)),
            expected[&name],
            "{name}"
        );
    }
}

#[test]
fn black_and_white_strokes_both_show_on_a_transparent_ground() {
    let file = Tiff::of(8, UNSIGNED, 2).line(&[0.0, 0.0, 0.0, 255.0, 255.0, 255.0]);
    let image = decode(&file).unwrap();
    assert_eq!(image.pixels(), [[128; 3], [0; 3], [255; 3]].concat());
    let mut on_white = Decoding::default();
    on_white.background = Some(255);
    assert_eq!(pixel(&open(&file, on_white), 0, 0), [255; 3]);
}

#[test]
fn plain_decoding_scales_deep_images_as_the_image_crate_does() {
    let words = deep_png(&(0..=u16::MAX).collect::<Vec<_>>());
    let expected = image::load_from_memory(&words).unwrap().into_rgb8();
    assert!(open(&words, Decoding::PLAIN).pixels() == expected.into_raw());

    let share = |x: u32| (x as f32 - 100.0) / 1020.0;
    let floats = Rgb32FImage::from_fn(1300, 1, |x, _| Rgb([share(x), x as f32 / 1e3, f32::NAN]));
    let values: Vec<_> = floats.iter().map(|&value| value.into()).collect();
    let image = open(&Tiff::of(32, FLOAT, 3).line(&values), Decoding::PLAIN);
    assert!(image.pixels() == DynamicImage::from(floats).into_rgb8().into_raw());
}

#[test]
fn a_range_is_the_smallest_round_one_that_holds_the_values() {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    for (bits, format, values, ends) in [
        (16, UNSIGNED, &[0.0][..], [0.0, 1.0]),
        (16, UNSIGNED, &[2.0], [0.0, 255.0]),
        (16, UNSIGNED, &[256.0], [0.0, 1023.0]),
        (16, UNSIGNED, &[900.0, 4095.0], [0.0, 4095.0]),
        (16, UNSIGNED, &[4096.0], [0.0, 16383.0]),
        (16, UNSIGNED, &[16384.0], [0.0, 65535.0]),
        (32, UNSIGNED, &[70000.0], [0.0, 131_072.0]),
        (16, SIGNED, &[-1000.0, 3071.0], [-1024.0, 4095.0]),
        (32, FLOAT, &[0.25, 1.0], [0.0, 1.0]),
        (32, FLOAT, &[-0.001, 0.5], [0.0, 1.0]),
        (32, FLOAT, &[-2.1, 2.6], [-4.0, 4.0]),
        (32, FLOAT, &[0.5, 200.5], [0.0, 255.0]),
        (
            64,
            FLOAT,
            &[nan, infinity, -infinity, -3.4e38, 0.5],
            [0.0, 1.0],
        ),
    ] {
        let file = Tiff::of(bits, format, 1).line(values);
        assert_eq!(range_of(&file), ValueRange::Between(ends), "{values:?}");
    }
    assert_eq!(ValueRange::Between([0.0, 4095.0]).to_string(), "0 to 4095");
}

#[test]
fn the_mark_for_missing_data_has_no_say_in_the_range() {
    let tiff = Tiff::of(16, SIGNED, 1).tag(42113, &b"-9999\0".map(usize::from));
    let range = range_of(&tiff.line(&[-9999.0, 800.0]));
    assert_eq!(range, ValueRange::Between([0.0, 1023.0]));
}

#[test]
fn values_outside_the_range_are_clipped_and_nan_is_black() {
    let file = Tiff::of(32, FLOAT, 1).line(&[-9.0, 0.0, 9.0, f64::INFINITY, f64::NAN]);
    let image = open(&file, with_range(ValueRange::Between([-1.0, 1.0])));
    assert_eq!(
        image.pixels(),
        [0, 128, 255, 255, 0].map(|it| [it; 3]).concat()
    );
}

#[test]
fn deep_alpha_may_span_its_type_or_the_range_of_the_colours() {
    for (bits, format, opaque) in [
        (16, UNSIGNED, 65535.0),
        (16, UNSIGNED, 4095.0),
        (32, FLOAT, 1.0),
        (32, FLOAT, 4095.0),
    ] {
        let pixels = [4095.0, 0.0, 819.0, opaque, 0.0, 0.0, 0.0, 0.0];
        let file = Tiff::of(bits, format, 4).line(&pixels);
        let image = open(&file, with_range(range_of(&file)));
        assert_eq!(image.pixels(), [255, 0, 51, 128, 128, 128], "{opaque}");
    }
}

#[test]
fn one_range_serves_all_sets_so_a_dark_image_stays_dark() {
    let (train, val) = (Tree::new(), Tree::new());
    train
        .write("dark.png", deep_png(&[819]))
        .write("shallow.png", grey(77));
    val.write("bright.pgm", b"P5 1 1 65535 \x0f\x00");
    val.write("cut.png", &deep_png(&[65535])[..40])
        .write("empty.tif", "");
    let (train, val) = (images_in(&train), images_in(&val));
    let range = ValueRange::of([&train, &val]);
    assert_eq!(range, ValueRange::Between([0.0, 4095.0]));
    for cache in [Cache::None, Cache::Memory] {
        let loader = train
            .training_loader(unchanged)
            .shuffle(false)
            .batch_size(1);
        let loader = loader.decoding(with_range(range)).cache(cache);
        let batches = batches(loader, Pass::evaluation()).unwrap();
        assert_eq!([batches[0].pixels()[0], batches[1].pixels()[0]], [51, 77]);
    }
}

#[test]
fn images_of_eight_bits_have_no_range() {
    let images = Images::find(&[golden_path("exact")]).unwrap();
    assert_eq!(ValueRange::of([&images]), ValueRange::Unknown);
    assert_eq!(ValueRange::of_file("no such file"), ValueRange::Unknown);
}

#[test]
fn a_range_that_fills_sixteen_bits_still_grows_for_other_types() {
    let tree = Tree::new();
    for number in 0..20 {
        tree.write(&format!("{number}.png"), deep_png(&[60000]));
    }
    tree.write("z.tif", Tiff::of(16, SIGNED, 1).line(&[-1000.0]));
    let range = ValueRange::of([&images_in(&tree)]);
    assert_eq!(range, ValueRange::Between([-1024.0, 65535.0]));
}

#[test]
fn deep_images_named_as_jpegs_are_all_measured() {
    let (tree, dark) = (Tree::new(), deep_png(&[200]));
    for number in 0..1100 {
        tree.write(&format!("{number:04}.jpg"), &dark);
    }
    tree.write("0001.jpg", deep_png(&[1000]));
    let range = ValueRange::of([&images_in(&tree)]);
    assert_eq!(range, ValueRange::Between([0.0, 1023.0]));
}

#[test]
fn check_tells_dim_deep_images_and_drawings_apart() {
    let (tree, drawing) = (Tree::new(), Tiff::of(8, UNSIGNED, 2));
    tree.write("train/a/1.png", deep_png(&[10, 90]));
    tree.write("train/a/2.png", deep_png(&[90, 10]));
    tree.write("val/a/1.tif", drawing.line(&[0.0, 0.0, 0.0, 255.0]));
    tree.write("val/a/2.tif", drawing.line(&[0.0, 255.0, 0.0, 0.0]));
    let problems = check(&tree.open(), 1).unwrap().problems;
    let kinds: Vec<ProblemKind> = problems.iter().map(|problem| problem.kind).collect();
    assert_eq!(kinds, []);
}
