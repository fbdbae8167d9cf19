//! Weights under the names that other tools give them.

use flashover::burn::tensor::Device;
use flashover::classifier::{ImageClassifier, ModelCard};
use flashover::models::Architecture;
use flashover::nn::random;
use flashover::nn::state::StateDict;
use serde_json::Value;

use crate::support::Sandbox;

const PREDICT: &str = "predict data/test/red --arch smallnet --logits --weights";

/// Fresh weights, as another tool would hold them.
pub fn fresh(arch: &str, classes: usize, seed: u64) -> StateDict {
    random::seed(seed);
    let card = ModelCard::new(&Architecture::find(arch).unwrap(), classes);
    StateDict::of(&ImageClassifier::new(card, &Device::flex()).unwrap())
}

/// Writes `file` with a smallnet under each prefix. All but the first have other weights.
fn save(sandbox: &Sandbox, file: &str, prefixes: &[&str]) {
    let mut all = StateDict::default();
    for (seed, prefix) in (0..).zip(prefixes) {
        for (name, data) in fresh("smallnet", 3, seed).iter() {
            all.insert(format!("{prefix}{name}"), data.clone());
        }
    }
    all.write(sandbox.path(file)).unwrap();
}

fn edit(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut StateDict)) {
    let mut state = StateDict::read(sandbox.path(file)).unwrap();
    change(&mut state);
    state.write(sandbox.path(file)).unwrap();
}

fn logits(sandbox: &Sandbox, file: &str) -> Value {
    sandbox.json(&format!("{PREDICT} {file}"))["logits"].take()
}

#[test]
fn a_wrapped_model_or_one_in_a_larger_file_gives_the_same_logits() {
    let sandbox = Sandbox::new();
    save(&sandbox, "plain", &[""]);
    let expected = logits(&sandbox, "plain");
    for prefixes in [
        &["module."][..],
        &["_orig_mod."],
        &["module._orig_mod."],
        &["model."],
        &["state_dict.net._orig_mod."],
        &["state_dict_ema.", "state_dict."],
        &["model_ema.module.", "model."],
        &["state_dict.model.", "current_model_state.model."],
    ] {
        save(&sandbox, "wrapped", prefixes);
        if prefixes.len() > 1 {
            edit(&sandbox, "wrapped", |state| {
                state.insert("optimizer.state.0.momentum_buffer", [1.0f32].into());
                state.insert("model_ema.n_averaged", [1i64].into());
            });
        }
        assert_eq!(logits(&sandbox, "wrapped"), expected, "{prefixes:?}");
    }
}

#[test]
fn a_model_with_a_wrapped_part_gives_the_same_logits() {
    let sandbox = Sandbox::new();
    save(&sandbox, "plain", &[""]);
    save(&sandbox, "wrapped", &[""]);
    edit(&sandbox, "wrapped", |state| {
        let stages = state.unnest("stages");
        state.nest("stages.module", stages);
    });
    assert_eq!(logits(&sandbox, "wrapped"), logits(&sandbox, "plain"));
}

#[test]
fn a_file_with_two_equal_candidates_is_refused() {
    let sandbox = Sandbox::new();
    save(&sandbox, "both", &["student.", "teacher."]);
    sandbox.refuses(&format!("{PREDICT} both --json"), &["student.", "teacher."]);
}

#[test]
fn a_mismatch_lists_missing_unexpected_and_misshapen_keys() {
    let sandbox = Sandbox::new();
    save(&sandbox, "odd", &["state_dict.module."]);
    edit(&sandbox, "odd", |state| {
        state.remove("state_dict.module.stages.0.conv1.weight");
        state.insert("state_dict.module.extra.weight", [1.0f32].into());
        state.insert("state_dict.module.fc.bias", [1.0f32; 2].into());
    });
    let parts = [
        "missing: stages.0.conv1.weight",
        "not in the model: extra.weight",
        "wrong shape: fc.bias is [2]",
    ];
    sandbox.refuses(&format!("{PREDICT} odd --json"), &parts);
}

#[test]
fn a_backbone_without_a_head_can_be_fine_tuned_but_not_predict() {
    let sandbox = Sandbox::new();
    save(&sandbox, "backbone", &["state_dict.backbone."]);
    edit(&sandbox, "backbone", |state| {
        state.unnest("state_dict.backbone.fc");
    });
    sandbox.refuses(&format!("{PREDICT} backbone --json"), &["no head"]);
    sandbox.fit("--weights backbone --freeze backbone --epochs 1 --out run");
    let first = "stages.0.conv1.weight";
    let given = fresh("smallnet", 3, 0);
    assert_eq!(
        sandbox.last("run")[first],
        given.get(first).unwrap().as_bytes()
    );
}
