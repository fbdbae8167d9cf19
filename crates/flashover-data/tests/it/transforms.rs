use std::collections::BTreeSet;

use flashover_data::transform::*;
use flashover_data::{Image, Interpolation, LazyImage, Rect, SampleRng};
use proptest::prelude::{any, proptest};

use crate::common::*;

fn source() -> Image {
    decode(&golden("source.png")).unwrap()
}

/// Each pixel holds its own coordinates, and none is black.
fn grid(side: usize) -> Image {
    paint(side, side, |x, y| [x as u8, y as u8, 255])
}

#[test]
fn the_evaluation_transform_gives_torchvisions_bytes() {
    let source = source();
    for case in expected("resizes").as_array().unwrap() {
        let [width, height, resize, size] =
            ["width", "height", "resize", "size"].map(|key| case[key].as_u64().unwrap() as usize);
        let filter = case["filter"].as_str().unwrap().parse().unwrap();
        let transform = Preprocessing::new(size, resize)
            .interpolation(filter)
            .evaluation();
        let part = paint(width, height, |x, y| pixel(&source, x, y));
        let result = transform.apply(part, &mut rng(0)).unwrap();
        assert_eq!(digest(&result), case["digest"], "{case}");
    }
}

#[test]
fn stripes_shrunk_three_times_turn_grey() {
    let stripes = paint(96, 96, |x, _| [255 * (x % 2) as u8; 3]);
    let shrunk = ResizeCenterCrop::new(32, 30)
        .apply(stripes, &mut rng(0))
        .unwrap();
    let levels: BTreeSet<_> = shrunk.pixels().iter().copied().collect();
    assert_eq!(levels, [113, 142].into());
}

#[test]
fn a_threads_first_image_can_be_resized_to_any_width() {
    // A thread's buffers only grow, so after a larger image they would hide a read past their end.
    for (width, height) in (1..=130).flat_map(|width| [15, 16, 32].map(|height| (width, height))) {
        let resize = move || {
            let image = paint(48, height, |_, _| [7, 8, 9]);
            let rect = Rect {
                left: 0,
                top: 0,
                width: 48,
                height,
            };
            LazyImage::from(&image).resized_crop(rect, [width, 64], Interpolation::Bilinear)
        };
        let resized = std::thread::spawn(resize).join().unwrap().unwrap();
        assert!(resized == paint(width, 64, |_, _| [7, 8, 9]), "{width}");
    }
}

#[test]
fn random_crops_have_torchvisions_distribution() {
    for case in expected("crops").as_array().unwrap() {
        let [width, height] = [0, 1].map(|axis| case["size"][axis].as_u64().unwrap() as usize);
        let draw = |seed| RandomResizedCrop::new(224).draw(width, height, &mut rng(seed));
        let crops: Vec<_> = (0..50_000)
            .map(draw)
            .map(|r| [r.top, r.left, r.height, r.width])
            .collect();
        for (parameter, decile) in (0..4).flat_map(|p| (0..9).map(move |d| (p, d))) {
            let at = case["at"][parameter][decile].as_u64().unwrap() as usize;
            let share = crops.iter().filter(|crop| crop[parameter] <= at).count() as f64 / 50_000.0;
            let theirs = case["shares"][parameter][decile].as_f64().unwrap();
            // Four standard errors.
            assert!(
                (share - theirs).abs() < 0.013,
                "{share} and {theirs} at {at} of {parameter}"
            );
        }
    }
}

#[test]
fn trivial_augment_gives_exactly_the_images_that_torchvision_can() {
    let source = source();
    let apply = |seed| {
        digest(
            &TrivialAugment::new()
                .apply(source.clone(), &mut rng(seed))
                .unwrap(),
        )
    };
    let ours: BTreeSet<_> = (0..10_000).map(apply).collect();
    let theirs: BTreeSet<String> = serde_json::from_value(expected("trivial_augment")).unwrap();
    assert_eq!(ours.symmetric_difference(&theirs).count(), 0);
}

#[test]
fn pad_and_crop_makes_every_shift_and_fills_with_black() {
    let mut shifts = BTreeSet::new();
    for seed in 0..500 {
        let moved = PadCrop::new(2).apply(grid(8), &mut rng(seed)).unwrap();
        let [from_x, from_y, _] = pixel(&moved, 4, 4).map(usize::from);
        let expected = paint(8, 8, |x, y| match (x + from_x, y + from_y) {
            (x @ 4..12, y @ 4..12) => [x as u8 - 4, y as u8 - 4, 255],
            _ => [0; 3],
        });
        assert_eq!(moved, expected);
        shifts.insert((from_x, from_y));
    }
    assert_eq!(
        shifts,
        (2..=6).flat_map(|x| (2..=6).map(move |y| (x, y))).collect()
    );
}

#[test]
fn half_of_the_images_are_mirrored() {
    let mirrored = paint(37, 37, |x, y| [36 - x as u8, y as u8, 255]);
    let flip = |seed| {
        HorizontalFlip::new()
            .apply(grid(37), &mut rng(seed))
            .unwrap()
    };
    let changed: Vec<_> = (0..1000)
        .map(flip)
        .filter(|image| *image != grid(37))
        .collect();
    assert!((450..550).contains(&changed.len()));
    assert!(changed.iter().all(|image| *image == mirrored));
}

#[test]
fn random_erasing_paints_one_rectangle_in_its_share_of_the_images() {
    let mut erased = 0;
    for seed in 0..1000 {
        let image = RandomErasing::new(0.25)
            .color([7; 3])
            .apply(grid(50), &mut rng(seed))
            .unwrap();
        let painted: Vec<_> = (0..2500)
            .filter(|n| pixel(&image, n % 50, n / 50) == [7; 3])
            .collect();
        if let (Some(first), Some(last)) = (painted.first(), painted.last()) {
            assert_eq!(
                painted.len(),
                (last % 50 - first % 50 + 1) * (last / 50 - first / 50 + 1)
            );
            assert!((40..870).contains(&painted.len()));
            erased += 1;
        }
    }
    assert!((200..300).contains(&erased));
}

#[test]
fn a_users_transform_composes_in_order() {
    let mark = |mut image: Image, _: &mut SampleRng| {
        image.pixels_mut()[..3].fill(9);
        Ok(image)
    };
    let flip = HorizontalFlip::new().probability(1.0);
    assert_eq!(
        pixel(&mark.then(flip).apply(grid(4), &mut rng(0)).unwrap(), 3, 0),
        [9; 3]
    );
    assert_eq!(
        pixel(&flip.then(mark).apply(grid(4), &mut rng(0)).unwrap(), 0, 0),
        [9; 3]
    );
}

#[test]
fn small_sources_get_the_cifar_augmentation() {
    assert_eq!(Augment::for_size(Some(64)), Augment::Cifar);
    assert_eq!(Augment::for_size(Some(65)), Augment::Imagenet);
    assert_eq!(Augment::for_size(None), Augment::Imagenet);
    assert_bad_input(
        "auto".parse::<Augment>(),
        &["\"auto\"", "imagenet, cifar, shift, modern, light, none"],
    );
}

#[test]
fn impossible_sizes_are_refused() {
    for (size, resize) in [(0, 8), (8, 0), (usize::MAX, 8), (8, 100_000)] {
        let transform = Preprocessing::new(size, resize).evaluation();
        assert_bad_input(transform.apply(grid(4), &mut rng(0)), &["cannot be made"]);
    }
    assert_bad_input(
        RandomResizedCrop::new(0).apply(grid(4), &mut rng(0)),
        &["0×0"],
    );
    let outside = Rect {
        left: 2,
        top: 0,
        width: 3,
        height: 1,
    };
    let crop = LazyImage::from(&grid(4)).resized_crop(outside, [2, 2], Interpolation::Bilinear);
    assert_bad_input(crop, &["no part of an image of 4×4"]);
    assert_bad_input(Image::new(2, 2, vec![0; 11]), &["11 bytes"]);
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn every_preset_makes_any_image_the_wanted_size(
        (width, height) in (1..70usize, 1..70usize),
        (size, resize) in (1..40usize, 1..40usize),
        augment in proptest::sample::select(Augment::NAMES),
        filter in proptest::sample::select(Interpolation::NAMES),
        seed in any::<u64>(),
    ) {
        let preprocessing = Preprocessing::new(size, resize).interpolation(filter.parse().unwrap());
        let transform = preprocessing.training(augment.parse().unwrap(), Some(width.max(height)));
        let result = transform.apply(waves(width, height), &mut rng(seed)).unwrap();
        assert_eq!((result.width(), result.height()), (size, size));
    }
}

#[test]
fn a_reflected_crop_takes_every_shift_and_mirrors_about_the_edge() {
    let crops = (0..400).map(|seed| ReflectCrop::new(2).apply(grid(5), &mut rng(seed)).unwrap());
    let diagonals: BTreeSet<_> = crops
        .map(|crop| [0, 1].map(|axis| [0, 1, 2, 3, 4].map(|at| pixel(&crop, at, at)[axis])))
        .collect();
    let lines = [
        [2, 1, 0, 1, 2],
        [1, 0, 1, 2, 3],
        [0, 1, 2, 3, 4],
        [1, 2, 3, 4, 3],
        [2, 3, 4, 3, 2],
    ];
    assert_eq!(
        diagonals,
        lines.iter().flat_map(|&x| lines.map(|y| [x, y])).collect()
    );
    assert_eq!(
        ReflectCrop::new(9).apply(grid(1), &mut rng(0)).unwrap(),
        grid(1)
    );
}
