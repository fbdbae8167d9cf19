//! Loaders of images.

use std::collections::BTreeSet;
use std::fs;
use std::sync::mpsc;

use flashover_data::transform::RandomResizedCrop;
use flashover_data::{
    Augment, Cache, Error, Image, Loader, OnBadImage, Pass, PixelBatch, Preprocessing, SampleRng,
};
use image::ImageFormat;

use crate::common::*;

#[test]
fn crops_differ_by_sample_and_epoch_but_not_by_worker_count() {
    let (tree, file) = (Tree::new(), encode(&waves(120, 90), ImageFormat::Jpeg));
    for n in 0..16 {
        tree.write(&format!("a/{n}.jpg"), &file);
    }
    let two_epochs = |workers| -> Vec<String> {
        let loader = || {
            tree.train()
                .training_loader(RandomResizedCrop::new(32))
                .batch_size(5)
        };
        let epochs = (0..2).flat_map(|epoch| {
            batches(loader().workers(workers), Pass::training(7, epoch)).unwrap()
        });
        epochs
            .flat_map(|batch| unstack(&batch))
            .map(|image| digest(&image))
            .collect()
    };
    assert_eq!(two_epochs(1), two_epochs(4));
    assert_eq!(BTreeSet::from_iter(two_epochs(1)).len(), 32);
}

fn epoch(loader: &Loader<PixelBatch>, epoch: usize) -> Vec<PixelBatch> {
    loader
        .iter(Pass::training(3, epoch))
        .map(|loaded| loaded.unwrap().batch)
        .collect()
}

fn mixed_files() -> Tree {
    let tree = Tree::new();
    for name in [
        "444.jpg",
        "440.jpg",
        "420.jpg",
        "restarts.jpg",
        "exif-5.jpg",
        "exif-7.jpg",
        "rotated.png",
    ] {
        tree.write(&format!("a/{name}"), golden(&format!("exact/{name}")));
    }
    tree
}

#[test]
fn pixels_do_not_depend_on_the_caches_mode_or_state() {
    let tree = mixed_files();
    // The small sizes reach every reduced level.
    for (size, augment) in [
        (1, "imagenet"),
        (2, "imagenet"),
        (5, "imagenet"),
        (16, "modern"),
        (16, "none"),
    ] {
        let loader = |cache| {
            let transform =
                Preprocessing::new(size, size + 2).training(augment.parse().unwrap(), None);
            tree.train()
                .training_loader(transform)
                .cache(cache)
                .build()
                .unwrap()
        };
        let [uncached, warm] = [Cache::None, Cache::Memory].map(loader);
        for number in 0..20 {
            let expected = epoch(&uncached, number);
            assert_eq!(epoch(&warm, number), expected);
            assert_eq!(epoch(&loader(Cache::Auto), number), expected);
        }
    }
}

#[test]
fn a_cached_image_is_not_read_again() {
    for augment in [Augment::Imagenet, Augment::None] {
        let tree = mixed_files();
        let [cached, uncached] = [Cache::Memory, Cache::None].map(|cache| {
            let transform = Preprocessing::new(32, 32).training(augment, None);
            tree.train()
                .training_loader(transform)
                .cache(cache)
                .build()
                .unwrap()
        });
        epoch(&cached, 0);
        let expected = epoch(&uncached, 1);
        fs::remove_dir_all(tree.path("a")).unwrap();
        assert_eq!(epoch(&cached, 1), expected);
        assert!(uncached.iter(Pass::evaluation()).next().unwrap().is_err());
    }
}

#[test]
fn images_that_cannot_fit_are_not_cached_and_cannot_be_made_to() {
    // Headers alone, of 400 megapixels each: 24 TB in all.
    let tree = Tree::new();
    for n in 0..20_000 {
        let name = format!("a/{n}.ppm");
        tree.write(&name, "P6 20000 20000 255 ");
        // Long enough to be believed, with zeros that the file system does not store.
        let file = fs::File::options().write(true).open(tree.path(&name));
        file.unwrap().set_len(400_000).unwrap();
    }
    let images = tree.train();
    let loader = |cache| images.training_loader(unchanged).cache(cache).build();
    assert_bad_input(loader(Cache::Memory), &["TiB", "--cache none"]);
    assert!(loader(Cache::Auto).is_ok());
}

/// Six images, of which the third and fourth are bad. An image's level is its label.
fn two_bad() -> Tree {
    let tree = Tree::of(&[
        "a/0.png", "b/1.png", "c/2.png", "d/3.png", "e/4.png", "f/5.png",
    ]);
    tree.write("c/2.png", "")
        .write("d/3.png", &golden("exact/444.jpg")[..2000]);
    tree
}

#[test]
fn a_bad_image_is_an_error_that_names_it_and_the_way_out() {
    let tree = two_bad();
    let result = batches(
        tree.train().evaluation_loader(unchanged),
        Pass::evaluation(),
    );
    assert_bad_input(result, &["c/2.png", "empty", "--on-bad-image skip"]);
}

#[test]
fn in_training_a_skipped_image_is_replaced_and_warned_about_once() {
    let tree = two_bad();
    let (images, (sender, warnings)) = (tree.train(), mpsc::channel());
    let loader = || {
        images
            .training_loader(unchanged)
            .batch_size(2)
            .on_bad_image(OnBadImage::Skip)
    };
    let warn = move |text: &str| sender.send(text.to_owned()).unwrap();
    let first = loader()
        .shuffle(false)
        .workers(0)
        .on_warning(warn)
        .build()
        .unwrap();
    for number in 0..3 {
        let batches = epoch(&first, number);
        assert_eq!(
            batches.iter().map(PixelBatch::len).collect::<Vec<_>>(),
            [2, 2, 2]
        );
        for batch in &batches {
            let levels = unstack(batch)
                .into_iter()
                .map(|image| usize::from(image.pixels()[0]));
            assert_eq!(levels.collect::<Vec<_>>(), batch.labels());
        }
        assert_eq!(
            epoch(&loader().shuffle(false).workers(4).build().unwrap(), number),
            batches
        );
    }
    let warnings: Vec<_> = warnings.try_iter().collect();
    assert_eq!((warnings.len(), images.skipped()), (2, 2));
    assert!(
        warnings[0].contains("2.png") && warnings[0].contains("1 so far"),
        "{warnings:?}"
    );
    assert!(
        warnings[1].contains("3.png") && warnings[1].contains("2 so far"),
        "{warnings:?}"
    );
}

#[test]
fn in_evaluation_a_skipped_image_is_left_out_of_the_count() {
    let tree = two_bad();
    for (batch_size, expected) in [(2, [2, 2].as_slice()), (5, &[3, 1])] {
        let loader = tree
            .train()
            .evaluation_loader(unchanged)
            .batch_size(batch_size);
        let loader = loader
            .on_bad_image(OnBadImage::Skip)
            .on_warning(|_| ())
            .build()
            .unwrap();
        let loaded: Vec<_> = loader
            .iter(Pass::evaluation())
            .map(Result::unwrap)
            .collect();
        assert_eq!(
            loaded
                .iter()
                .map(|loaded| loaded.samples)
                .collect::<Vec<_>>(),
            expected
        );
        let labels = loaded
            .iter()
            .flat_map(|loaded| loaded.batch.labels().to_vec());
        assert_eq!(labels.collect::<Vec<_>>(), [0, 1, 4, 5]);
        let indices = loaded.iter().flat_map(|loaded| loaded.batch.indices());
        assert_eq!(indices.copied().collect::<Vec<_>>(), [0, 1, 4, 5]);
    }
}

#[test]
fn skipping_every_image_is_an_error() {
    let tree = Tree::new();
    tree.write("a/1.png", "").write("a/2.png", "");
    for loader in [
        tree.train().training_loader(unchanged),
        tree.train().evaluation_loader(unchanged),
    ] {
        let loader = loader.on_bad_image(OnBadImage::Skip).on_warning(|_| ());
        assert_bad_input(
            batches(loader, Pass::evaluation()),
            &["none of the 2 images"],
        );
    }
}

#[test]
fn a_transforms_own_error_is_not_skipped() {
    let tree = Tree::of(&["a/1.png"]);
    let fail = |_: Image, _: &mut SampleRng| Err(Error::bad_input("my own"));
    let loader = tree
        .train()
        .training_loader(fail)
        .on_bad_image(OnBadImage::Skip);
    assert_bad_input(batches(loader, Pass::evaluation()), &["my own"]);
}

#[test]
fn wrong_settings_are_bad_input() {
    let tree = mixed_files();
    let loader = || tree.train().training_loader(unchanged);
    assert_bad_input(loader().batch_size(0).build(), &["batch size"]);
    assert_bad_input(loader().mixup(-1.0).build(), &["mixup", "-1"]);
    assert_bad_input(loader().cutmix(f64::NAN).build(), &["cutmix", "NaN"]);
    assert_bad_input(
        batches(loader(), Pass::evaluation()),
        &["cannot hold both", "add a crop"],
    );
    assert_bad_input(
        PixelBatch::new(vec![0; 6], [2, 1, 1, 3], vec![0]),
        &["1 labels"],
    );
}

/// 400 batches of three flat images, of the levels 0, 100 and 200.
fn mixed(mixup: f64, cutmix: f64) -> Vec<PixelBatch> {
    let tree = Tree::new();
    for level in [0, 100, 200] {
        let image = paint(20, 12, |_, _| [level; 3]);
        tree.write(&format!("{level}/1.png"), encode(&image, ImageFormat::Png));
    }
    let loader = tree
        .train()
        .training_loader(unchanged)
        .workers(0)
        .mixup(mixup)
        .cutmix(cutmix);
    let loader = loader.build().unwrap();
    (0..400).flat_map(|number| epoch(&loader, number)).collect()
}

fn is_flat(batch: &PixelBatch) -> bool {
    unstack(batch)[0]
        .pixels()
        .iter()
        .all(|&level| level == batch.pixels()[0])
}

#[test]
fn mixed_targets_say_how_much_of_each_class_an_image_shows() {
    for (batch, tolerance) in [(mixed(1.0, 0.0), 0.51), (mixed(0.0, 1.0), 0.01)]
        .into_iter()
        .flat_map(|(batches, tolerance)| batches.into_iter().map(move |batch| (batch, tolerance)))
    {
        for (image, target) in unstack(&batch).iter().zip(batch.targets(3, 0.0).chunks(3)) {
            let mean = mean_difference(image, &paint(20, 12, |_, _| [0; 3])) as f32;
            assert!((mean - 100.0 * target[1] - 200.0 * target[2]).abs() < tolerance);
            assert!((target.iter().sum::<f32>() - 1.0).abs() < 1e-6);
        }
    }
}

#[test]
fn mixup_blends_cutmix_pastes_and_together_they_take_turns() {
    let count = |mixup, cutmix| {
        let batches: Vec<_> = mixed(mixup, cutmix)
            .into_iter()
            .filter(PixelBatch::is_mixed)
            .collect();
        let blended = batches.iter().filter(|batch| is_flat(batch)).count();
        (blended, batches.len() - blended)
    };
    assert_eq!(count(0.0, 0.0), (0, 0));
    assert_eq!(count(1.0, 0.0), (400, 0));
    assert!(matches!(count(0.0, 1.0), (0, 370..)));
    assert!(matches!(count(1.0, 1.0), (160..240, 160..240)));
}

#[test]
fn label_smoothing_spreads_its_share_over_all_classes() {
    let batch = PixelBatch::new(vec![0; 3], [1, 1, 1, 3], vec![2]).unwrap();
    assert_eq!(batch.targets(4, 0.5), [0.125, 0.125, 0.625, 0.125]);
}

#[test]
fn earlier_transforms_serve_until_their_epochs_whatever_the_cache() {
    let crop = |side| Preprocessing::new(side, side).evaluation();
    let tree = mixed_files();
    let [kept, read] = [Cache::Memory, Cache::None].map(|cache| {
        let loader = tree.train().training_loader(crop(9)).cache(cache);
        let loader = loader.until_epoch(3, crop(6)).until_epoch(1, crop(4));
        let loader = loader.build().unwrap();
        Vec::from_iter((0..5).flat_map(|index| epoch(&loader, index)))
    });
    assert!(kept.iter().map(|it| it.shape()[1]).eq([4, 6, 6, 9, 9]));
    assert_eq!(kept, read);
}

#[test]
fn alternating_flips_show_both_forms_of_each_image_in_two_epochs() {
    let (tree, image) = (Tree::new(), paint(2, 1, |x, _| [100 * x as u8; 3]));
    for n in 0..40 {
        tree.write(&format!("a/{n}.png"), encode(&image, ImageFormat::Png));
    }
    let loader = tree.train().training_loader(unchanged).shuffle(false);
    let loader = loader.batch_size(40).alternate_flips(true).build().unwrap();
    let [first, second, third] = [0, 1, 2].map(|index| {
        let images = unstack(&epoch(&loader, index)[0]);
        Vec::from_iter(images.iter().map(|it| *it != image))
    });
    assert!(first.iter().zip(&second).all(|(a, b)| a != b) && first == third);
    assert!((10..30).contains(&first.iter().filter(|&&it| it).count()));
}
