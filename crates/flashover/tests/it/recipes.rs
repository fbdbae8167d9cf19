//! The fast recipes, and the options that they are made of.

use flashover::nn::state::StateDict;

use crate::support::{Sandbox, TINY};

const CIFAR: &str = "fit data --recipe cifar-fast --image-size 12 -b 7 --seed 1 --threads 1 -p 1";

/// Pauses `line` at each of `steps`, and resumes it.
fn assert_resumes(sandbox: &Sandbox, line: &str, steps: &[usize]) {
    sandbox.ok(&format!("{line} --out whole"));
    for step in steps {
        sandbox.ok(&format!("{line} --out run{step} --max-steps {step}"));
        sandbox.ok(&format!("fit --resume auto --out run{step}"));
        sandbox.assert_same_run(&format!("run{step}"), "whole");
    }
}

#[test]
fn cifar_fast_learns_resumes_and_scores_as_validate_does_with_its_views() {
    let sandbox = Sandbox::new();
    assert_resumes(&sandbox, &format!("{CIFAR} --epochs 3"), &[1, 5]);
    let rows = sandbox.metrics("whole");
    let scored: Vec<_> = rows
        .iter()
        .filter(|it| it.contains_key("val_loss"))
        .collect();
    assert_eq!((scored.len(), scored[0]["val_top1"]), (1, 100.0));
    let loss = |views: &str| {
        let result = sandbox.json(&format!(
            "validate data --weights whole --threads 1 {views}"
        ));
        (result["loss"].as_f64().unwrap() - scored[0]["val_loss"]).abs()
    };
    assert!(loss("--tta --tta-shift 1") < 1e-6 && loss("--tta") > 1e-5);

    sandbox.ok("export whole -o model.safetensors");
    let state = StateDict::read(sandbox.path("model.safetensors")).unwrap();
    let values = |name| Vec::from_iter(state.get(name).unwrap().iter::<f32>());
    let filters = values("whiten.weight");
    assert!((filters.iter().zip(&filters[144..])).all(|(a, b)| *a == -b && a.is_finite()));
    assert!(values("stages.1.bn2.weight").iter().all(|&it| it == 1.0));
}

#[test]
fn cifar_fast_knows_its_own_architecture_in_any_case() {
    let line = format!("{CIFAR} -a AirBench --print-config");
    let config = Sandbox::new().ok(&line).stdout;
    assert!(config.contains("optimizer: airbench"), "{config}");
}

#[test]
fn cifar_fast_gives_another_architecture_plain_muon() {
    let sandbox = Sandbox::new();
    let config = sandbox
        .ok(&format!("{CIFAR} -a smallnet --print-config"))
        .stdout;
    for line in ["optimizer: muon", "lr: 0.001", "momentum: 0.9"] {
        assert!(config.contains(line), "{config}");
    }
    sandbox.refuses(
        &format!("{TINY} --optimizer airbench"),
        &["--arch airbench", "muon"],
    );
}

#[test]
fn muon_learns_and_resumes() {
    let sandbox = Sandbox::new();
    assert_resumes(
        &sandbox,
        &format!("{TINY} --optimizer muon --lr 0.01 --epochs 3"),
        &[4],
    );
    let losses = sandbox.each_step("whole", "train_loss");
    assert!(losses[12..].iter().sum::<f64>() < 0.5 * losses[..6].iter().sum::<f64>());
}

#[test]
fn imagenet_fast_resumes_before_during_and_after_its_growth() {
    let sandbox = Sandbox::new();
    let line = format!("{TINY} --recipe imagenet-fast --image-size 32 -b 7 --epochs 4");
    assert_resumes(&sandbox, &line, &[2, 9, 10]);
    let said = sandbox.ok(&format!("{line} --fast-dev-run")).stderr;
    assert!(said.contains("20 px before epoch 3, then 24 px"), "{said}");
    assert!(
        sandbox
            .read("whole/config.yaml")
            .contains("\nimage_size: 32\n")
    );
}

#[test]
fn the_first_epochs_are_those_of_a_run_at_the_start_size() {
    let sandbox = Sandbox::new();
    let options = "--epochs 2 --schedule constant";
    sandbox.fit(&format!("{options} --out small"));
    sandbox.fit(&format!(
        "{options} --image-size 16 --start-size 8 --out grown"
    ));
    let [small, grown] = ["small", "grown"].map(|run| sandbox.each_step(run, "train_loss"));
    assert!(small[..6] == grown[..6] && small[6] != grown[6]);
}

#[test]
fn a_vit_trains_on_the_next_size_that_it_takes() {
    let line = "fit data -a vit_b_32 --image-size 64 --train-size 20 -b 2 --fast-dev-run";
    assert!(Sandbox::new().ok(line).stderr.contains("training at 32 px"));
}

#[test]
fn sizes_that_do_not_grow_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses(
        &format!("{TINY} --start-size 9"),
        &["--start-size 9", "8 px"],
    );
    for ramp in ["0.8,0.5", "0.5"] {
        sandbox.refuses(&format!("{TINY} --resize-ramp {ramp}"), &["--resize-ramp"]);
    }
}
