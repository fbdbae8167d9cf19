use serde_json::{Value, json};

use crate::support::{Sandbox, TINY};

#[track_caller]
pub fn assert_resolves(sandbox: &Sandbox, line: &str, expected: Value) {
    let config = sandbox.json(&format!("{line} --print-config"));
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&config[key], value, "{key} of {line}");
    }
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let sandbox = Sandbox::new();
    let defaults = json!({
        "arch": "resnet18", "epochs": 90, "batch_size": 32, "optimizer": "sgd", "lr": 0.0125,
        "momentum": 0.9, "nesterov": false, "weight_decay": 1e-4, "schedule": "cosine",
        "step_size": 30, "gamma": 0.1, "milestones": [30, 60, 80], "monitor": "val_top1",
        "image_size": 224, "resize": 256, "val_split": 0.1, "print_freq": 10, "cache": "auto",
    });
    assert_resolves(&sandbox, "fit data", defaults);
    assert_eq!(sandbox.list(""), ["data"]);
}

#[test]
fn the_rate_and_the_epochs_follow_the_batch_the_optimizer_and_the_weights() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    for (options, lr, epochs) in [
        ("-b 64 --accumulate-grad-batches 4", 0.1, 90),
        ("--optimizer adamw", 1e-3, 90),
        ("-b 256 --weights run", 0.01, 15),
        ("--optimizer adam --weights run", 1e-4, 15),
    ] {
        let expected = json!({ "lr": lr, "epochs": epochs });
        assert_resolves(&sandbox, &format!("fit data {options}"), expected);
    }
}

#[test]
fn a_recipe_yields_to_a_checkpoint_then_to_a_config_then_to_the_command_line() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 7 --lr 0.7 --max-steps 1 --out run");
    sandbox.write("a.yaml", "lr: 0.2\nbatch_size: 2");
    let mut line = String::from("fit data");
    for (more, batch_size, lr, epochs) in [
        (" --recipe imagenet", 256, 0.1, 90),
        (" --resume auto --out run", 4, 0.7, 7),
        (" --config a.yaml", 2, 0.2, 7),
        (" -b 3", 3, 0.2, 7),
    ] {
        line += more;
        let expected = json!({
            "batch_size": batch_size, "lr": lr, "epochs": epochs, "max_steps": null,
        });
        assert_resolves(&sandbox, &line, expected);
    }
    let directml = json!({ "path": "cifar10", "lr": 0.001, "schedule": "constant", "epochs": 50 });
    assert_resolves(&sandbox, "--recipe directml", directml);
}

#[test]
fn the_demos_rate_is_for_the_demos_optimizer_only() {
    let sandbox = Sandbox::new();
    sandbox.write("demo/unrelated.txt", "");
    let expected = json!({ "path": "demo", "arch": "smallnet", "lr": 1e-3, "nesterov": false });
    assert_resolves(&sandbox, "--optimizer rmsprop", expected);
}

#[test]
fn lightnings_spellings_work_as_flags_and_nested_in_a_file() {
    let sandbox = Sandbox::new();
    let flags = "--trainer.max_epochs=1 --trainer.limit_train_batches=15 --model.name=resnet34 \
                 --model.automatic_optimization=false --data.batch_size=2 --seed_everything=1 \
                 --trainer.devices=0 --trainer.accelerator=cpu --optimizer=torch.optim.AdamW";
    let file = "seed_everything: 1\nckpt_path: null\n\
                trainer: {max_epochs: 1, limit_train_batches: 15, devices: 0, accelerator: cpu}\n\
                model: {name: resnet34, automatic_optimization: false}\n\
                optimizer: {class_path: torch.optim.AdamW}\ndata: {batch_size: 2}";
    sandbox.write("lightning.yaml", file);
    let expected = json!({
        "epochs": 1, "limit_train_batches": 15, "arch": "resnet34", "batch_size": 2, "seed": 1,
        "automatic_optimization": false, "optimizer": "adamw",
    });
    assert_resolves(&sandbox, flags, expected.clone());
    assert_resolves(&sandbox, "--config lightning.yaml", expected);
}

#[test]
fn a_misspelt_key_exits_2_with_the_right_one() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", "epochs: 1\nweight_dekay: 0.1");
    sandbox.refuses("fit -c a.yaml", &["a.yaml, line 2", "weight_decay?"]);
    sandbox.refuses("fit --label-smothing 0.1", &["--label-smoothing?"]);
}

#[test]
fn a_runs_config_repeats_it_from_any_folder() {
    let sandbox = Sandbox::new();
    let unseeded = TINY.replace("--seed 1", "");
    sandbox.ok(&format!(
        "{unseeded} --epochs 2 --limit-train-batches 1.0 --out run"
    ));
    let config = sandbox.read("run/config.yaml");
    assert!(!config.contains("\nout:") && !config.contains("\nresume:"));

    let mut repeat = sandbox.command("fit --config config.yaml --out ../again");
    let repeat = repeat.current_dir(sandbox.path("run")).output().unwrap();
    assert!(repeat.status.success(), "{repeat:?}");
    sandbox.assert_same_run("again", "run");
    assert_eq!(sandbox.read("again/config.yaml"), config);
}

#[test]
fn the_demo_does_not_take_the_place_of_a_run_without_a_checkpoint() {
    let sandbox = Sandbox::new();
    let resume = "fit --resume auto --out run";
    sandbox.fit("--epochs 1 --no-checkpoints --out run");
    sandbox.refuses(resume, &["no checkpoint", "--config", "config.yaml"]);
    let again = sandbox.json(&format!("{resume} --config run/config.yaml"));
    assert_eq!(again["steps"], 6);

    sandbox.ok("fit --max-steps 1 -b 2 --limit-val-batches 0 --no-checkpoints --out first");
    let demo = json!({ "path": "demo" });
    assert_resolves(&sandbox, "fit --resume auto --out first", demo);
}

#[test]
fn a_printed_config_reads_back_the_same_as_a_windows_editor_saves_it() {
    let sandbox = Sandbox::new();
    let printed = sandbox
        .ok(&format!("{TINY} --freeze *.bias --print-config"))
        .stdout;
    let saved = format!("\u{feff}{}", printed.replace('\n', "\r\n"));
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [printed.clone().into_bytes(), saved.into_bytes(), utf16] {
        sandbox.write("a.yaml", bytes);
        assert_eq!(sandbox.ok("fit -c a.yaml --print-config").stdout, printed);
    }
}

#[test]
fn a_config_of_the_first_format_still_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("old.yaml", include_str!("../formats/config-1.yaml"));
    let expected = json!({ "arch": "smallnet", "seed": 7, "lr": 0.0015625, "resize": 8 });
    assert_resolves(&sandbox, "fit -c old.yaml", expected);
    assert_eq!(sandbox.json("fit -c old.yaml")["steps"], 2);
}

#[cfg(unix)]
#[test]
fn a_runs_config_holds_any_path() {
    let sandbox = Sandbox::new();
    std::fs::rename(sandbox.path("data"), sandbox.path("two\nlines\t")).unwrap();
    let mut fit = sandbox.command(&format!(
        "{} --epochs 1 --out run",
        TINY.replace("data", "")
    ));
    assert!(fit.arg("two\nlines\t").output().unwrap().status.success());
    sandbox.ok("fit -c run/config.yaml --out again");
    sandbox.assert_same_run("again", "run");
}
