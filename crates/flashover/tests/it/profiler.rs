use serde_json::{Value, json};

use crate::support::{Sandbox, TINY};

const TRACES: [&str; 2] = [
    "training_step.rank0.pt.trace.json",
    "validation_step.rank0.pt.trace.json",
];

fn events(sandbox: &Sandbox, path: &str) -> Vec<Value> {
    let mut trace: Value = serde_json::from_str(&sandbox.read(path)).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

fn rows(result: &Value) -> &Vec<Value> {
    result["profile"]["stages"][0]["ops"].as_array().unwrap()
}

#[test]
fn lightnings_profiler_example_prints_the_table_and_leaves_two_traces() {
    let line = "fit --trainer.max_epochs=1 --trainer.limit_train_batches=15 \
                --trainer.limit_val_batches=15 --trainer.profiler=pytorch \
                --trainer.accelerator=gpu --trainer.devices=0";
    for extra in ["", "--model.automatic_optimization=false"] {
        let sandbox = Sandbox::new();
        let stdout = sandbox.ok(&format!("{line} {extra}")).stdout;
        for part in [
            "Ops of training_step",
            "Ops of validation_step",
            "\nconv_backward ",
            "\nsgd_update ",
            "Peak memory in use",
            "This run is limited by",
        ] {
            assert!(stdout.contains(part), "no {part:?} in {stdout}");
        }
        assert_eq!(sandbox.list("runs/version_0/traces"), TRACES);

        let events = events(&sandbox, &format!("runs/version_0/traces/{}", TRACES[0]));
        let named = |name: &'static str| {
            let starts = move |event: &&Value| event["name"].as_str().unwrap().starts_with(name);
            events.iter().filter(starts)
        };
        assert_eq!(named("ProfilerStep#").count(), 10);
        assert!(named("memory").count() > 10);
        let collator = &named("collate").next().unwrap()["tid"];
        let thread = named("thread_name").find(|event| event["tid"] == *collator);
        assert!(
            thread.unwrap()["args"]["name"]
                .as_str()
                .unwrap()
                .starts_with("loader-")
        );
    }
}

#[test]
fn resnet50s_work_is_all_in_named_ops_that_know_their_modules() {
    let sandbox = Sandbox::new();
    let model = "-a resnet50 --image-size 32";
    let macs = sandbox.json(&format!("summary {model}"))["macs"]
        .as_u64()
        .unwrap();
    let result = sandbox.json(&format!(
        "bench train {model} -b 2 --trace --profile-by-module"
    ));
    let ops = || rows(&result).iter().filter(|row| row["is_op"] == true);
    let outside = ops().filter(|row| row["module"].is_null());
    let mut outside: Vec<_> = outside.map(|row| row["name"].as_str().unwrap()).collect();
    outside.sort_unstable();
    let expected = [
        "cross_entropy",
        "cross_entropy_backward",
        "normalize_images",
        "sgd_update",
    ];
    assert_eq!(outside, expected);

    let of = |module: &'static str| ops().filter(move |row| row["module"] == module);
    for module in ["conv1", "layer3.5.conv2", "layer4.0.downsample.0", "fc"] {
        assert!(
            of(module).any(|row| row["name"].as_str().unwrap().ends_with("_backward")),
            "{module}"
        );
    }
    let is_product = |row: &&Value| {
        let name = row["name"].as_str().unwrap();
        (name.contains("conv") || name == "linear") && !name.ends_with("_backward")
    };
    let flops: u64 = ops()
        .filter(is_product)
        .map(|row| row["flops"].as_u64().unwrap())
        .sum();
    assert_eq!(flops, 2 * 2 * macs);
    // An op of Burn's would allocate its result, so this holds only if no real work is unnamed.
    let allocated = |row: &Value| row["allocated_bytes"].as_f64().unwrap();
    let all: f64 = rows(&result).iter().map(allocated).sum();
    assert!(ops().map(allocated).sum::<f64>() > 0.95 * all);
    assert!(of("fc").all(|row| row["share_of_limit"].as_f64() > Some(0.0)));
    assert_eq!(sandbox.list("traces"), TRACES[..1]);
}

#[test]
fn trace_and_prof_run_one_step_or_ten_and_save_no_checkpoint() {
    let sandbox = Sandbox::new();
    for (switch, steps) in [("trace", 1), ("prof", 10)] {
        let result = sandbox.fit(&format!("--{switch} --out {switch}"));
        assert_eq!(result["steps"], steps);
        assert!(
            rows(&result)
                .iter()
                .any(|row| row["name"] == "conv_backward")
        );
        assert!(!sandbox.path(&format!("{switch}/checkpoints")).exists());
    }
    sandbox.fit("--max-steps 3 --out run --profiler simple");
    let saved = sandbox.last("run");
    assert_eq!(sandbox.fit("--out run --resume auto --trace")["steps"], 4);
    assert!(sandbox.last("run") == saved);
    assert!(sandbox.fit("--out run --resume auto --max-steps 5")["profile"].is_null());
}

#[test]
fn evaluation_and_benchmarks_are_profiled_too() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    for (command, stage) in [
        ("validate data --weights run", "validation_step"),
        ("test data --weights run", "test_step"),
        (
            "bench infer --weights run --bench-iterations 2",
            "predict_step",
        ),
    ] {
        let options = "--profiler ops --profile-by-shape --profile-sort flops --profile-dir";
        let result = sandbox.json(&format!("{command} -b 3 {options} {stage}"));
        assert_eq!(rows(&result)[0]["shapes"][0][0], 3, "{command}");
        assert_eq!(
            sandbox.list(stage),
            [format!("{stage}.rank0.pt.trace.json")]
        );
    }
    let stdout = sandbox
        .ok("validate data --weights run --profiler simple")
        .stdout;
    assert!(
        stdout.contains("data wait") && !stdout.contains("Ops of"),
        "{stdout}"
    );
    assert!(!sandbox.path("traces").exists());
}

#[test]
fn traces_that_cannot_be_written_only_warn_and_wrong_options_exit_2() {
    let sandbox = Sandbox::new();
    sandbox.write("taken", "");
    let outcome = sandbox.ok(&format!("{TINY} --trace --profile-dir taken"));
    assert!(outcome.stderr.contains("warning: cannot write traces to"));
    assert!(outcome.stdout.contains("Ops of training_step"));
    sandbox.refuses("fit --profiler xla", &["choose from off, simple, ops"]);
    sandbox.refuses("fit --profile-active 0", &["--profile-active"]);
}

#[test]
fn the_profile_recipe_is_a_few_small_steps_from_pretrained_weights() {
    let sandbox = Sandbox::new();
    let config = sandbox.json("fit --recipe profile --print-config");
    let expected = json!({
        "pretrained": true, "path": "cifar10", "image_size": 224, "batch_size": 2, "lr": 0.001,
        "limit_train_batches": 15, "limit_val_batches": 15, "epochs": 1, "profiler": "ops",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(config[key], *value, "{key}");
    }
    let result = sandbox.fit("--recipe profile --no-pretrained --out run");
    assert_eq!(result["epochs"], 1);
    assert_eq!(sandbox.list("run/traces"), TRACES);
}
