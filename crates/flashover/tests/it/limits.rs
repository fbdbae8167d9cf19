//! Small files that claim huge sizes or deep nesting, given to a binary with little memory.

use std::fs::File;
use std::io::{Cursor, Write};
use std::process::Command;

use flashover::nn::state::StateDict;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox};

const MIB: usize = 1 << 20;
const DEEP: usize = 200_000;

/// Runs `line` in 512 MiB of address space, and for at most 20 s of its own on a core.
fn capped(sandbox: &Sandbox, line: &str) -> Outcome {
    let mut shell = Command::new("sh");
    let script = "ulimit -c 0 && ulimit -v 524288 && ulimit -t 20 && exec \"$@\"";
    shell.args(["-c", script, "sh", env!("CARGO_BIN_EXE_flashover")]);
    shell.envs([crate::support::NO_CARDS]);
    shell.args(line.split_whitespace());
    // Each thread takes address space, whatever it does.
    shell
        .env("RAYON_NUM_THREADS", "1")
        .env("MALLOC_ARENA_MAX", "1");
    shell.current_dir(sandbox.path("")).output().unwrap().into()
}

/// Saves each file as `name` in turn, and expects `line` to refuse it for its cause.
#[track_caller]
fn assert_refused<const N: usize>(
    sandbox: &Sandbox,
    line: &str,
    name: &str,
    files: [(Vec<u8>, &str); N],
) {
    for (file, cause) in files {
        sandbox.write(name, file);
        capped(sandbox, line).assert_refused(&format!("{line} ({cause})"), &[cause]);
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A gzip file of 4 MB that holds `start` and then 4 GiB of zeros.
fn gzip_bomb(start: &[u8]) -> Vec<u8> {
    [gzip(start), gzip(&vec![0; MIB]).repeat(4096)].concat()
}

fn nested_json() -> String {
    "[".repeat(DEEP) + &"]".repeat(DEEP)
}

fn safetensors(header: impl ToString) -> Vec<u8> {
    let header = header.to_string();
    [&header.len().to_le_bytes(), header.as_bytes()].concat()
}

/// A pickle of lists that each hold the one before twice, 2⁶⁰ items in all.
fn memo_bomb() -> Vec<u8> {
    let levels = (0..60).flat_map(|n| [b'h', n, b'h', n, 0x86, b'q', n + 1]);
    let bomb = b"\x80\x02]q\x00".iter().copied().chain(levels);
    bomb.chain(*b".").collect()
}

fn nested_pickle() -> Vec<u8> {
    [&b"\x80\x02N"[..], &[0x85; DEEP], b"."].concat()
}

fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    for (name, content) in entries {
        let options = options.compression_method(zip::CompressionMethod::DEFLATE);
        archive.start_file(*name, options).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn the_cap_leaves_room_for_real_work() {
    let sandbox = Sandbox::new();
    let line = format!("{} -j 1 --epochs 1 --out run", crate::support::TINY);
    for line in [&*line, "predict data --weights run -j 1", "report run"] {
        let outcome = capped(&sandbox, line);
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    }
}

const PREDICT: &str = "predict data/test -j 1 -a smallnet --weights weights";

#[test]
fn safetensors_files() {
    let tensor = |shape: [u64; 2]| {
        let offsets = [0, 4 * shape[0] * shape[1]];
        safetensors(
            json!({ "fc.weight": { "dtype": "F32", "shape": shape, "data_offsets": offsets } }),
        )
    };
    let header =
        |text: &str| safetensors(json!({ "__metadata__": { "flashover_checkpoint": text } }));
    let files = [
        (
            [&u64::MAX.to_le_bytes()[..], b"{}"].concat(),
            "header claims",
        ),
        (
            [&99_000_000u64.to_le_bytes()[..], b"{}"].concat(),
            "cut short",
        ),
        (tensor([1 << 20, 1 << 20]), "cut short"),
        (tensor([1 << 40, 0]), "no head"),
        (
            safetensors(format!("{{\"a\":{}}}", nested_json())),
            "not a whole",
        ),
        (header(&nested_json()), "recursion limit"),
    ];
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, PREDICT, "weights", files);

    // The file system stores none of the zeros.
    sandbox.write("weights", safetensors("{}"));
    let file = File::options().write(true).open(sandbox.path("weights"));
    file.unwrap().set_len(1 << 30).unwrap();
    capped(&sandbox, PREDICT).assert_refused(PREDICT, &["after its last tensor"]);
}

#[test]
fn pytorch_files() {
    // One float, seen as two billion.
    let expanded = b"\x80\x02}U\x01wctorch._utils\n_rebuild_tensor_v2\n\
        ((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x01tQ\
        K\x00J\xff\xff\xff\x7f\x85K\x00\x85\x89}tRs.";
    let archive = |pickle: &[u8]| zip(&[("a/data.pkl", pickle), ("a/data/0", &[0; 4])]);
    // The same float, in a list under the memo's key 0, and then under 2⁶⁰ names.
    let single = b"\x80\x02ctorch._utils\n_rebuild_tensor\n\
        ((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x01tQK\x00))tR\x85q\x00";
    let renamed = [&single[..], &memo_bomb()[5..]].concat();
    let repeated = |instructions: &[u8]| instructions.repeat(32 * MIB / instructions.len());
    let files = [
        (archive(expanded), "tensors claim"),
        (archive(&renamed), "memo bomb"),
        (repeated(b"]"), "4000000 values"),
        (repeated(b"NNR"), "4000000 values"),
        (repeated(b"N("), "16000000 instructions"),
        (b"\x80\x02Nr\xff\xff\xff\xff.".into(), "4000000 values"),
        // A list that holds itself.
        (b"\x80\x02]q\x00h\x00a.".into(), "no tensors"),
        (archive(&vec![b'N'; 32 * MIB]), "entries claim"),
        (archive(&memo_bomb()), "memo bomb"),
        (archive(&nested_pickle()), "nesting"),
        (nested_pickle(), "nesting"),
        (b"\x80\x02X\xff\xff\xff\xffabc".into(), "whole PyTorch file"),
    ];
    assert_refused(&Sandbox::new(), PREDICT, "weights", files);
}

#[test]
fn an_exports_metadata() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    sandbox.ok("export run -o model.safetensors");
    let export = StateDict::read(sandbox.path("model.safetensors")).unwrap();
    let with = |key: &str, text: String| {
        let mut export = export.clone();
        export.metadata_mut().insert(key.into(), text);
        export.write(sandbox.path("weights")).unwrap();
        std::fs::read(sandbox.path("weights")).unwrap()
    };
    let input = |key: &str, side: u64| {
        let mut input: Value = export.metadata()["preprocessing"].parse().unwrap();
        input[key] = side.into();
        with("preprocessing", input.to_string())
    };
    let files = [
        (input("image_size", 1 << 40), "8192"),
        (input("resize", 1 << 40), "8192"),
        (input("image_size", 8192), "billion pixels"),
        (with("classes", nested_json()), "\"classes\" is damaged"),
    ];
    let line = "predict data -j 1 --weights weights";
    assert_refused(&sandbox, line, "weights", files);

    // The head gives the number of classes.
    with("num_classes", u64::MAX.to_string());
    assert_eq!(capped(&sandbox, line).status, Some(0));
    flashover::classifier::Classifier::load(sandbox.path("weights")).unwrap();
}

/// Lists that each hold the one before nine times.
fn alias_bomb() -> String {
    let level = |n: usize| format!("  a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    (1..30)
        .map(level)
        .fold("model:\n  a0: &a0 [x]\n".into(), |text, level| {
            text + &level
        })
}

fn yaml_bombs() -> [(Vec<u8>, &'static str); 4] {
    let long = "x".repeat(MIB / 2);
    [
        alias_bomb(),
        format!("arch: &a {long}\nfreeze: [{}]", "*a,".repeat(5000)),
        format!("model: {}", nested_json()),
        "- ".repeat(DEEP),
    ]
    .map(|text| (text.into(), "config.yaml"))
}

#[test]
fn configs() {
    let (sandbox, line) = (Sandbox::new(), "fit data -j 1 -c config.yaml");
    assert_refused(&sandbox, line, "config.yaml", yaml_bombs());
    let keys: String = (0..4000).map(|n| format!("k{n}: 1,")).collect();
    let braces = |depth| format!("freeze: '{}a{}'", "{a,".repeat(depth), "}".repeat(depth));
    let small = "\narch: smallnet\nimage_size: 8";
    let files = [
        (
            format!("? {}\n: {{{keys}}}", "x".repeat(MIB / 2)),
            "256 bytes",
        ),
        ("# a comment\n".repeat(MIB), "config.yaml"),
        ("image_size: 1000000".into(), "8192"),
        ("image_size: 8192".into(), "billion pixels"),
        ("num_classes: 1000000000".into(), "1000000"),
        ("workers: 60000".into(), "4096"),
        ("threads: 60000".into(), "4096"),
        (braces(100_000) + small, "4096 bytes"),
        (braces(1000) + small, "parsing glob"),
    ];
    let files = files.map(|(text, cause)| (text.into(), cause));
    assert_refused(&sandbox, line, "config.yaml", files);
}

#[test]
fn a_run_folders_files_cost_only_their_sections_of_the_report() {
    let sandbox = Sandbox::new();
    let json = format!(
        "{{\"version\": 1, \"parts\": {0}, \"classes\": {0}}}",
        nested_json()
    );
    for name in ["mistakes.json", "timing.json"] {
        sandbox.write(&format!("run/{name}"), &json);
    }
    for (config, _) in yaml_bombs() {
        sandbox.write("run/config.yaml", config);
        let Outcome { status, stderr, .. } = capped(&sandbox, "report run");
        assert_eq!(
            (status, stderr.matches("warning").count()),
            (Some(0), 3),
            "{stderr}"
        );
    }
}

fn png(side: u32, chunks: &[(&[u8; 4], &[u8])]) -> Vec<u8> {
    let side = side.to_be_bytes();
    let header = [&side[..], &side, &[16, 6, 0, 0, 0]].concat();
    let mut file = b"\x89PNG\r\n\x1a\n".to_vec();
    for (kind, data) in [(b"IHDR", &header[..])].iter().chain(chunks) {
        let (chunk, mut sum) = ([&kind[..], data].concat(), flate2::Crc::new());
        sum.update(&chunk);
        let len = (data.len() as u32).to_be_bytes();
        file.extend([&len[..], &chunk, &sum.sum().to_be_bytes()].concat());
    }
    file
}

#[test]
fn images() {
    let jpeg = |kind: u8| {
        let frame = [0xff, kind, 0, 11, 8, 0x4e, 0x20, 0x4e, 0x20, 1, 1, 0x11, 0];
        let scan = b"\xff\xda\0\x08\x01\x01\0\0\x3f\0\xff\xd9";
        [&b"\xff\xd8"[..], &frame, scan].concat()
    };
    let gif = |screen: u16, frame: u16| {
        let [screen, frame] = [screen, frame].map(|side| side.to_le_bytes().repeat(2));
        let palette = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0";
        [
            &b"GIF89a"[..],
            &screen,
            palette,
            &frame,
            b"\0\x02\x02\x44\x01\0;",
        ]
        .concat()
    };
    // A profile that inflates to 1 GiB: one block of deflate, again and again.
    let mut encoder = ZlibEncoder::new(b"name\0\0".to_vec(), Compression::best());
    let mut ends = Vec::new();
    for _ in 0..2 {
        encoder.write_all(&vec![0; MIB]).unwrap();
        encoder.flush().unwrap();
        ends.push(encoder.get_ref().len());
    }
    let (start, block) = encoder.get_ref().split_at(ends[0]);
    let profile = [start, &block.repeat(1024)].concat();
    let files = [
        (jpeg(0xc0), "too many for a file"),
        (jpeg(0xc2), "too many for a file"),
        (png(20_000, &[(b"IDAT", b"")]), "too many for a file"),
        (png(100_000, &[(b"IDAT", b"")]), "500 million"),
        (png(1, &[(b"iCCP", &profile), (b"IDAT", b"")]), "image"),
        (gif(20_000, 1), "too many for a file"),
        (gif(1, 40_000), "limit"),
        (b"P6 20000 20000 65535 ".into(), "too many for a file"),
    ];
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    assert_refused(&sandbox, "predict image -j 1 --weights run", "image", files);
}

#[test]
fn idx_files() {
    let header = |side: u32| [&[0, 0, 8, 3], &side.to_be_bytes().repeat(3)[..]].concat();
    let sandbox = Sandbox::new();
    sandbox.write("idx/train-labels-idx1-ubyte", [0, 0, 8, 1, 0, 0, 0, 1, 0]);
    let files = [
        (header(2000), "cut short"),
        (header(u32::MAX), "cut short"),
        (gzip_bomb(&header(2000)), "times its size"),
    ];
    assert_refused(&sandbox, "check idx", "idx/train-images-idx3-ubyte", files);
}

#[test]
fn cifar_files() {
    let sandbox = Sandbox::new();
    sandbox.write("cifar/meta", b"\x80\x02}U\x10fine_label_names]U\x03catas.");
    let files = [
        (memo_bomb(), "no entry"),
        (nested_pickle(), "no entry"),
        (vec![b']'; 32 * MIB], "longer than any"),
        (
            b"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\x7f".into(),
            "not a whole",
        ),
    ];
    assert_refused(&sandbox, "check cifar", "cifar/train", files);
    let names = [(vec![b']'; MIB], "class names")];
    assert_refused(&sandbox, "check cifar", "cifar/meta", names);

    let member = |name: &str, kind: tar::EntryType, size: u64| {
        let mut header = tar::Header::new_gnu();
        header.set_path(name).unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        gzip_bomb(header.as_bytes())
    };
    use tar::EntryType::{GNULongName, Regular};
    let files = [
        (member("train", Regular, 1 << 40), "not CIFAR"),
        (member("train", Regular, 500 << 20), "times its size"),
        (member("other", Regular, 500 << 20), "times its size"),
        (member("name", GNULongName, 1 << 40), "times its size"),
    ];
    assert_refused(&sandbox, "check cifar.tar.gz", "cifar.tar.gz", files);
}
