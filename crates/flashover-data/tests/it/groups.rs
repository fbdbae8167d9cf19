use std::collections::{HashMap, HashSet};

use flashover_data::{DataRecord, Division, Images, Split};
use proptest::prelude::*;

use crate::common::*;

/// A table whose rows have a class, a patient and a grey level. Equal levels are copies.
fn write(tree: &Tree, rows: &[(u8, u8, u8)]) {
    let mut table = String::from("id,label,patient\n");
    for (id, (class, patient, level)) in rows.iter().enumerate() {
        tree.write(&format!("images/{patient}-{id}.png"), grey(*level));
        table += &format!("{patient}-{id},{class},{patient}\n");
    }
    tree.write("train.csv", table);
}

fn patients(tree: &Tree, images: &Images) -> HashSet<String> {
    let names = tree.names(images).into_iter();
    names
        .map(|it| it.split('-').next().unwrap().into())
        .collect()
}

/// 40 patients with three images each, of whom a quarter are ill.
fn clinic() -> Vec<(u8, u8, u8)> {
    Vec::from_iter((0..120).map(|id| (u8::from(id / 3 % 4 == 0), id / 3, id)))
}

#[test]
fn a_hold_out_takes_whole_groups_in_the_share_of_each_class() {
    let tree = Tree::new();
    write(&tree, &clinic());
    let data = tree.open().hold_out(0.2).unwrap();
    let [training, held] = [Split::Train, Split::Validation].map(|it| data.split(it).unwrap());
    assert_eq!(held.class_counts(), [18, 6]);
    assert!(patients(&tree, &training).is_disjoint(&patients(&tree, &held)));

    write(&tree, &[(0, 0, 0), (0, 0, 1), (1, 1, 2), (1, 1, 3)]);
    assert_bad_input(tree.open().hold_out(0.2), &["no group", "--group-column"]);
}

#[test]
fn a_later_image_goes_with_its_group() {
    let (tree, nothing) = (Tree::new(), DataRecord::default());
    write(&tree, &clinic());
    let first = Division::new(&tree.open(), Split::Train, 0.2, &nothing).unwrap();
    let (record, held) = (
        DataRecord::new(&first, &nothing),
        patients(&tree, first.validation.as_ref().unwrap()),
    );
    let more = (0..40).map(|patient| (u8::from(patient % 4 == 0), patient, 200 + patient));
    write(&tree, &Vec::from_iter(clinic().into_iter().chain(more)));

    let data = tree.open();
    let (resumed, _) = record.divide(&data, data.classes()).unwrap();
    assert_eq!(resumed.training.len(), 32 * 4);
    assert!(patients(&tree, &resumed.training).is_disjoint(&held));
    assert_eq!(patients(&tree, &record.untrained(&tree.train())), held);
    let next = Division::new(&data, Split::Train, 0.5, &record).unwrap();
    assert!(patients(&tree, &next.validation.unwrap()).is_subset(&held));
}

#[test]
fn folds_are_even_in_each_class_and_need_enough_groups() {
    let tree = Tree::new();
    write(&tree, &clinic());
    let (images, folds) = (tree.train(), tree.train().folds(5).unwrap());
    for fold in 0..5 {
        let own = images.select((0..120).filter(|&it| folds[it] == fold));
        assert_eq!(own.class_counts(), [18, 6]);
    }
    assert_bad_input(images.folds(41), &["40 groups", "41 folds"]);
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn no_group_or_copy_is_parted_whatever_the_order_of_the_rows(
        mut rows in prop::collection::vec((0..3u8, 0..30u8, 0..250u8), 30..60),
        count in 2..5usize,
    ) {
        let mut outcomes = Vec::new();
        for _ in 0..2 {
            let tree = Tree::new();
            write(&tree, &rows);
            let folds = tree.train().folds(count).unwrap();
            prop_assert_eq!(HashSet::<_>::from_iter(&folds).len(), count);
            let held = tree.open().hold_out(0.3).unwrap().split(Split::Validation).unwrap();
            let held = tree.names(&held);
            let is_held = tree.names(&tree.train()).into_iter().map(|it| held.contains(&it));
            let mut sides = HashMap::new();
            for (&(_, patient, level), side) in rows.iter().zip(folds.into_iter().zip(is_held)) {
                for key in [("patient", patient), ("copy", level)] {
                    prop_assert_eq!(*sides.entry(key).or_insert(side), side);
                }
            }
            outcomes.push((sides, DataRecord::id_of(&tree.train())));
            rows.reverse();
        }
        prop_assert_eq!(&outcomes[0], &outcomes[1]);
    }
}

#[test]
fn an_image_that_has_trained_the_first_weights_trains_in_every_fold() {
    let (tree, nothing) = (Tree::new(), DataRecord::default());
    write(&tree, &clinic());
    let data = tree.open();
    let earlier = DataRecord::new(
        &Division::new(&data, Split::Train, 0.5, &nothing).unwrap(),
        &nothing,
    );
    let folds = [0, 1].map(|fold| Division::of_fold(&data, [fold, 2], &earlier).unwrap());
    let held = folds
        .each_ref()
        .map(|it| it.validation.as_ref().unwrap().len());
    assert_eq!(held[0] + held[1], 60);
    let (_, changes) = DataRecord::new(&folds[0], &earlier)
        .divide(&data, data.classes())
        .unwrap();
    assert_eq!((changes.recorded, changes.total()), (120, 0));
}
