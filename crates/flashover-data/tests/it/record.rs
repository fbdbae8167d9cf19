use std::collections::HashSet;
use std::fs;

use flashover_data::{DataRecord, Division, Images, Split};
use proptest::prelude::*;

use crate::common::*;

/// File `n` has the class and the content of `files[n]`.
fn tree_of(files: &[(u8, u8)]) -> Tree {
    let tree = Tree::new();
    for class in 0..3 {
        tree.write(&format!("{class}/a.png"), [class, 0, 1]);
        tree.write(&format!("{class}/b.png"), [class, 0, 2]);
    }
    for (index, (class, content)) in files.iter().enumerate() {
        tree.write(&format!("{class}/{index}.png"), [*content]);
    }
    tree
}

fn divided(tree: &Tree) -> (Division, DataRecord) {
    let division = Division::new(&tree.open(), Split::Train, 0.3, &DataRecord::default()).unwrap();
    let record = DataRecord::new(&division, &DataRecord::default());
    (division, record)
}

fn contents(images: &Images) -> HashSet<Vec<u8>> {
    images.paths().map(|path| fs::read(path).unwrap()).collect()
}

fn files() -> impl Strategy<Value = Vec<(u8, u8)>> {
    proptest::collection::vec((0..3u8, 0..40u8), 0..40)
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn copies_stay_on_one_side_and_a_record_finds_the_same_sides_again(files in files()) {
        let tree = tree_of(&files);
        let (division, record) = divided(&tree);
        let validation = division.validation.unwrap();
        prop_assert!(contents(&division.training).is_disjoint(&contents(&validation)));
        prop_assert_eq!(division.training.len() + validation.len(), files.len() + 6);

        let record = DataRecord::from_bytes(&record.to_bytes()).unwrap();
        let (again, changes) = record.divide(&tree.open(), tree.open().classes()).unwrap();
        prop_assert_eq!(changes.total(), 0);
        prop_assert_eq!(tree.names(&again.training), tree.names(&division.training));
        prop_assert_eq!(tree.names(&again.validation.unwrap()), tree.names(&validation));
    }

    #[test]
    fn added_files_are_counted_and_leave_the_validation_as_it_is(old in files(), new in files()) {
        let (before, after) = (tree_of(&old), tree_of(&[old, new.clone()].concat()));
        let (division, record) = divided(&before);
        let (again, changes) = record.divide(&after.open(), after.open().classes()).unwrap();
        prop_assert_eq!((changes.added, changes.total()), (new.len(), new.len()));
        let held_out = contents(&division.validation.unwrap());
        prop_assert!(contents(&again.training).is_disjoint(&held_out));
        let later = DataRecord::new(&again, &record);
        prop_assert_eq!(later.validation_id(), record.validation_id());
    }

    #[test]
    fn any_bytes_are_a_record_or_an_error(bytes in proptest::collection::vec(any::<u8>(), 0..40)) {
        match DataRecord::from_bytes(&bytes) {
            Ok(record) => prop_assert_eq!(DataRecord::from_bytes(&record.to_bytes()).unwrap(), record),
            Err(error) => prop_assert!(error.is_bad_input()),
        }
    }
}

#[test]
fn large_files_that_differ_in_one_spot_are_no_copies() {
    let tree = Tree::new();
    for (start, spots) in [
        (&b"BM"[..], [9_000, 70_000]),
        (b"\xff\xd8", [50_001, 99_999]),
    ] {
        for spot in spots.into_iter().chain([2]) {
            let mut bytes = [start, &[0; 99_998]].concat();
            bytes[spot] = 1;
            tree.write(&format!("a/{}-{spot}.png", start[0]), bytes);
        }
    }
    let (_, record) = divided(&tree);
    assert_eq!(
        format!("{:?}", record.without_labels()),
        "DataRecord of 6 images"
    );
}

#[test]
fn a_file_that_left_the_run_is_still_known_to_have_trained_it() {
    let tree = tree_of(&[]);
    let (division, record) = divided(&tree);
    let file = division.training.paths().next().unwrap();
    let bytes = fs::read(&file).unwrap();
    fs::remove_file(&file).unwrap();
    let (again, _) = record.divide(&tree.open(), tree.open().classes()).unwrap();
    let later = DataRecord::new(&again, &record).without_labels();
    let elsewhere = Tree::new();
    elsewhere.write("x/1.png", bytes).write("x/2.png", "new");
    assert_eq!(
        elsewhere.names(&later.untrained(&elsewhere.train())),
        ["x/2.png"]
    );
}

#[test]
fn every_beginning_of_an_interleaved_order_has_the_classes_in_proportion() {
    let files: Vec<_> = (0..94)
        .map(|n| (u8::from(n >= 58) + u8::from(n >= 86), n))
        .collect();
    let labels: Vec<_> = tree_of(&files).train().interleaved().labels().collect();
    for count in 1..=100 {
        for (class, share) in [0.6, 0.3, 0.1].into_iter().enumerate() {
            let found = labels[..count]
                .iter()
                .filter(|&&label| label == class)
                .count();
            assert!(
                (found as f64 - share * count as f64).abs() < 2.0,
                "{labels:?}"
            );
        }
    }
}
