//! A product's whole way through a card, from its timing to its values, on stand-ins for the
//! driver and cuBLASLt.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod machine;

use std::fs;
use std::path::Path;

use flashover_cuda::backend::{Backend, Launch};
use flashover_cuda::node::{Node, Product, Type, Work};
use flashover_cuda::{Error, native};
use machine::{Machine, on_machine};

const PRODUCT: Product = Product {
    batch: 1,
    rows: 4,
    depth: 7,
    columns: 5,
    transposed: [false; 2],
    bias: false,
    output: Type::F32,
};

fn usual(machine: &mut Machine) {
    machine.driver(13_000);
    machine.libraries("system", 13);
    machine.build("system/libcublasLt.so.13", "cublaslt.c", "", &["cublaslt"]);
}

fn node(product: Product) -> Node {
    Node {
        work: Work::Product(product),
        dtype: Type::F32,
    }
}

/// Small integers, whose sums are exact in any order. The output holds some too.
fn operands(node: &Node) -> Vec<Vec<f32>> {
    (node.operands().iter().enumerate())
        .map(|(seed, it)| (0..it.len).map(|i| ((i * i + seed) % 11) as f32).collect())
        .collect()
}

fn on_card(card: &dyn Backend, node: Node) -> Vec<f32> {
    let engine = card.prepare(&node).unwrap().unwrap();
    let mut values = operands(&node);
    let upload = |values: &Vec<f32>| {
        let address = card.allocate(4 * values.len()).unwrap();
        card.upload(bytemuck::cast_slice(values), address).unwrap();
        address
    };
    let operands: Vec<_> = values.iter().map(upload).collect();
    let (mut output, address) = (values.pop().unwrap(), *operands.last().unwrap());
    let workspace = card.allocate(engine.workspace).unwrap();
    // The stand-in for cuBLASLt does not wait for the stream.
    card.synchronize().unwrap();
    card.run(&[Launch::Node {
        node,
        operands,
        workspace,
    }])
    .unwrap();
    card.download(address, bytemuck::cast_slice_mut(&mut output))
        .unwrap();
    output
}

fn by_definition(product: Product) -> Vec<f32> {
    let Product {
        batch,
        rows,
        depth,
        columns,
        transposed,
        bias,
        ..
    } = product;
    let values = operands(&node(product));
    let factor = |which: usize, matrix, [height, width]: [usize; 2], [y, x]: [usize; 2]| {
        let within = if transposed[which] {
            x * height + y
        } else {
            y * width + x
        };
        values[which][matrix * height * width + within]
    };
    let value = |i: usize| {
        let (matrix, row, column) = (i / columns / rows, i / columns % rows, i % columns);
        let left = |k| factor(0, matrix, [rows, depth], [row, k]);
        let right = |k| factor(1, matrix, [depth, columns], [k, column]);
        let start = if bias { values[2][column] } else { 0.0 };
        (0..depth).fold(start, |sum, k| sum + left(k) * right(k))
    };
    (0..batch * rows * columns).map(value).collect()
}

#[test]
fn products_are_row_major_with_any_transpose_batch_or_bias() {
    on_machine("", usual, || {
        let card = native::open(0, None).unwrap();
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            for (batch, bias) in [(1, false), (1, true), (3, false)] {
                let product = Product {
                    batch,
                    bias,
                    transposed,
                    ..PRODUCT
                };
                assert_eq!(
                    on_card(&*card, node(product)),
                    by_definition(product),
                    "{product:?}"
                );
            }
        }
    });
}

#[test]
fn the_algorithm_that_launches_is_chosen_and_then_needs_no_timing() {
    on_machine("", usual, || {
        let prepare = || {
            let card = native::open(0, Some(Path::new("cache"))).unwrap();
            card.prepare(&node(PRODUCT)).unwrap().unwrap()
        };
        assert_eq!(prepare().workspace, 1024);

        // The stand-in's events measure no time, so any other must come from the file.
        let file = fs::read_dir("cache/engines")
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let text = fs::read_to_string(&file).unwrap();
        fs::write(file, text.replace(r#""seconds":0.0"#, r#""seconds":2.0"#)).unwrap();
        assert_eq!(prepare().seconds, 2.0);
    });
}

#[test]
fn operands_that_do_not_fit_are_out_of_memory_and_the_card_goes_on() {
    on_machine("", usual, || {
        let card = native::open(0, None).unwrap();
        let huge = Product {
            rows: 1 << 20,
            columns: 1 << 20,
            ..PRODUCT
        };
        assert_eq!(card.prepare(&node(huge)), Err(Error::OutOfMemory));
        assert_eq!(on_card(&*card, node(PRODUCT)), by_definition(PRODUCT));
    });
}

#[test]
fn a_launch_needs_a_prepared_node_and_all_of_its_operands() {
    on_machine("", usual, || {
        let (card, node) = (native::open(0, None).unwrap(), node(PRODUCT));
        let launch = [Launch::Node {
            node,
            operands: vec![0; 2],
            workspace: 0,
        }];
        let error = || card.run(&launch).unwrap_err().to_string();
        assert!(error().contains("no engine is prepared"), "{}", error());
        card.prepare(&node).unwrap();
        assert!(error().contains("has 3 operands, not 2"), "{}", error());
    });
}
