use flashover_data::{ImageData, Split};

use crate::common::*;

/// Each of `folders` holds the classes `ash`, `elm` and `oak`, and each of `loose` one image.
fn tree(folders: &[&str], loose: &[&str]) -> Tree {
    let classes = |folder| ["ash", "elm", "oak"].map(|class| format!("{folder}/{class}/1.png"));
    let mut paths: Vec<_> = folders.iter().flat_map(classes).collect();
    paths.extend(loose.iter().map(|folder| format!("{folder}/1.png")));
    Tree::of(&Vec::from_iter(paths.iter().map(String::as_str)))
}

fn folders(tree: &Tree, data: &ImageData) -> [String; 3] {
    let folder = |split| {
        data.folder(split)
            .map_or(String::new(), |it| tree.relative(it))
    };
    [Split::Train, Split::Validation, Split::Test].map(folder)
}

#[test]
fn splits_are_found_under_the_names_and_wrappers_of_public_data_sets() {
    for expected in [
        ["Training", "", "Testing"],
        ["TRAIN", "Valid", "TEST"],
        ["training_set/training_set", "", "test_set/test_set"],
        ["seg_train/seg_train", "", "seg_test/seg_test"],
        [
            "archive/chest xray/train",
            "archive/chest xray/val",
            "archive/chest xray/test",
        ],
        ["Train Data", "Validation Data", "Test Data"],
        ["trainset", "devset", ""],
        ["train2017", "val2017", ""],
        ["train/images", "val/images", ""],
        ["PublicTrain", "", "PublicTest"],
        ["images", "", ""],
        ["zip/v1.2/images", "", ""],
    ] {
        let tree = tree(
            &Vec::from_iter(expected.into_iter().filter(|it| !it.is_empty())),
            &[],
        );
        let data = tree.write("meta/classes.txt", "ash").open();
        assert_eq!(data.classes(), ["ash", "elm", "oak"], "{expected:?}");
        assert_eq!(folders(&tree, &data), expected);
        assert!(data.warnings().is_empty(), "{:?}", data.warnings());
    }
}

#[test]
fn no_folder_of_images_is_passed_over_in_silence() {
    for (labelled, loose, unused) in [
        (&["train", "val", "valid"][..], &[][..], "\"valid\""),
        (&["train", "extra"], &[], "\"extra\""),
        (&["TRAIN", "TEST", "TEST_SIMPLE"], &[], "\"TEST_SIMPLE\""),
        (
            &["seg_train", "seg_test"],
            &["seg_pred/seg_pred"],
            "\"seg_pred\"",
        ),
        (&["train_images"], &["test_images"], "\"test_images\""),
        (&["train"], &["test/unknown"], "\"test\""),
        (&["train"], &["train"], "1 image"),
    ] {
        let tree = tree(labelled, loose);
        let data = tree.open();
        assert_eq!(folders(&tree, &data)[0], labelled[0]);
        assert!(
            data.warnings().concat().contains(unused),
            "{:?}",
            data.warnings()
        );
    }
}

#[test]
fn classes_may_be_named_like_splits() {
    let names = ["bullet_train", "bus", "test tube", "train"];
    assert_eq!(tree(&[], &names).open().classes(), names);
    // Alone, such names are more likely splits without labels.
    let unlabelled = tree(&[], &["seg_test", "seg_train"]);
    assert_bad_input(ImageData::open(unlabelled.root()), &["no class folders"]);
    let wrapped = tree(&[], &["train/n01/images", "train/n02/images"]).open();
    assert_eq!(wrapped.classes(), ["n01", "n02"]);
}

#[test]
fn classes_that_all_hold_the_same_subfolders_are_doubted_unless_they_are_known() {
    let by_site = tree(&["north", "south"], &[]);
    assert_bad_input(
        ImageData::open(by_site.root()),
        &["\"north\", \"south\"", "\"ash\"", "help: "],
    );
    let known = ImageData::open_with_classes(by_site.root(), &["north".into(), "south".into()]);
    assert!(known.unwrap().warnings().is_empty());

    let splits_inside = tree(&[], &["cat/train", "cat/test", "dog/train", "dog/test"]);
    assert_bad_input(
        ImageData::open(splits_inside.root()),
        &["\"test\", \"train\""],
    );

    let by_year = tree(&[], &["cat/2019", "cat/2020", "dog/2019", "dog/2020"]).open();
    assert_eq!(by_year.classes(), ["cat", "dog"]);
    assert!(by_year.warnings()[0].contains("\"2019\", \"2020\""));
}

#[test]
fn a_class_is_the_same_in_either_unicode_form() {
    let tree = Tree::of(&[
        "train/f/1.png",
        "train/\u{ea}/1.png",
        "val/e\u{302}/1.png",
        "val/f/1.png",
    ]);
    let validation = tree.open().split(Split::Validation).unwrap();
    assert_eq!(Vec::from_iter(validation.labels()), [1, 0]);
    assert!(
        flashover_data::check(&tree.open(), 1)
            .unwrap()
            .problems
            .is_empty()
    );
}
