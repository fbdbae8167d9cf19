use flashover_data::{Image, ImageData, Interpolation, LazyImage, Rect, check, check_closely};
use image::ImageFormat;

use crate::common::*;

fn problems(tree: &Tree) -> Vec<String> {
    let report = check(&tree.open(), 2).unwrap();
    let problems = report.problems.iter();
    problems
        .map(|problem| format!("{} {}", problem.kind, tree.relative(&problem.path)))
        .collect()
}

#[test]
fn a_sound_data_set_has_no_problems() {
    let tree = Tree::of(&[
        "train/a/1.png",
        "train/b/1.png",
        "test/a/1.png",
        "test/b/1.png",
    ]);
    tree.write("train/a/notes.txt", "text")
        .write("train/.DS_Store", "");
    let report = check(&tree.open(), 2).unwrap();
    assert_eq!(
        report.to_string(),
        "classes: a (2), b (2)\n4 images, 2 classes, 0 problems"
    );
    let json = serde_json::json!({"images": 4, "classes": 2, "problems": []});
    assert_eq!(serde_json::to_value(report).unwrap(), json);
}

#[test]
fn every_bad_file_is_reported() {
    let tree = Tree::of(&["a/good.png", "a/png.jpg", "a/png.dat"]);
    let jpeg = golden("exact/444.jpg");
    tree.write("a/cut.jpg", &jpeg[..2000])
        .write("a/empty.png", "");
    tree.write("a/hole.jpg", [&jpeg[..2000], &[0xff, 0xd9]].concat());
    tree.write("a/phone.jpg", "\0\0\0\x18ftypheic");
    let expected = [
        "unreadable a/cut.jpg",
        "unreadable a/empty.png",
        "unreadable a/phone.jpg",
        "damaged a/hole.jpg",
        "wrong_extension a/png.dat",
        "wrong_extension a/phone.jpg",
        "wrong_extension a/png.jpg",
    ];
    assert_eq!(problems(&tree), expected);
}

#[test]
fn empty_missing_and_unbalanced_classes_are_reported() {
    let tree = Tree::of(&[
        "train/empty/",
        "train/few/1.png",
        "val/many/1.png",
        "val/new/1.png",
    ]);
    for n in 0..11 {
        tree.write(&format!("train/many/{n}.png"), grey(100 + n));
    }
    let expected = [
        "empty_class train/empty",
        "missing_class train/new",
        "missing_class val/few",
        "unbalanced_class train/few",
    ];
    assert_eq!(problems(&tree), expected);
}

#[test]
fn equal_pixels_are_duplicates_in_a_class_conflicts_across_classes_and_leaks_across_splits() {
    let (tree, image) = (Tree::of(&["val/b/other.png"]), waves(9, 7));
    tree.write("train/a/1.png", encode(&image, ImageFormat::Png));
    tree.write("train/b/copy.bmp", encode(&image, ImageFormat::Bmp));
    tree.write("train/a/2.bmp", encode(&image, ImageFormat::Bmp));
    tree.write("val/a/seen.png", encode(&image, ImageFormat::Png));
    assert_eq!(
        problems(&tree),
        [
            "label_conflict train/b/copy.bmp",
            "leak val/a/seen.png",
            "duplicate train/a/2.bmp"
        ]
    );
    assert!(
        check(&tree.open(), 0)
            .unwrap()
            .problems
            .iter()
            .all(|problem| problem.message.ends_with("1.png"))
    );
}

#[test]
fn a_long_list_is_cut_in_the_text() {
    let tree = Tree::new();
    for n in 0..25 {
        tree.write(&format!("a/{n}.png"), "");
    }
    let text = check(&tree.open(), 2).unwrap().to_string();
    assert!(
        text.starts_with("unreadable: 25\n") && text.contains("and 5 more"),
        "{text}"
    );
}

#[test]
fn packed_images_are_checked_too() {
    let report = check(&ImageData::open("demo").unwrap(), 2).unwrap();
    let text = report.to_string();
    assert!(
        text.ends_with(" and 5 more\n7000 images, 10 classes, 0 problems"),
        "{text}"
    );
}

#[test]
fn a_close_check_finds_resized_and_recompressed_copies_but_no_mere_likeness() {
    let (tree, photo) = (Tree::new(), Image::open(golden_path("source.png")).unwrap());
    let (width, height) = (photo.width(), photo.height());
    let resized = |left: usize, factor: usize| {
        let rect = Rect {
            left,
            top: 0,
            width: width - left,
            height,
        };
        let size = [width * factor / 2, height * factor / 2];
        LazyImage::from(&photo)
            .resized_crop(rect, size, Interpolation::Bicubic)
            .unwrap()
    };
    tree.write("train/a/photo.png", encode(&photo, ImageFormat::Png));
    tree.write("val/a/large.jpg", encode(&resized(0, 7), ImageFormat::Jpeg));
    tree.write(
        "val/a/part.png",
        encode(&resized(width / 5, 2), ImageFormat::Png),
    );
    tree.write("train/a/grey.png", grey(100))
        .write("val/a/grey.png", grey(101));
    assert_eq!(problems(&tree), [""; 0]);
    let found = check_closely(&tree.open(), 2).unwrap().problems;
    let [leak] = &found[..] else {
        panic!("{found:?}")
    };
    assert_eq!(
        (&*leak.kind.to_string(), &leak.path),
        ("leak", &tree.path("val/a/large.jpg"))
    );
    assert_eq!(leak.copy_of, Some(tree.path("train/a/photo.png")));
}
