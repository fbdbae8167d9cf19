use flashover::nn::state::StateDict;

use crate::support::{CLASSES, Sandbox, Tensors};

fn trained(options: &str) -> (Sandbox, serde_json::Value) {
    let sandbox = Sandbox::new();
    let result = sandbox.fit(&format!("--epochs 1 --mean 0.3 --out run {options}"));
    (sandbox, result)
}

fn changed(before: &Tensors, after: &Tensors) -> Vec<String> {
    let names = before.keys().filter(|&name| before[name] != after[name]);
    names.cloned().collect()
}

#[test]
fn a_run_its_checkpoint_and_its_export_evaluate_as_fit_did() {
    for options in ["", "--ema 0.9"] {
        let (sandbox, fitted) = trained(options);
        sandbox.ok("export run -o out/model.safetensors");
        for line in [
            "validate data --weights run",
            "validate data --ckpt_path=run/checkpoints/last.safetensors",
            "validate data --weights out/model.safetensors",
            "validate --config run/config.yaml --weights run",
            "fit -e --resume auto --out run",
        ] {
            let result = sandbox.json(&format!("{line} -b 4 --threads 1"));
            assert_eq!(result["samples"], 6, "{line}");
            for metric in ["loss", "top1", "top5"] {
                let expected = &fitted["metrics"][format!("val_{metric}")];
                assert_eq!(&result[metric], expected, "{line} {options}");
            }
        }
    }
}

#[test]
fn test_reads_the_test_split() {
    let (sandbox, _) = trained("");
    assert_eq!(sandbox.json("test data --weights run")["samples"], 3);
    let limited = sandbox.json("test data --weights run -b 2 --limit-test-batches 1");
    assert_eq!(limited["samples"], 2);
}

#[test]
fn an_export_holds_the_model_alone_and_describes_it() {
    let (sandbox, _) = trained("");
    sandbox.ok("export run/checkpoints/last.safetensors -o model.safetensors");
    let export = StateDict::read(sandbox.path("model.safetensors")).unwrap();
    assert!(sandbox.weights("model.safetensors") == sandbox.last("run"));
    assert_eq!(export.iter().count(), sandbox.last("run").len());
    assert_eq!(export.metadata()["architecture"], "smallnet");
    assert_eq!(export.metadata()["classes"], r#"["blue","green","red"]"#);
    assert!(export.metadata()["preprocessing"].contains(r#""mean":[0.3,0.3,0.3]"#));
}

#[test]
fn equal_runs_export_the_same_bytes() {
    let export = || {
        let (sandbox, _) = trained("");
        sandbox.ok("export run -o model.safetensors");
        std::fs::read(sandbox.path("model.safetensors")).unwrap()
    };
    assert!(export() == export());
}

#[test]
fn an_export_never_replaces_its_source_or_a_checkpoint_or_passes_for_a_pickle() {
    let (sandbox, _) = trained("");
    let last = "run/checkpoints/last.safetensors";
    sandbox.refuses(&format!("export {last} -o ./{last}"), &["replace"]);
    sandbox.refuses(&format!("export run -o {last}"), &["replace"]);
    let best = "run/checkpoints/best.safetensors";
    sandbox.refuses(&format!("export {best} -o {last}"), &["a checkpoint"]);
    for _ in 0..2 {
        sandbox.ok("export run -o model.safetensors");
    }
    let onto_itself = "export model.safetensors -o model.safetensors";
    sandbox.refuses(onto_itself, &["its source"]);
    sandbox.refuses("export run -o model.pth", &["model.safetensors"]);
    sandbox.refuses("export run", &["--output"]);
}

#[test]
fn labels_are_matched_to_the_weights_by_name() {
    let (sandbox, _) = trained("--epochs 15 -b 7 --lr 0.02 --augment none --monitor val_loss");
    sandbox.add_classes("reds", &["red"], 4);
    // Numbered by their place in this folder, they would all count as blue.
    let top1 = &sandbox.json("validate reds --weights run")["top1"];
    assert!(top1.as_f64().unwrap() >= 75.0, "{top1}");
    sandbox.add_classes("reds", &["mauve"], 1);
    sandbox.refuses("validate reds --weights run", &["mauve"]);
    sandbox.refuses("validate --weights run", &["no DATA was named"]);
}

#[test]
fn another_tools_state_dict_gives_its_number_of_classes() {
    let (sandbox, fitted) = trained("");
    sandbox.strip_metadata("run", "plain.safetensors");
    let options = "--weights plain.safetensors -a smallnet --image-size 8 --mean 0.3 -b 4";
    let result = sandbox.json(&format!("validate data {options} --threads 1"));
    assert_eq!(result["loss"], fitted["metrics"]["val_loss"]);

    sandbox.refuses(
        &format!("validate data {options} --num-classes 5"),
        &["has 3"],
    );
    sandbox.add_classes("more", &[&CLASSES[..], &["mauve"]].concat(), 1);
    sandbox.refuses(&format!("validate more {options}"), &["4 classes"]);
}

#[test]
fn fit_keeps_the_head_for_the_same_classes_and_says_when_it_does_not() {
    let (sandbox, _) = trained("");
    let still = "--weights run --lr 0 --max-steps 1";
    let same = sandbox.ok(&format!("fit data {still} --out same"));
    assert!(!same.stderr.contains("head"), "{}", same.stderr);
    assert_eq!(
        sandbox.last("same")["fc.weight"],
        sandbox.last("run")["fc.weight"]
    );

    sandbox.add_classes("other", &["blue", "green", "mauve"], 10);
    let other = sandbox.ok(&format!("fit other {still} --out new"));
    assert!(
        other.stderr.contains("replacing the head"),
        "{}",
        other.stderr
    );
    let mut names = changed(&sandbox.last("run"), &sandbox.last("new"));
    names.retain(|name| name.ends_with("weight") || name.ends_with("bias"));
    assert_eq!(names, ["fc.bias", "fc.weight"]);
}

#[test]
fn freezing_keeps_parameters_and_their_statistics() {
    let (sandbox, _) = trained("");
    let moved = |pattern: &str, out: &str| {
        sandbox.ok(&format!(
            "fit data --weights run --epochs 1 --freeze {pattern} --out {out}"
        ));
        changed(&sandbox.last("run"), &sandbox.last(out))
    };
    assert_eq!(moved("backbone", "head"), ["fc.bias", "fc.weight"]);
    let backbone = moved("fc.*", "backbone");
    assert_eq!(backbone.len(), sandbox.last("run").len() - 2);
    assert!(!backbone.iter().any(|name| name.starts_with("fc.")));
}
