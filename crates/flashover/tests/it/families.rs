//! What some architectures need of the commands: auxiliary heads, sizes and dropout.

use flashover::nn::state::StateDict;

use crate::support::Sandbox;

const SMALL: &str = "--image-size 32 -b 4 --limit-train-batches 1 --epochs 1 --seed 1 -p 1";

#[test]
fn auxiliary_heads_add_to_the_loss_and_are_replaced_with_the_head() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "fit data -a googlenet {SMALL} --no-dropout --out run"
    ));
    // Each of the three fresh heads guesses evenly among three classes.
    let (loss, expected) = (sandbox.each_step("run", "train_loss")[0], 1.6 * 3f64.ln());
    assert!((loss - expected).abs() < 0.2, "{loss}");

    sandbox.add_classes("pairs/train", &crate::support::CLASSES[..2], 2);
    sandbox.ok(&format!(
        "fit pairs --weights run {SMALL} --freeze backbone --val-split 0 --out new"
    ));
    let (before, after) = (sandbox.last("run"), sandbox.last("new"));
    let changed: Vec<_> = before
        .keys()
        .filter(|&name| before[name] != after[name])
        .collect();
    let heads = ["aux1.fc2", "aux2.fc2", "fc"]
        .map(|head| ["bias", "weight"].map(|it| format!("{head}.{it}")));
    assert!(
        changed.iter().copied().eq(heads.as_flattened()),
        "{changed:?}"
    );
}

#[test]
fn a_googlenet_saved_without_auxiliary_heads_gives_the_same_loss() {
    let sandbox = Sandbox::new();
    let fitted = sandbox.json(&format!("fit data -a googlenet {SMALL} --out run"));
    sandbox.ok("export run -o whole.safetensors");
    let mut state = StateDict::read(sandbox.path("whole.safetensors")).unwrap();
    assert!(!state.unnest("aux1").is_empty() && !state.unnest("aux2").is_empty());
    state.write(sandbox.path("bare.safetensors")).unwrap();
    let result = sandbox.json("validate data --weights bare.safetensors -b 4");
    assert_eq!(result["loss"], fitted["metrics"]["val_loss"]);
}

#[test]
fn an_image_size_that_the_architecture_cannot_take_exits_2() {
    let sandbox = Sandbox::new();
    sandbox.refuses(
        "fit data -a alexnet --image-size 32",
        &["alexnet", "32 px", "63"],
    );
    sandbox.refuses("summary -a vit_b_16 --image-size 100", &["100 px", "112"]);
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn an_architecture_brings_its_own_preprocessing() {
    let config = Sandbox::new()
        .ok("fit data -a efficientnet_b1 --print-config")
        .stdout;
    for line in ["image_size: 240", "resize: 256", "interpolation: bicubic"] {
        assert!(config.contains(line), "{config}");
    }
}

#[test]
fn a_resumed_run_with_dropout_and_stochastic_depth_equals_an_unbroken_one() {
    let sandbox = Sandbox::new();
    let fit = "fit data -a efficientnet_b0 --image-size 32 -b 8 --epochs 1 --seed 1 -p 1";
    sandbox.ok(&format!("{fit} --out whole"));
    sandbox.ok(&format!("{fit} --out split --max-steps 1"));
    sandbox.ok(&format!("{fit} --out split --resume auto"));
    sandbox.assert_same_run("split", "whole");
    sandbox.ok(&format!("{fit} --out steady --no-dropout"));
    assert!(sandbox.last("steady") != sandbox.last("whole"));
}
