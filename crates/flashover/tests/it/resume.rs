use std::fs;

use crate::support::{Sandbox, TINY};

/// Three steps an epoch, with everything on that has a state or draws at random.
pub const BUSY: &str = "--augment modern --mixup 0.5 --accumulate-grad-batches 2 --warmup 1 \
                        --lr 0.01 --ema 0.9";

#[test]
fn a_run_paused_at_any_step_ends_as_an_unbroken_one() {
    let sandbox = Sandbox::new();
    sandbox.fit(&format!("{BUSY} --epochs 3 --out whole"));
    let unbroken = sandbox.json("fit --resume auto --out whole");
    for step in 1..9 {
        let run = format!("run{step}");
        let paused = sandbox.fit(&format!("{BUSY} --epochs 3 --max-steps {step} --out {run}"));
        assert_eq!(paused["steps"], step);
        assert_eq!(paused["stop_reason"], "max_steps");
        let resumed = sandbox.json(&format!("fit --resume auto --out {run}"));
        sandbox.assert_same_run(&run, "whole");
        for key in ["epochs", "steps", "stop_reason", "best_top1", "metrics"] {
            assert_eq!(resumed[key], unbroken[key], "{key} after a pause at {step}");
        }
        assert!(sandbox.weights(&run) == sandbox.weights("whole"));
    }
}

#[test]
fn one_command_line_serves_every_launch_of_a_job() {
    let sandbox = Sandbox::new();
    let job = format!("{BUSY} --optimizer adamw --schedule one-cycle --epochs 2");
    sandbox.fit(&format!("{job} --out whole"));
    for (limit, reason) in [
        ("--max-time 1ns", "max_time"),
        ("--max-steps 2", "max_steps"),
        ("--max-time 1ns", "max_time"),
        ("--max-time 00:01:00:00", "max_epochs"),
        ("", "max_epochs"),
    ] {
        let result = sandbox.fit(&format!("{job} --resume auto --out run {limit}"));
        assert_eq!(result["stop_reason"], reason, "{limit}");
    }
    sandbox.assert_same_run("run", "whole");
}

#[test]
fn a_folder_that_holds_a_run_is_refused_without_resume() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    let config = sandbox.read("run/config.yaml");
    sandbox.refuses(&format!("{TINY} --lr 1 --out run"), &["run", "resume"]);
    assert_eq!(sandbox.read("run/config.yaml"), config);
}

#[test]
fn a_runs_last_file_continues_in_its_folder_and_any_other_in_a_new_one() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 2 --gather-checkpoints --max-steps 8 --out run");
    sandbox.json("fit --resume run/checkpoints/last.safetensors");
    assert_eq!(sandbox.each_step("run", "train_loss").len(), 12);
    assert!(!sandbox.path("runs").exists());

    let rows = sandbox.metrics("run");
    sandbox.json("fit --ckpt_path=run/checkpoints/epoch-0.safetensors");
    assert!(sandbox.last("runs/version_0") == sandbox.last("run"));
    assert_eq!(sandbox.metrics("run"), rows);
}

#[test]
fn resuming_wins_over_the_seed_the_split_the_weights_and_the_first_epoch() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("flat", &["blue", "red"], 10);
    let line = format!("{} --epochs 2", TINY.replace("data", "flat"));
    sandbox.ok(&format!("{line} --out whole"));
    sandbox.ok(&format!("{line} --max-steps 2 --out run"));
    let others = "--seed 9 --val-split 0.5 --weights absent.safetensors --start-epoch 1";
    let resumed = sandbox.ok(&format!("{line} {others} --resume auto --out run"));
    assert!(
        resumed.stderr.contains("--seed is ignored"),
        "{}",
        resumed.stderr
    );
    sandbox.assert_same_run("run", "whole");
    assert_eq!(
        sandbox.read("run/config.yaml"),
        sandbox.read("whole/config.yaml")
    );
}

#[test]
fn another_batch_size_goes_on_from_the_same_sample_at_the_same_rate() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --schedule constant --max-steps 3 --out run");
    let resumed = sandbox.json("fit --resume auto --out run -b 3");
    assert_eq!(resumed["steps"], 3 + (21 - 12) / 3);
    assert_eq!(sandbox.each_step("run", "lr"), [0.1 * 4.0 / 256.0; 6]);
}

#[test]
fn another_image_size_takes_its_own_resize() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    sandbox.json("fit --resume run --max-steps 2 --image-size 16");
    assert!(sandbox.read("run/config.yaml").contains("\nresize: 16\n"));
    let pinned = sandbox.ok("fit -c run/config.yaml --image-size 24");
    assert!(pinned.stderr.contains("black borders"), "{}", pinned.stderr);
}

#[test]
fn more_epochs_extend_a_finished_run() {
    let sandbox = Sandbox::new();
    sandbox.fit("--schedule constant --epochs 2 --out whole");
    sandbox.fit("--schedule constant --epochs 1 --out run");
    sandbox.json("fit --resume auto --out run --epochs 2");
    sandbox.assert_same_run("run", "whole");
}

#[test]
fn another_architecture_optimizer_or_class_list_is_refused_and_harms_nothing() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    let config = sandbox.read("run/config.yaml");
    let resume = "fit --resume auto --out run";
    sandbox.refuses(&format!("{resume} -a resnet18"), &["smallnet", "resnet18"]);
    sandbox.refuses(&format!("{resume} --optimizer adam"), &["optimizer"]);
    for split in ["train", "val"] {
        let class = |name| sandbox.path(&format!("data/{split}/{name}"));
        fs::rename(class("red"), class("ruby")).unwrap();
    }
    sandbox.refuses(resume, &["ruby"]);
    assert_eq!(sandbox.read("run/config.yaml"), config);
}

#[test]
fn an_export_cannot_be_resumed() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    sandbox.ok("export run -o model.safetensors");
    sandbox.refuses("fit data --resume model.safetensors", &["--weights"]);
}
