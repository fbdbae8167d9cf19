use std::fs;

use crate::support::{Sandbox, TINY};

#[test]
fn a_missing_folder_is_named() {
    let sandbox = Sandbox::new();
    sandbox.refuses("fit no/such/folder", &["no/such/folder"]);
    sandbox.refuses("validate nowhere", &["nowhere"]);
    sandbox.refuses("bench train nowhere", &["nowhere"]);
    assert_eq!(sandbox.list(""), ["data"]);
}

#[test]
fn an_empty_class_is_named() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("data/train/mauve")).unwrap();
    sandbox.refuses(TINY, &["mauve"]);
}

#[test]
fn a_class_that_only_validation_has_is_named() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("data/val", &["reds"], 1);
    sandbox.refuses(TINY, &["reds"]);
}

#[test]
fn a_single_class_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("wrapped/images", &["blue"], 5);
    sandbox.refuses("fit wrapped", &["one class", "blue"]);
}

#[test]
fn a_run_folder_among_the_class_folders_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses("fit data/train --out data/train/run", &["--out"]);
    let status = |folder, options| {
        let mut command = sandbox.command(&format!("{} {options}", TINY.replace("data", ".")));
        let output = command.current_dir(sandbox.path(folder)).output().unwrap();
        output.status.code()
    };
    assert_eq!(status("data/train", "--max-steps 1"), Some(2));
    assert_eq!(
        status("data/train", "--max-steps 1 --out ../../run"),
        Some(0)
    );
    assert_eq!(status("data", "--max-steps 1"), Some(0));
    assert_eq!(
        status("data", "--max-steps 2 --resume runs/version_0"),
        Some(0)
    );
    assert_eq!(sandbox.list("data/train"), ["blue", "green", "red"]);
}

#[test]
fn a_broken_image_is_named_or_on_request_skipped() {
    let sandbox = Sandbox::new();
    sandbox.write("data/train/red/3.ppm", b"P6 12 10 255\nshort");
    sandbox.refuses(&format!("{TINY} --epochs 1"), &["3.ppm"]);

    let skipped = sandbox.ok(&format!("{TINY} --epochs 1 --on-bad-image skip"));
    assert!(skipped.stderr.contains("3.ppm"), "{}", skipped.stderr);
    assert!(skipped.stderr.contains("1 unreadable image was skipped"));
    assert!(skipped.stdout.contains("6 steps"), "{}", skipped.stdout);
}

#[test]
fn an_unknown_architecture_gets_the_nearest_name() {
    Sandbox::new().refuses("fit data --arch resnet-50", &["resnet-50", "resnet50"]);
}

#[test]
fn weights_that_do_not_fit_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    sandbox.strip_metadata("run", "plain.safetensors");
    sandbox.write("text.safetensors", "not weights");
    let whole = fs::read(sandbox.path("plain.safetensors")).unwrap();
    sandbox.write("cut.safetensors", &whole[..whole.len() / 2]);

    for command in ["fit data", "validate data", "bench infer"] {
        let refuses = |options: &str, parts: &[&str]| {
            sandbox.refuses(&format!("{command} --weights {options}"), parts);
        };
        refuses("run -a resnet18", &["smallnet", "resnet18"]);
        refuses("plain.safetensors", &["plain.safetensors", "--arch"]);
        refuses("plain.safetensors -a resnet18", &["do not fit resnet18"]);
        refuses("text.safetensors -a smallnet", &["text.safetensors"]);
        refuses("cut.safetensors -a smallnet", &["cut.safetensors"]);
        refuses("absent.safetensors", &["absent.safetensors"]);
    }
    sandbox.refuses("validate data", &["no weights", "--weights"]);
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn options_that_cannot_work_are_refused_before_a_run_begins() {
    let sandbox = Sandbox::new();
    for (options, part) in [
        ("--epochs 0", "--epochs"),
        ("--epochs 2 --start-epoch 3", "epoch"),
        ("--limit-train-batches 1.5", "fraction"),
        ("--max-time 90", "90m"),
        ("--mean 123.7,116.3,103.5", "255"),
        ("--std 1,2", "--std has 2 values"),
        ("--num-classes 2", "3 classes"),
        ("--nesterov --momentum 0", "--nesterov"),
        ("--drop-last -b 22", "21 training images"),
        ("--freeze laer1", "matches no parameter"),
        ("--freeze *", "no parameter to train"),
        ("--monitor val_acc", "val_top1"),
        ("--resume auto", "out"),
        ("--resume absent.safetensors", "absent.safetensors"),
        ("--trainer.devices=300", "at most 256 replicas"),
        ("--precision 64", "bf16-mixed"),
        ("--device tpu", "vulkan"),
    ] {
        sandbox.refuses(&format!("{TINY} {options}"), &[part]);
        assert_eq!(sandbox.list(""), ["data"], "{options}");
    }
}

#[test]
fn a_loss_that_is_not_finite_is_a_failure_that_keeps_finite_weights() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 9 --max-steps 2 --out run");
    let before = sandbox.last("run");
    let outcome = sandbox.run("fit --resume auto --out run --lr 1e38 --weight-decay 1e38");
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert!(sandbox.last("run") == before);
}
