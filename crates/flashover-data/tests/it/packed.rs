//! Data sets that keep many images in one file.

use std::fs;
use std::io::Write;
use std::path::Path;

use flashover_data::{Image, ImageData, Pass, Split};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::common::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn read(data: &ImageData, split: Split) -> (Vec<Image>, Vec<usize>) {
    let loader = data.split(split).unwrap().evaluation_loader(unchanged);
    let batch = batches(loader, Pass::evaluation()).unwrap().remove(0);
    (unstack(&batch), batch.labels().into())
}

#[test]
fn the_demo_is_a_balanced_subset_of_fashion_mnist() {
    let demo = ImageData::open("demo").unwrap();
    assert!(demo.is_demo() && !demo.is_cifar());
    assert_eq!(
        (demo.classes()[9].as_str(), demo.native_size()),
        ("Ankle boot", Some(28))
    );
    for (split, each) in [
        (Split::Train, 600),
        (Split::Validation, 100),
        (Split::Test, 100),
    ] {
        let mut counts = [0; 10];
        demo.split(split)
            .unwrap()
            .labels()
            .for_each(|label| counts[label] += 1);
        assert_eq!(counts, [each; 10]);
    }
}

fn idx(shape: &[u32], bytes: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let sides = shape.iter().flat_map(|side| side.to_be_bytes());
    [0, 0, 8, shape.len() as u8]
        .into_iter()
        .chain(sides)
        .chain(bytes)
        .collect()
}

#[test]
fn idx_files_are_read_however_they_were_saved() {
    let plain = <[u8]>::to_vec as fn(&[u8]) -> Vec<u8>;
    for (folder, dash, extension, pack) in [
        ("", "-", "", plain),
        ("", "-", ".gz", gzip),
        ("", "-", ".gz", plain),
        ("mnist/", ".", "", plain),
        ("MNIST/raw/", "-", ".gz", gzip),
    ] {
        let tree = Tree::new();
        for (split, labels) in [("train", [2, 0]), ("t10k", [1, 1])] {
            let name =
                |content, kind| format!("{folder}{split}-{content}{dash}{kind}-ubyte{extension}");
            tree.write(&name("images", "idx3"), pack(&idx(&[2, 2, 3], 0..12)));
            tree.write(&name("labels", "idx1"), pack(&idx(&[2], labels)));
        }
        let data = tree.open();
        assert_eq!(data.classes(), ["0", "1", "2"]);
        let images = [0, 6].map(|first| paint(3, 2, |x, y| [(first + 3 * y + x) as u8; 3]));
        assert_eq!(read(&data, Split::Train), (images.into(), vec![2, 0]));
        assert_eq!(read(&data, Split::Validation).1, [1, 1]);
    }
}

#[test]
fn broken_idx_files_are_bad_input() {
    let good = idx(&[2, 2, 2], 0..8);
    let mut flipped_bit = gzip(&good);
    let sum = flipped_bit.len() - 6;
    flipped_bit[sum] ^= 1;
    for (images, cause) in [
        (idx(&[2, 2, 2], 0..7), "cut short"),
        (idx(&[2, 2, 2], 0..9), "more than its shape"),
        (idx(&[u32::MAX; 3], 0..8), "cut short"),
        (idx(&[2, 0, 2], []), "holds nothing"),
        (idx(&[3, 1, 1], 0..3), "3 images, but"),
        (b"<html></html>".to_vec(), "not an IDX file"),
        (gzip(&good)[..20].to_vec(), "cannot read"),
        (flipped_bit, "checksum"),
        (Vec::new(), "cannot read"),
    ] {
        let tree = Tree::new();
        tree.write("train-images-idx3-ubyte", images)
            .write("train-labels-idx1-ubyte", idx(&[2], 0..2));
        assert_bad_input(
            ImageData::open(tree.root()),
            &["train-images-idx3-ubyte", cause],
        );
    }
    let tree = Tree::new();
    tree.write("train-images-idx3-ubyte", good);
    assert_bad_input(ImageData::open(tree.root()), &["no train-labels"]);
}

type Files = Vec<(String, Vec<u8>)>;

/// Each batch has the two images of the golden pickles.
fn cifar(classes: usize, encoding: &str) -> Files {
    let binary = |coarse: &[u8]| {
        let pixels: Vec<_> = (0..2 * 3072).map(|n| (n % 251) as u8).collect();
        [coarse, &[1], &pixels[..3072], coarse, &[0], &pixels[3072..]].concat()
    };
    let text = b"cat\r\ndog\r\n\r\n".to_vec();
    let pickled = || (golden("cifar/meta"), golden(&format!("cifar/{encoding}")));
    let (meta, extension, (names, batch)) = match (classes, encoding) {
        (10, "binary") => ("batches.meta.txt", ".bin", (text, binary(&[]))),
        (_, "binary") => ("fine_label_names.txt", ".bin", (text, binary(&[19]))),
        (10, _) => ("batches.meta", "", pickled()),
        _ => ("meta", "", pickled()),
    };
    let batches = match classes {
        10 => (1..=5)
            .map(|n| format!("data_batch_{n}"))
            .chain(["test_batch".into()])
            .collect(),
        _ => vec!["train".to_owned(), "test".to_owned()],
    };
    let batches = batches
        .into_iter()
        .map(|name| (name + extension, batch.clone()));
    batches.chain([(meta.into(), names)]).collect()
}

fn archive(folder: &str, files: &Files) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let (mut header, path) = (tar::Header::new_gnu(), format!("{folder}/{name}"));
        // `set_path` refuses the paths that one test is about.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_slice()).unwrap();
    }
    gzip(&builder.into_inner().unwrap())
}

fn unpacked(files: &Files) -> Tree {
    let tree = Tree::new();
    for (name, content) in files {
        tree.write(&format!("cifar/{name}"), content);
    }
    tree
}

#[test]
fn every_edition_of_cifar_is_read_from_its_folder_its_parent_and_its_archive() {
    let byte = |image: usize, channel: usize, x: usize, y: usize| {
        ((3072 * image + 1024 * channel + 32 * y + x) % 251) as u8
    };
    let images = [0, 1].map(|n| {
        paint(32, 32, |x, y| {
            [0, 1, 2].map(|channel| byte(n, channel, x, y))
        })
    });
    for (classes, batches) in [(10, 5), (100, 1)] {
        for encoding in ["python2", "protocol2", "protocol4", "protocol5", "binary"] {
            let files = cifar(classes, encoding);
            let (tree, packed) = (unpacked(&files), Tree::new());
            let name = "cifar-10-python.tar.gz";
            packed.write(name, archive("cifar", &files));
            for path in [
                &tree.path("cifar"),
                tree.root(),
                &packed.path(name),
                packed.root(),
            ] {
                let data = ImageData::open(path).unwrap();
                assert!(data.is_cifar());
                assert_eq!(data.classes(), ["cat", "dog"]);
                assert_eq!(read(&data, Split::Train).1, [1, 0].repeat(batches));
                assert_eq!(read(&data, Split::Test), (images.to_vec(), vec![1, 0]));
            }
        }
    }
}

#[test]
fn an_archives_paths_are_never_written_to() {
    let tree = Tree::new();
    for folder in ["..", tree.path("absolute").to_str().unwrap()] {
        tree.write("in/cifar.tar.gz", archive(folder, &cifar(100, "binary")));
        assert_eq!(
            ImageData::open(tree.path("in/cifar.tar.gz"))
                .unwrap()
                .classes()
                .len(),
            2
        );
        let entries = |folder: &Path| fs::read_dir(folder).unwrap().count();
        assert_eq!((entries(tree.root()), entries(&tree.path("in"))), (1, 1));
    }
}

#[test]
fn nothing_in_a_pickle_is_run() {
    let tree = unpacked(&cifar(100, "python2"));
    let marker = tree.path("made-by-the-pickle");
    let path = marker.to_str().unwrap().as_bytes();
    let len = (path.len() as u32).to_le_bytes();
    tree.write(
        "cifar/train",
        [b"\x80\x02cos\nmkdir\nX", &len[..], path, b"\x85R."].concat(),
    );
    assert_bad_input(ImageData::open(tree.root()), &["cifar/train", "no entry"]);
    assert!(!marker.exists());
}

#[test]
fn broken_cifar_files_are_bad_input() {
    for encoding in ["python2", "binary"] {
        let files = cifar(10, encoding);
        let (name, content) = &files[2];
        let tree = unpacked(&files);
        for len in [0, 100, 4000] {
            tree.write(&format!("cifar/{name}"), &content[..len]);
            assert_bad_input(ImageData::open(tree.root()), &[name]);
        }
        fs::remove_file(tree.path(&format!("cifar/{name}"))).unwrap();
        assert_bad_input(ImageData::open(tree.root()), &[name]);

        let whole = archive("cifar", &files);
        for content in [
            &whole[..whole.len() / 2],
            &whole[..whole.len() - 3],
            &[b'x'; 2000],
            &[],
        ] {
            tree.write("cut.tar.gz", content);
            assert_bad_input(ImageData::open(tree.path("cut.tar.gz")), &["cut.tar.gz"]);
        }
    }
    let tree = unpacked(&cifar(10, "binary"));
    tree.write("cifar/batches.meta.txt", "cat\n");
    assert_bad_input(ImageData::open(tree.root()), &["the label 1"]);
}

#[test]
fn a_folder_of_several_data_sets_asks_for_one() {
    let tree = unpacked(&cifar(10, "binary"));
    tree.write("MNIST/raw/train-images-idx3-ubyte", "");
    assert_bad_input(
        ImageData::open(tree.root()),
        &["more than one", "MNIST/raw", "cifar"],
    );
}
