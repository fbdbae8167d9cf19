//! Models of the Hugging Face hub, from a folder and from a server on loopback.

use std::fs;

use flashover::burn::tensor::Device;
use flashover::classifier::{Classifier, ImageClassifier};
use flashover::models::Architecture;
use flashover::nn::random;
use flashover::nn::state::StateDict;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::server::Server;
use crate::support::{Outcome, Sandbox};

const FIT: &str = "fit data -b 8 --epochs 2 --seed 1 --threads 1 -p 1";

fn vit(class: &str) -> Value {
    json!({
        "architectures": [class], "model_type": "vit", "hidden_size": 16, "intermediate_size": 24,
        "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4,
        "id2label": {"0": "sky", "1": "grass, lawn"},
    })
}

/// Writes a model as transformers does: one without a head has no prefix, but a pooler.
fn save(sandbox: &Sandbox, folder: &str, config: &Value) {
    random::seed(1);
    let architecture = Architecture::from_config("any", config).unwrap();
    let mut state = StateDict::of(&architecture.build(2, &Device::flex()));
    if config["architectures"][0] == "ViTModel" {
        state = state.unnest("vit");
        state.insert("pooler.dense.weight", [[0f32; 16]; 16].into());
    }
    sandbox.write(&format!("{folder}/config.json"), config.to_string());
    let processor = json!({"size": 16, "image_mean": [0.1, 0.2, 0.3]}).to_string();
    sandbox.write(&format!("{folder}/preprocessor_config.json"), processor);
    state
        .write(sandbox.path(&format!("{folder}/model.safetensors")))
        .unwrap();
}

#[test]
fn a_folder_brings_its_labels_and_its_preprocessing() {
    let sandbox = Sandbox::new();
    save(&sandbox, "vit", &vit("ViTForImageClassification"));
    let guess = sandbox.json("predict data/test/red -a vit --logits");
    let mut classes = [0, 1].map(|it| guess["top"][it]["class"].as_str().unwrap());
    classes.sort_unstable();
    assert_eq!(classes, ["grass, lawn", "sky"]);
    for model in ["-a ./vit --pretrained", "--weights vit"] {
        assert_eq!(
            sandbox.json(&format!("predict data/test/red {model} --logits")),
            guess
        );
    }
    let classifier = Classifier::pretrained(sandbox.path("vit").to_str().unwrap()).unwrap();
    let input = classifier.card().preprocessing;
    assert_eq!(
        (input.resize, input.stretch, input.mean),
        (16, true, [0.1, 0.2, 0.3])
    );
    assert_eq!(classifier.card().architecture, "./vit");
}

#[test]
fn a_backbone_fine_tunes_at_another_size_and_its_run_needs_the_folder_no_more() {
    let sandbox = Sandbox::new();
    save(&sandbox, "models/vit", &vit("ViTModel"));
    sandbox.refuses("predict data/test -a models/vit", &["no head", "`fit`"]);
    sandbox.ok("embed data/test -a models/vit -o features.npy");
    sandbox.ok("summary -a models/vit");
    let backbone = ImageClassifier::pretrained(
        sandbox.path("models/vit").to_str().unwrap(),
        &Device::flex(),
    );
    assert_eq!(backbone.unwrap().card().num_classes, 1);

    let fit = format!("{FIT} -a models/vit --pretrained --image-size 24");
    let fitted = sandbox.json(&format!("{fit} --out whole"));
    sandbox.ok(&format!("{fit} --out split --max-steps 2"));
    fs::remove_dir_all(sandbox.path("models")).unwrap();
    sandbox.ok(&format!("{fit} --out split --resume auto"));
    sandbox.assert_same_run("split", "whole");

    sandbox.ok("export whole -o vit.safetensors");
    sandbox.ok("export whole -o vit.onnx");
    let scores = sandbox.json("validate data --weights vit.safetensors");
    assert_eq!(scores["top1"], fitted["best_top1"]);
    sandbox.refuses(
        "validate data --weights whole -a resnet18",
        &["./vit", "resnet18"],
    );
}

#[test]
fn an_unsupported_or_damaged_model_exits_2_with_its_type() {
    let sandbox = Sandbox::new();
    for (config, cause) in [
        (r#"{"model_type": "swinv2"}"#, "\"swinv2\""),
        (
            r#"{"architecture": "eva02_tiny_patch14_224"}"#,
            "eva02_tiny_patch14_224",
        ),
        ("{", "config.json"),
    ] {
        sandbox.write("other/model/config.json", config);
        sandbox.refuses("fit data -a other/model --pretrained", &[cause]);
    }
    sandbox.refuses(
        "fit data -a ../nowhere/at/all",
        &["no folder", "OWNER/NAME"],
    );
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_repository_is_downloaded_once() {
    let sandbox = Sandbox::new();
    save(&sandbox, "vit", &vit("ViTForImageClassification"));
    let folder = sandbox.path("vit");
    let server = Server::start(move |path| {
        let name = path.strip_prefix("/owner/vit/resolve/main/").unwrap();
        let bytes: &[u8] = fs::read(folder.join(name)).unwrap().leak();
        let (sum, commit) = (Sha256::digest(bytes), "1".repeat(40));
        (
            format!("200 X\r\nETag: \"{sum:x}\"\r\nX-Repo-Commit: {commit}"),
            bytes,
        )
    });
    let expected = sandbox.ok("predict data/test/red -a vit").stdout;
    for requests in [6, 0] {
        let mut command = sandbox.command("predict data/test/red -a owner/vit --pretrained");
        let outcome = Outcome::from(server.serve(&mut command).output().unwrap());
        assert_eq!(outcome.stdout, expected, "{}", outcome.stderr);
        assert_eq!(server.requests().len(), requests);
    }
}
