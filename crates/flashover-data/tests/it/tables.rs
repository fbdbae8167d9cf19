use flashover_data::{ImageData, OnBadRow, OpenOptions, Result, Split, Tags, check};
use proptest::prelude::*;

use crate::common::*;

const FILES: [&str; 4] = [
    "images/007.png",
    "images/7.png",
    "images/a b.png",
    "images/d.png",
];
const CLEAN: &str = "id,label\n007,cat\n7,dog\na b,cat\nd,café\n";
const READ: &str =
    "train: images/007.png cat, images/7.png dog, images/a b.png cat, images/d.png café";

/// Each split's files and their classes.
fn contents(tree: &Tree, data: &ImageData) -> String {
    let splits = [Split::Train, Split::Validation, Split::Test];
    let splits = splits.into_iter().filter(|&it| data.has_own(it));
    let lines = splits.map(|split| {
        let images = data.split(split).unwrap();
        let rows = tree
            .names(&images)
            .into_iter()
            .enumerate()
            .map(|(at, name)| {
                let tags = images.tags(at).iter().map(|&it| &*data.classes()[it]);
                format!("{name} {}", Vec::from_iter(tags).join("+"))
            });
        format!("{split}: {}", Vec::from_iter(rows).join(", "))
    });
    Vec::from_iter(lines).join("\n")
}

fn open(tree: &Tree, path: &str, change: impl FnOnce(&mut OpenOptions)) -> Result<ImageData> {
    let mut options = OpenOptions::default();
    change(&mut options);
    ImageData::open_with(tree.path(path), &options)
}

fn read_with(table: impl AsRef<[u8]>, change: impl FnOnce(&mut OpenOptions)) -> Result<String> {
    let tree = Tree::of(&FILES);
    let data = open(tree.write("labels.csv", table), "labels.csv", change)?;
    Ok(contents(&tree, &data))
}

fn read(table: impl AsRef<[u8]>) -> Result<String> {
    read_with(table, |_| ())
}

/// The classes of each of the four images, whose label cells are these.
fn labels(column: &str, cells: [&str; 4], tags: Tags) -> Result<String> {
    let rows = ["007", "7", "a b", "d"].into_iter().zip(cells);
    let rows = String::from_iter(rows.map(|(id, cell)| format!("{id},\"{cell}\"\n")));
    let read = read_with(format!("id,{column}\n{rows}"), |it| it.tags = tags)?;
    let parts = read.split(".png ").skip(1);
    Ok(Vec::from_iter(parts.map(|it| it.split(", images").next().unwrap())).join("/"))
}

#[test]
fn a_table_as_people_save_it_reads_as_the_clean_one() {
    let utf16 = [0xfeff].into_iter().chain(CLEAN.encode_utf16());
    let utf16 = Vec::from_iter(utf16.flat_map(u16::to_le_bytes));
    assert_eq!(read(utf16).unwrap(), READ);
    for table in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace(',', ";").replace('\n', "\r\n")),
        CLEAN.replace(',', "\t").replace('\n', "\r"),
        CLEAN.replace(',', " , ").replace("id , label", "ID,Label"),
        format!("My labels,\n,\nExported:,today\n\n{CLEAN},\n,\n  \n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";").replace('\n', ";\n\n")),
        CLEAN.replace("id,label\n", ""),
        CLEAN.replace("b,cat", "b,Cat."),
        CLEAN.replace("id,label", "what,which"),
        ",label,id,width\n0,cat,007,4\n1,dog,7,4\n2,cat,a b,5\n3,café,d,5\n".into(),
        "path,label\n./images/007.png,cat\nimages\\7.png,dog\nA B.PNG,cat\nimages/d,café\n".into(),
    ] {
        assert_eq!(read(&table).unwrap(), READ, "{table}");
    }
}

#[test]
fn json_lines_label_each_split_of_a_hugging_face_folder() {
    let tree = Tree::of(&["train/1.png", "train/2.png", "test/1.png"]);
    let rows =
        "{\"file_name\": \"1.png\", \"label\": 10}\n\n{\"label\": 9, \"file_name\": \"2.png\"}";
    tree.write("train/metadata.jsonl", rows);
    tree.write(
        "test/metadata.jsonl",
        "{\"file_name\": \"1.png\", \"label\": 9.0}",
    );
    let data = tree.open();
    assert_eq!(data.classes(), ["9", "10"]);
    let expected = "train: train/1.png 10, train/2.png 9\ntest: test/1.png 9";
    assert_eq!(contents(&tree, &data), expected);
    // The test split never steers training.
    assert!(!data.hold_out(0.0).unwrap().has(Split::Validation));
}

#[test]
fn a_competitions_ids_lead_to_the_training_images_alone() {
    let files = [
        "train_images/0.png",
        "train_images/1.png",
        "test_images/0.png",
        "test_images/2.png",
    ];
    let tree = Tree::of(&files);
    tree.write("sample_submission.csv", "id,has_cactus\n0,0\n2,0\n");
    assert_bad_input(ImageData::open(tree.root()), &["no class folders"]);
    assert_bad_input(
        ImageData::open(tree.path("sample_submission.csv")),
        &["placeholders"],
    );

    tree.write("test.csv", "id,width\n0,4\n2,5\n");
    for name in ["labels.csv", "train.csv"] {
        tree.write(name, "id,width,has_cactus\n0,4,1\n1,4,0\n");
        let expected = "train: train_images/0.png 1, train_images/1.png 0";
        assert_eq!(contents(&tree, &tree.open()), expected);
        tree.write(name, "id,width,has_cactus\n0,4,1\n1,4,0\n2,4,0\n");
        assert_bad_input(
            ImageData::open(tree.root()),
            &[name, "row 4", "no image \"2\""],
        );
    }
}

#[test]
fn class_folders_keep_their_meaning_beside_a_table_but_numbered_folders_do_not() {
    for (folders, classes) in [
        (["cat", "dog"], ["cat", "dog"]),
        (["bus", "train"], ["bus", "train"]),
        (["0", "1"], ["0", "1"]),
        (["patient1", "patient2"], ["0", "1"]),
        (["images", "images_2"], ["0", "1"]),
        (
            ["fake_images", "real_images"],
            ["fake_images", "real_images"],
        ),
        (["mask", "no_mask"], ["mask", "no_mask"]),
    ] {
        let files = ["a", "b", "c", "d"].iter().zip(folders.iter().cycle());
        let files = Vec::from_iter(files.map(|(name, folder)| format!("{folder}/{name}.png")));
        let tree = Tree::of(&Vec::from_iter(files.iter().map(String::as_str)));
        tree.write("notes.csv", "\"")
            .write("labels.csv", "id,label\na,0\nb,0\nc,1\nd,1\n");
        let data = tree.open();
        assert_eq!(data.classes(), classes);
        assert_eq!(data.table_summary().is_none(), folders == classes);
        assert_eq!(data.warnings().len(), usize::from(folders == classes));
    }
}

#[test]
fn unclear_columns_are_listed_and_options_settle_them() {
    let table = "a,b,colour,shape\n007,d,red,flat\n7,a b,red,tall\nd,7,blue,flat\n";
    assert_bad_input(
        read(table),
        &["\"a\", \"b\", \"colour\", \"shape\"", "--image-column"],
    );
    let image = |it: &mut OpenOptions| it.image_column = Some("B".into());
    assert_bad_input(
        read_with(table, image),
        &["\"colour\", \"shape\"", "--label-column"],
    );
    let with = |label: &str| {
        read_with(table, |it| {
            image(it);
            it.label_columns = vec![label.into()];
        })
    };
    let expected = "train: images/d.png flat, images/a b.png tall, images/7.png flat";
    assert_eq!(with("shape").unwrap(), expected);
    assert_bad_input(with("size"), &["no column \"size\"", "\"shape\""]);
}

#[test]
fn an_id_that_fits_two_files_is_settled_by_naming_the_folder() {
    let tree = Tree::of(&["large/1.png", "large/2.png", "small/1.png", "small/2.png"]);
    tree.write(
        "t/labels.csv",
        "id,label\nC:\\old\\1.png,a\nC:\\old\\2.png,b\n",
    );
    tree.write("labels.csv", "id,label\n1,a\n2,b\n");
    assert_bad_input(
        open(&tree, "labels.csv", |_| ()),
        &["row 2", "large/1.png", "--images"],
    );
    for table in ["labels.csv", "t/labels.csv"] {
        let data = open(&tree, table, |it| it.images = vec![tree.path("small")]).unwrap();
        assert_eq!(
            contents(&tree, &data),
            "train: small/1.png a, small/2.png b"
        );
    }
}

#[test]
fn a_bad_row_is_named_by_its_number_in_a_spreadsheet() {
    for (rows, parts) in [
        ("7,dog\n07,cat", ["row 6", "no image \"07\""]),
        ("7,dog\nd,", ["row 6", "no label"]),
        ("7,NaN", ["row 5", "no label"]),
        ("7,dog\n007.png,dog", ["row 6", "\"cat\" in row 3"]),
        ("7,dog,cat\nd,dog\na b,dog", ["row 5", "more cells"]),
        ("7,\"dog\nd,cat\n", ["row 5", "never closed"]),
    ] {
        assert_bad_input(
            read(format!("Title\r\nid,label\r\n007,cat\r\n\r\n{rows}")),
            &parts,
        );
    }
    assert_bad_input(read(b"id,label\n7,caf\xe9\n"), &["row 2", "UTF-8"]);
    assert_bad_input(read(""), &["is empty"]);
    assert_bad_input(read("id,label\n"), &["no rows"]);
    assert_bad_input(
        read(format!("{}x\n", "1,".repeat(10_000)).repeat(3)),
        &["10000 columns"],
    );
}

#[test]
fn check_reports_every_bad_row_and_only_missing_files_can_be_skipped() {
    let tree = Tree::of(&FILES);
    tree.write("labels.csv", format!("{CLEAN}gone,cat\n7,dog\n"));
    let skipping = || open(&tree, "", |it| it.on_bad_row = OnBadRow::SkipMissingFiles);
    assert_eq!(contents(&tree, &skipping().unwrap()), READ);
    assert_eq!(skipping().unwrap().warnings().len(), 2);

    tree.write(
        "labels.csv",
        format!("{CLEAN}gone,cat\n7,dog\nd,\n007,dog\n"),
    );
    assert_bad_input(skipping(), &["row 8", "no label"]);
    let data = open(&tree, "", |it| it.on_bad_row = OnBadRow::Report).unwrap();
    let problems = check(&data, 0).unwrap().problems.into_iter();
    let found = Vec::from_iter(problems.map(|it| format!("{} {}", it.kind, it.row.unwrap())));
    assert_eq!(
        found,
        [
            "missing_file 6",
            "missing_label 8",
            "label_conflict 9",
            "duplicate 7"
        ]
    );
}

#[test]
fn a_split_column_is_honoured() {
    let expected = "train: images/007.png a, images/d.png b\nvalidation: images/7.png b";
    for table in [
        "id,label,split\n007,a,Train\n7,b,val\nd,b,train\na b,,test",
        "id,kind,is_valid\n007,a,False\n7,b,True\nd,b,False",
        "id,kind,usage\n007,a,Training\n7,b,dev\nd,b,Training",
    ] {
        assert_eq!(read(table).unwrap(), expected, "{table}");
    }
    assert_bad_input(
        read("id,label,split\n007,a,train\n7,b,later"),
        &["row 3", "\"later\""],
    );
}

#[test]
fn a_group_across_given_splits_is_refused_if_it_was_named_and_reported_if_not() {
    let tree = Tree::of(&FILES);
    tree.write(
        "labels.csv",
        "id,label,split,Patient ID\n007,a,train,p\n7,a,val,p\nd,a,train,q",
    );
    let data = tree.open();
    assert!(
        data.table_summary()
            .unwrap()
            .contains("groups in \"Patient ID\"")
    );
    assert!(data.warnings()[0].contains("1 groups cross splits"));
    assert_eq!(
        check(&data, 0).unwrap().problems[0].kind.to_string(),
        "leak"
    );
    let with = |name: &str| open(&tree, "", |it| it.group_column = Some(name.into()));
    assert_bad_input(with("patient_id"), &["row 3", "\"p\"", "row 2"]);
    assert!(with("none").unwrap().all().unwrap().groups().is_none());
}

#[test]
fn tags_are_split_at_the_columns_own_separator() {
    for cells in [
        ["a;b c", "b c", "a; d", ""],
        ["b c|a", "b c", "d|a|a", ""],
        ["a, b c", "b c", "a,d", ""],
        ["['a', 'b c']", "['b c']", "['a', 'd']", "[]"],
    ] {
        assert_eq!(
            labels("label", cells, Tags::Always).unwrap(),
            "a+b c/b c/a+d/"
        );
    }
    assert_eq!(
        labels("y", ["2 10", "10", "2", "1"], Tags::Detect).unwrap(),
        "2+10/10/2/1"
    );
    assert_eq!(
        labels("y", ["1 0 1", "0 1 0", "0 0 0", "1 1 1"], Tags::Always).unwrap(),
        "0+2/1//0+1+2"
    );
}

#[test]
fn plain_tags_are_never_one_class_unasked_but_names_with_spaces_are() {
    for cells in [
        ["cat dog", "cat", "dog", "dog"],
        ["a;b", "c", "c", "d"],
        ["a b", "b c", "a c", "a b"],
    ] {
        assert_bad_input(
            labels("label", cells, Tags::Refuse),
            &["row 2", "--multi-label"],
        );
        assert_eq!(
            labels("label", cells, Tags::Never).unwrap(),
            cells.join("/")
        );
    }
    for cells in [
        ["hot dog", "not hot dog", "hot dog", "hot dog"],
        ["no tumor", "tumor", "grade 1", "grade 2"],
        ["tench, Tinca tinca", "A", "a", "007"],
    ] {
        assert_eq!(
            labels("label", cells, Tags::Refuse).unwrap(),
            cells.join("/")
        );
    }
}

#[test]
fn columns_of_0_and_1_are_classes_or_tags() {
    let table = "id,rust,person,age\n007,1.0,0.0,31\n7,0,1,45\nd,TRUE,,45\n";
    let expected = "train: images/007.png rust, images/7.png person, images/d.png rust";
    assert_eq!(read(table).unwrap(), expected);
    let table = "id,rust,person\n007,1,1\n7,0,1\nd,0,0\n";
    assert_bad_input(read(table), &["row 2", "--multi-label"]);
    let expected = "train: images/007.png person+rust, images/7.png person, images/d.png ";
    assert_eq!(
        read_with(table, |it| it.tags = Tags::Always).unwrap(),
        expected
    );
    let long = "id,tag\n007,rust\n7,person\n007,person\n";
    let expected = "train: images/007.png person+rust, images/7.png person";
    assert_eq!(
        read_with(long, |it| it.tags = Tags::Always).unwrap(),
        expected
    );
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn any_table_is_read_or_refused_as_bad_input(
        header in "(id|label|tags|split|patient|a|)([,;](id|label|tags|split|patient|a|b|)){0,3}",
        rows in "((7|007|d|x|)([,;](0|1|a|A|a b|a\\|b|train|test|val|\\[\\]|\"|NA|\u{1f}|)){0,3}\n){0,6}",
        tags in prop::sample::select(&[Tags::Refuse, Tags::Never, Tags::Detect, Tags::Always][..]),
    ) {
        let tree = Tree::of(&FILES);
        tree.write("train.csv", format!("{header}\n{rows}"));
        match open(&tree, "", |it| (it.tags, it.on_bad_row) = (tags, OnBadRow::Report)) {
            Ok(data) => prop_assert_eq!(check(&data, 0).unwrap().images, data.all().unwrap().len()),
            Err(error) => prop_assert!(error.is_bad_input(), "{}", error),
        }
    }
}
