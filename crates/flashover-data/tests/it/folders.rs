use std::collections::BTreeSet;

use flashover_data::{ImageData, Images, Pass, Split};
use image::ImageFormat;

use crate::common::*;

fn labels(images: &Images) -> Vec<usize> {
    images.labels().collect()
}

#[test]
fn classes_and_files_are_in_torchvisions_order() {
    let tree = Tree::of(&[
        "a/z.png",
        "a/in/b.png",
        "a/in-1/a.png",
        "a/in/deep/a.png",
        "B/9.png",
        "B/10.png",
    ]);
    assert_eq!(tree.open().classes(), ["B", "a"]);
    let order = [
        "B/10.png",
        "B/9.png",
        "a/z.png",
        "a/in/b.png",
        "a/in-1/a.png",
        "a/in/deep/a.png",
    ];
    assert_eq!(tree.names(&tree.train()), order);
    assert_eq!(labels(&tree.train()), [0, 0, 1, 1, 1, 1]);
}

#[test]
fn odd_names_read_like_any_other() {
    let tree = Tree::of(&[
        "crème brûlée/a b.JPEG",
        "crème brûlée/no extension",
        "猫/写真.PnG",
    ]);
    let batch = &batches(
        tree.train().evaluation_loader(unchanged),
        Pass::evaluation(),
    )
    .unwrap()[0];
    assert_eq!(
        unstack(batch)
            .iter()
            .map(|image| image.pixels()[0])
            .collect::<Vec<_>>(),
        [0, 1, 2]
    );
    assert_eq!(batch.labels(), [0, 0, 1]);
}

#[test]
#[cfg(unix)]
fn links_are_followed_and_a_loop_ends() {
    use std::os::unix::fs::symlink;

    let (tree, elsewhere) = (Tree::of(&["a/1.png"]), Tree::of(&["b/1.png", "2.png"]));
    symlink(elsewhere.path("b"), tree.path("b")).unwrap();
    symlink(elsewhere.path("2.png"), tree.path("a/2.png")).unwrap();
    symlink(tree.path("a"), tree.path("a/loop")).unwrap();
    symlink("nowhere", tree.path("a/notes.txt")).unwrap();
    assert_eq!(tree.names(&tree.train()), ["a/1.png", "a/2.png", "b/1.png"]);

    symlink("nowhere", tree.path("a/gone.png")).unwrap();
    let loader = tree.train().evaluation_loader(unchanged);
    assert_bad_input(batches(loader, Pass::evaluation()), &["a/gone.png"]);
}

#[test]
fn litter_is_never_a_class_or_an_image() {
    let tree = Tree::of(&[
        "train/a/1.png",
        "train/a/._1.png",
        "train/a/.ipynb_checkpoints/1-checkpoint.png",
        "train/a/@eaDir/1.png/SYNOPHOTO_THUMB_S.jpg",
        "train/.ipynb_checkpoints/",
        "train/__MACOSX/a/1.png",
        "train/$RECYCLE.BIN/1.png",
        "train/lost+found/",
        "train/__pycache__/",
        "__MACOSX/train/a/1.png",
    ]);
    for name in [
        ".DS_Store",
        "a/.DS_Store",
        "a/Thumbs.db",
        "a/desktop.ini",
        "a/README",
        "a/1.xml",
    ] {
        tree.write(&format!("train/{name}"), "text");
    }
    assert_eq!(tree.open().classes(), ["a"]);
    assert_eq!(tree.names(&tree.train()), ["train/a/1.png"]);
}

#[test]
fn labels_keep_trains_numbers_when_validation_lacks_a_class() {
    for val in ["val", "valid", "validation", "Val"] {
        let (b, c) = (format!("{val}/b/"), format!("{val}/c/1.png"));
        let tree = Tree::of(&["train/a/1.png", "train/b/1.png", "train/c/1.png", &b, &c]);
        assert_eq!(labels(&tree.open().split(Split::Validation).unwrap()), [2]);
        assert_bad_input(
            tree.open().split(Split::Test),
            &["no test split", "train and validation"],
        );
    }
}

#[test]
fn a_class_only_in_validation_is_an_error_that_suggests_the_near_one() {
    let tree = Tree::of(&["train/rose/1.png", "train/tulip/1.png", "val/tulips/1.png"]);
    assert_bad_input(
        tree.open().split(Split::Validation),
        &["val has the class \"tulips\"", "has \"tulip\""],
    );
}

#[test]
fn validation_is_held_out_of_training_rather_than_taken_from_the_test_split() {
    let tree = Tree::of(&["train/a/1.png", "train/a/2.png", "test/a/1.png"]);
    let names = |split| tree.names(&tree.open().hold_out(0.5).unwrap().split(split).unwrap());
    assert!(names(Split::Validation)[0].starts_with("train/a/"));
    assert_eq!(names(Split::Test), ["test/a/1.png"]);
    assert!(!tree.open().hold_out(0.0).unwrap().has(Split::Validation));
    tree.write("val/a/1.png", grey(9));
    assert_eq!(names(Split::Validation), ["val/a/1.png"]);
}

#[test]
fn a_test_folder_without_labels_is_no_split() {
    let tree = Tree::of(&["train/a/1.png", "train/a/2.png", "test/1.png"]);
    let data = tree.open().hold_out(0.5).unwrap();
    assert!(!data.has(Split::Test));
    assert!(tree.names(&data.split(Split::Validation).unwrap())[0].starts_with("train/a/"));
}

#[test]
fn a_class_may_be_called_train() {
    assert_eq!(
        Tree::of(&["bus/1.png", "train/1.png"]).open().classes(),
        ["bus", "train"]
    );
}

#[test]
fn a_validation_folder_alone_can_be_evaluated() {
    let data = Tree::of(&["val/a/1.png"]);
    assert_eq!(data.open().split(Split::Validation).unwrap().len(), 1);
    assert_bad_input(data.open().split(Split::Train), &["no train split"]);
}

#[test]
fn faults_of_the_layout_name_the_folder() {
    let train = |paths: &[&str]| {
        let tree = Tree::of(paths);
        ImageData::open(tree.root())?.split(Split::Train)
    };
    assert_bad_input(train(&["a/1.png", "empty/"]), &["empty has no images"]);
    assert_bad_input(train(&["1.png"]), &["no class folders", "help: "]);
    assert_bad_input(
        train(&["train/1.png", "val/1.png"]),
        &["train has no class folders"],
    );
    assert_bad_input(train(&[]), &["no class folders"]);
    let tree = Tree::of(&["train/a/1.png", "val/1.png"]);
    assert_bad_input(
        tree.open().split(Split::Validation),
        &["val has no class folders"],
    );
    assert_bad_input(ImageData::open(tree.path("missing")), &["missing"]);
    assert_bad_input(
        ImageData::open(tree.path("val/1.png")),
        &["neither a folder"],
    );
}

fn flat(counts: [usize; 3]) -> Tree {
    let tree = Tree::new();
    for (class, count) in ["a", "b", "c"].iter().zip(counts) {
        for n in 0..count {
            tree.write(&format!("{class}/{n}.png"), "");
        }
    }
    tree
}

fn held_out(tree: &Tree) -> [BTreeSet<String>; 2] {
    let data = tree.open().hold_out(0.1).unwrap();
    let names = |split| {
        tree.names(&data.split(split).unwrap())
            .into_iter()
            .collect()
    };
    [Split::Train, Split::Validation].map(names)
}

#[test]
fn a_share_of_each_class_is_held_out() {
    let tree = flat([30, 2, 1]);
    let [train, validation] = held_out(&tree);
    // Pinned, since a resumed run must find the split that it started with.
    assert_eq!(
        Vec::from_iter(&validation),
        ["a/0.png", "a/26.png", "a/5.png", "b/1.png"]
    );
    assert_eq!(train.len(), 29);
    assert!(train.is_disjoint(&validation));
    for split in [Split::Validation, Split::Test] {
        assert_eq!(tree.open().split(split).unwrap().len(), 33);
    }
}

#[test]
fn an_added_file_moves_at_most_one_other_between_the_splits() {
    let tree = flat([40, 5, 5]);
    for n in 0..30 {
        let [_, before] = held_out(&tree);
        let added = format!("a/new-{n}.png");
        let [_, mut after] = held_out(tree.write(&added, ""));
        after.remove(&added);
        assert!(before.symmetric_difference(&after).count() <= 1);
    }
}

#[test]
fn a_share_that_cannot_be_held_out_is_refused() {
    let tree = flat([1, 1, 1]);
    for share in [-0.1, 1.0, f64::NAN] {
        assert_bad_input(tree.open().hold_out(share), &["from 0 to below 1"]);
    }
    assert_bad_input(tree.open().hold_out(0.1), &["--val-split 0"]);
    assert!(!tree.open().hold_out(0.0).unwrap().has(Split::Validation));
}

#[test]
fn labels_are_matched_to_a_models_classes_by_name() {
    let tree = Tree::of(&["cat/1.png", "dog/1.png"]);
    let classes = ["dog", "ant", "cat"].map(String::from);
    let relabelled = tree.train().relabel(&classes).unwrap();
    assert_eq!(
        (labels(&relabelled), relabelled.classes()),
        (vec![2, 0], &classes[..])
    );
    assert_bad_input(
        tree.train().relabel(&["Cats", "dog"].map(String::from)),
        &["\"cat\"", "has \"Cats\""],
    );
}

#[test]
fn the_native_size_is_the_typical_longer_side() {
    let tree = Tree::new();
    assert_eq!(tree.write("a/broken.png", "").open().native_size(), None);
    for (name, width, height) in [
        ("a/1.png", 20, 32),
        ("a/2.png", 32, 32),
        ("b/1.png", 300, 9),
    ] {
        tree.write(name, encode(&waves(width, height), ImageFormat::Png));
    }
    assert_eq!(tree.open().native_size(), Some(32));
}

#[test]
fn resolving_keeps_names_and_makes_paths_absolute() {
    for name in ["demo", "cifar10", "cifar100", "mnist", "fashion-mnist"] {
        assert_eq!(ImageData::resolve(name).to_str(), Some(name));
    }
    assert!(ImageData::resolve("./demo").is_absolute());
}
