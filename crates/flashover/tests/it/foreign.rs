//! Weights under the names that other tools give them.

use flashover::burn::tensor::{Device, TensorData};
use flashover::classifier::{ImageClassifier, ModelCard, Weights};
use flashover::models::Architecture;
use flashover::nn::random;
use flashover::nn::state::StateDict;
use flashover::train::is_bad_input;
use serde_json::Value;

use crate::support::Sandbox;

const PREDICT: &str = "predict data/test/red --arch smallnet --logits --weights";

/// Fresh weights, as another tool would hold them.
pub fn fresh(arch: &str, classes: usize, seed: u64) -> StateDict {
    StateDict::of(&classifier(arch, classes, seed))
}

fn classifier(arch: &str, classes: usize, seed: u64) -> ImageClassifier {
    random::seed(seed);
    let card = ModelCard::new(&Architecture::find(arch).unwrap(), classes);
    ImageClassifier::new(card, &Device::flex()).unwrap()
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

/// Tensors by name and shape.
type Shapes<'a> = &'a [(&'a str, &'a [usize])];

/// A model of 3 classes, and a file that is built around its tensors.
struct Case {
    sandbox: Sandbox,
    architecture: Architecture,
    model: StateDict,
    file: StateDict,
}

impl Case {
    /// The backbone is under `prefix`, and the head is the module `head`, if that is not empty.
    fn new(arch: &str, prefix: &str, head: &str) -> Self {
        let mut case = Self {
            sandbox: Sandbox::new(),
            architecture: Architecture::find(arch).unwrap(),
            model: fresh(arch, 3, 0),
            file: StateDict::default(),
        };
        case.add_model(&case.model.clone(), prefix, head);
        case
    }

    fn add_model(&mut self, model: &StateDict, prefix: &str, head: &str) {
        let mut backbone = model.clone();
        let own = backbone.unnest(self.architecture.heads()[0]);
        if !head.is_empty() {
            self.file.nest(head, own);
        }
        for (name, data) in backbone.iter() {
            self.file.insert(format!("{prefix}{name}"), data.clone());
        }
    }

    fn with(mut self, tensors: Shapes) -> Self {
        for &(name, shape) in tensors {
            let values = vec![0.5f32; shape.iter().product()];
            (self.file).insert(name, TensorData::new(values, shape.to_vec()));
        }
        self
    }

    fn weights(&self) -> Weights {
        self.file.write(self.sandbox.path("weights")).unwrap();
        Weights::read(self.sandbox.path("weights")).unwrap()
    }

    fn blank(&self, classes: usize) -> ImageClassifier {
        classifier(self.architecture.name(), classes, 9)
    }

    #[track_caller]
    fn loaded(&self) -> StateDict {
        assert_eq!(self.weights().num_classes(&self.architecture).unwrap(), 3);
        StateDict::of(&self.weights().load_into(self.blank(3)).unwrap())
    }

    #[track_caller]
    fn assert_loads(&self) {
        assert!(self.loaded() == self.model);
    }

    /// Asserts that exactly `keys` stop a prediction, and that the backbone loads without them.
    #[track_caller]
    fn assert_left_over(&self, keys: &[&str]) {
        let mut keys = keys.to_vec();
        let mut dropped = self.weights().head_keys(&self.architecture);
        keys.sort();
        dropped.sort();
        assert_eq!(dropped, keys);
        for error in [
            self.weights().num_classes(&self.architecture).unwrap_err(),
            self.weights().load_into(self.blank(3)).unwrap_err(),
        ] {
            let named = keys.iter().all(|key| error.to_string().contains(key));
            assert!(is_bad_input(&error) && named, "{error}");
        }
        let loaded = StateDict::of(&self.weights().load_backbone_into(self.blank(5)).unwrap());
        let head = self.architecture.heads()[0].split('.').next().unwrap();
        for (name, data) in (self.model.iter()).filter(|(name, _)| !name.starts_with(head)) {
            assert!(loaded.get(name) == Some(data), "{name}");
        }
    }
}

fn keys<'a>(tensors: Shapes<'a>) -> Vec<&'a str> {
    tensors.iter().map(|&(name, _)| name).collect()
}

#[test]
fn the_one_layer_that_takes_the_features_is_the_head_wherever_it_is() {
    for (arch, prefix, head) in [
        ("smallnet", "", "fc.1"),
        ("smallnet", "module.", "module.fc.out"),
        ("smallnet", "", "last_linear"),
        ("smallnet", "state_dict.backbone.", "state_dict.classifier"),
        ("smallnet", "model.", "output.2"),
        ("mobilenet_v2", "", "classifier.1.1"),
        ("mobilenet_v2", "net.", "net.classifier"),
        ("mobilenet_v3_small", "", "classifier.3.1"),
        ("squeezenet1_1", "", "classifier.1.0"),
    ] {
        Case::new(arch, prefix, head).assert_loads();
    }
}

#[test]
fn a_head_without_a_bias_adds_nothing() {
    let mut case = Case::new("smallnet", "", "fc");
    case.file.remove("fc.bias");
    case.model.insert("fc.bias", [0f32; 3].into());
    case.assert_loads();
}

#[test]
fn a_head_of_several_layers_is_named_and_can_be_dropped() {
    let heads: [Shapes; 5] = [
        &[
            ("net.fc.0.weight", &[64, 128]),
            ("net.fc.3.weight", &[3, 64]),
        ],
        &[("net.fc.0.weight", &[128]), ("net.fc.1.weight", &[3, 128])],
        &[("net.fc.weight_g", &[3, 1]), ("net.fc.weight_v", &[3, 128])],
        &[
            ("neck.running_mean", &[128]),
            ("neck.running_var", &[128]),
            ("head.module.0.weight", &[16, 128]),
            ("head.module.2.weight", &[3, 16]),
        ],
        // After an average and a max pool.
        &[("head.weight", &[3, 256]), ("head.bias", &[3])],
    ];
    for head in heads {
        (Case::new("smallnet", "net.", "").with(head)).assert_left_over(&keys(head));
    }
}

#[test]
fn a_further_layer_that_could_take_the_output_is_named_and_can_be_dropped() {
    let layers: [Shapes; 5] = [
        &[("fc.weight", &[2, 3]), ("fc.bias", &[2])],
        &[("classifier.weight", &[2, 3]), ("classifier.bias", &[2])],
        &[("net.classifier.weight", &[2, 3])],
        &[("metric_fc.weight", &[2, 128])],
        &[("mlp.0.weight", &[9, 3]), ("mlp.2.weight", &[2, 9])],
    ];
    for layer in layers {
        let left_over = [&keys(layer)[..], &["net.fc.weight", "net.fc.bias"]].concat();
        (Case::new("smallnet", "net.", "net.fc").with(layer)).assert_left_over(&left_over);
    }
}

#[test]
fn a_layer_that_could_take_the_output_joined_to_another_branch_is_left_over() {
    let layers: Shapes = &[("table.weight", &[8, 20]), ("out.weight", &[2, 3 + 8])];
    let case = Case::new("smallnet", "net.", "net.fc").with(layers);
    case.assert_left_over(&["net.fc.weight", "net.fc.bias", "out.weight"]);
}

#[test]
fn hidden_layers_that_were_replaced_are_dropped_with_the_head() {
    let head: Shapes = &[("classifier.weight", &[3, 576]), ("classifier.bias", &[3])];
    let mut case = Case::new("mobilenet_v3_small", "", "");
    case.file.unnest("classifier");
    case.with(head).assert_left_over(&keys(head));
}

#[test]
fn losses_metrics_and_optimizers_are_not_left_over() {
    let beside: Shapes = &[
        ("criterion.weight", &[3]),
        ("xent.weight", &[3]),
        ("bce.pos_weight", &[3]),
        ("center_loss.centers.weight", &[3, 128]),
        ("val_confmat.confmat", &[3, 3]),
        ("score.tp", &[3]),
        ("running.mean_value", &[]),
        ("running.weight", &[]),
        ("optimizer.state.fc.weight.exp_avg", &[3, 128]),
        ("ema.shadow_params.18", &[3, 128]),
    ];
    for (prefix, head) in [("", "fc"), ("model.", "model.fc"), ("backbone.", "head")] {
        Case::new("smallnet", prefix, head)
            .with(beside)
            .assert_loads();
    }
}

#[test]
fn what_cannot_take_the_output_is_not_left_over() {
    let mut case = Case::new("smallnet", "net.", "net.fc").with(&[
        ("embedding.weight", &[7, 13]),
        ("predictions", &[50, 3]),
        ("normalize.mean", &[1, 3, 1, 1]),
    ]);
    case.file.nest("teacher", fresh("squeezenet1_1", 3, 1));
    // Second names for the model and its head.
    case.add_model(&case.model.clone(), "alias.", "head");
    case.file.nest("alias.fc", case.model.clone().unnest("fc"));
    case.assert_loads();
}

#[test]
fn an_averaged_backbone_goes_with_the_averaged_head() {
    for [average, last] in [["state_dict_ema.", "state_dict."], ["ema.", ""]] {
        let mut case = Case::new(
            "smallnet",
            &format!("{average}net."),
            &format!("{average}head"),
        );
        let other = fresh("smallnet", 3, 1);
        case.add_model(&other, &format!("{last}net."), &format!("{last}head"));
        case.assert_loads();
    }
}

#[test]
fn auxiliary_heads_for_other_classes_start_afresh() {
    let case = Case::new("googlenet", "", "fc");
    let mut case = case.with(&[("aux1.fc2.weight", &[10, 1024]), ("aux1.fc2.bias", &[10])]);
    let mut loaded = case.loaded();
    assert!(loaded.unnest("aux1.fc2") != case.model.unnest("aux1.fc2"));
    assert!(loaded == case.model);
}

#[test]
fn reading_a_head_draws_none_of_the_callers_random_numbers() {
    let case = Case::new("smallnet", "", "fc");
    let weights = case.weights();
    random::seed(0);
    weights.num_classes(&case.architecture).unwrap();
    let model = case.architecture.build(3, &Device::flex());
    assert!(StateDict::of(&model) == case.model);
}

#[test]
fn the_commands_use_a_moved_head_and_refuse_a_second_one_that_fit_replaces() {
    let moved = Case::new("smallnet", "", "fc.1");
    let sandbox = &moved.sandbox;
    moved.file.write(sandbox.path("moved")).unwrap();
    save(sandbox, "plain", &[""]);
    assert_eq!(logits(sandbox, "moved"), logits(sandbox, "plain"));

    let second = Case::new("smallnet", "net.", "net.fc").with(&[("out.weight", &[2, 3])]);
    second.file.write(sandbox.path("second")).unwrap();
    sandbox.refuses(&format!("{PREDICT} second --json"), &["out.weight"]);
    sandbox.fit("--weights second --max-steps 1 --out run");
}

#[test]
fn another_architecture_is_suggested_and_never_loaded_in_part() {
    let sandbox = Sandbox::new();
    for (file, given, parts) in [
        (
            "squeezenet1_1",
            "smallnet",
            ["classifier.1.bias", "--arch squeezenet1_1"],
        ),
        ("resnet34", "resnet18", ["layer1.2.bn1", "--arch resnet34"]),
    ] {
        fresh(file, 5, 0).write(sandbox.path("other")).unwrap();
        for command in ["validate", "fit"] {
            sandbox.refuses(
                &format!("{command} data -a {given} --weights other"),
                &parts,
            );
        }
    }
}
