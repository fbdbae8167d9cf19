use serde_json::json;

use crate::support::{Sandbox, TINY};

#[test]
fn fit_learns_and_fills_a_run_folder() {
    let sandbox = Sandbox::new();
    let result = sandbox.fit("--epochs 10 -b 7 --lr 0.02 --augment none");
    assert_eq!(
        (&result["epochs"], &result["steps"]),
        (&json!(10), &json!(30))
    );
    assert_eq!(result["skipped_steps"], 0);
    assert_eq!(result["stop_reason"], "max_epochs");
    assert_eq!(result["best_top1"], 100.0);
    let metrics = result["metrics"].as_object().unwrap();
    assert!(metrics.len() == 6 && metrics.values().all(|value| value.is_f64()));
    assert_eq!(metrics["val_top5"], 100.0);

    let run = result["run_dir"].as_str().unwrap();
    assert!(run.ends_with("version_0"), "{run}");
    let saved = sandbox.list(&format!("{run}/checkpoints"));
    assert_eq!(saved, ["best.safetensors", "last.safetensors"]);
    assert!((sandbox.list(run).iter()).any(|name| name.starts_with("events.out.tfevents.")));
    assert_eq!(sandbox.each_step(run, "train_loss").len(), 30);

    let second = sandbox.fit("--max-steps 1");
    assert!(second["run_dir"].as_str().unwrap().ends_with("version_1"));
}

#[test]
fn with_no_data_the_demo_trains() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.ok("--max-steps 1 -b 4 --limit-val-batches 1 --out run");
    assert!(outcome.stderr.contains("10 classes"), "{}", outcome.stderr);
    assert!(sandbox.read("run/config.yaml").contains("path: demo\n"));
}

#[test]
fn a_folder_of_classes_holds_out_a_share_for_fit_and_validate() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("flat", &["blue", "red"], 10);
    let line = TINY.replace("data", "flat");
    let outcome = sandbox.ok(&format!("{line} --epochs 1 --val-split 0.2 --out run"));
    assert!(outcome.stderr.contains("16 training and 4 validation"));
    assert_eq!(sandbox.json("validate flat --weights run")["samples"], 4);

    let all = sandbox.json(&format!("{line} --epochs 1 --val-split 0"));
    assert_eq!(all["steps"], 5);
    assert!(all["best_top1"].is_null() && all["metrics"]["val_loss"].is_null());
}

#[test]
fn limits_and_accumulation_set_the_number_of_steps() {
    let sandbox = Sandbox::new();
    for (options, steps) in [
        ("", 6),
        ("--drop-last", 5),
        ("--limit-train-batches 1", 1),
        ("--limit-train-batches 1.0", 6),
        ("--limit-train-batches 0.5", 3),
        ("--accumulate-grad-batches 4", 2),
        ("--max-steps 4", 4),
        ("--max-steps -1", 6),
        ("--epochs 3 --start-epoch 2", 6),
    ] {
        let result = sandbox.fit(&format!("--epochs 1 --no-checkpoints {options}"));
        assert_eq!(result["steps"], steps, "{options}");
    }
    assert!(
        !sandbox
            .path("runs/version_0/checkpoints/last.safetensors")
            .exists()
    );
}

#[test]
fn a_fast_dev_run_takes_one_step_and_saves_nothing() {
    let sandbox = Sandbox::new();
    let result = sandbox.fit("--ci-train");
    assert_eq!(
        (&result["steps"], &result["run_dir"]),
        (&json!(1), &json!(null))
    );
    assert!(result["metrics"]["val_loss"].is_f64());
    assert_eq!(sandbox.list(""), ["data"]);
}

#[test]
fn each_option_of_training_changes_the_weights_in_its_own_way() {
    let sandbox = Sandbox::new();
    let mut seen = Vec::new();
    for options in [
        "",
        "--seed 2",
        "--lr 0.02",
        "--optimizer adam",
        "--optimizer adamw",
        "--optimizer rmsprop",
        "--momentum 0.5",
        "--nesterov",
        "--wd 0.1",
        "--schedule constant",
        "--schedule one-cycle",
        "--schedule one-cycle --no-cycle-momentum",
        "--warmup 1",
        "--gradient-clip-val 0.01",
        "--gradient-clip-val 0.01 --gradient-clip-algorithm value",
        "--label-smoothing 0.1",
        "--mixup 1",
        "--cutmix 1",
        "--ema 0.5",
        "--augment imagenet",
        "--augment modern",
        "--augment none",
        "--no-shuffle",
        "--resize 10",
        "--interpolation bicubic",
        "--mean 0.1",
        "--std 0.5,0.4,0.3",
    ] {
        let run = format!("run{}", seen.len());
        sandbox.fit(&format!(
            "--epochs 2 --max-steps 3 --lr 0.01 --out {run} {options}"
        ));
        let weights = sandbox.last(&run);
        assert!(!seen.contains(&weights), "{options} changes nothing");
        seen.push(weights);
    }
}

#[test]
fn options_of_speed_and_style_leave_the_run_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 2 --out plain");
    for (index, options) in [
        "-j 0 --cache none",
        "-j 3 --cache memory",
        "--model.automatic_optimization=false",
        "--device cpu --precision 32 --trainer.devices=0 --save-model",
        "--trainer.accelerator=auto --trainer.precision=32-true --opt-level O0 --num-gpus 1",
        "--ema 0 --mixup 0 --gradient-clip-val 0 --num-sanity-val-steps 0",
    ]
    .iter()
    .enumerate()
    {
        sandbox.fit(&format!("--epochs 2 --out run{index} {options}"));
        sandbox.assert_same_run(&format!("run{index}"), "plain");
    }
}

#[test]
fn schedules_that_move_each_epoch_give_their_rates() {
    let sandbox = Sandbox::new();
    for (options, expected) in [
        ("step --step-size 2 --gamma 0.5", [1.0, 1.0, 0.5, 0.5, 0.25]),
        (
            "multistep --milestones 3,4 --gamma 0.5 --warmup 2",
            [1.0 / 3.0, 2.0 / 3.0, 1.0, 0.5, 0.25],
        ),
    ] {
        let result = sandbox.fit(&format!("--epochs 5 -b 21 --lr 0.01 --schedule {options}"));
        let rates = sandbox.each_step(result["run_dir"].as_str().unwrap(), "lr");
        assert_eq!(rates.len(), 5);
        for (rate, factor) in rates.iter().zip(expected) {
            assert!((rate - 0.01 * factor).abs() < 1e-9, "{options}: {rates:?}");
        }
    }
}

#[test]
fn a_metric_that_stalls_stops_the_run_or_lowers_the_rate() {
    let sandbox = Sandbox::new();
    // With three classes, top-5 is 100% from the start.
    let stalling = "--monitor val_top5 -b 21 --lr 0.01";
    let result = sandbox.fit(&format!("{stalling} --early-stopping 2"));
    assert_eq!(result["stop_reason"], "early_stopping");
    assert_eq!(result["epochs"], 3);

    sandbox.fit(&format!(
        "{stalling} --schedule plateau --epochs 13 --out run"
    ));
    let rates = sandbox.each_step("run", "lr");
    assert!(
        rates[11] == 0.01 && (rates[12] - 0.001).abs() < 1e-9,
        "{rates:?}"
    );
}

#[test]
fn best_top1_is_an_accuracy_whatever_is_monitored() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 4 --monitor val_loss --max-steps 18 --out run");
    let result = sandbox.json("fit --resume auto --out run");
    let rows = sandbox.metrics("run");
    let accuracies = rows.iter().filter_map(|row| row.get("val_top1").copied());
    let best = accuracies.fold(0.0, f64::max);
    assert!((result["best_top1"].as_f64().unwrap() - best).abs() < 1e-4);
}

#[test]
fn gathering_keeps_a_checkpoint_of_each_early_epoch() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 2 -b 21 --gather-checkpoints --out run");
    let expected = ["best", "epoch-0", "epoch-1", "last"].map(|x| format!("{x}.safetensors"));
    assert_eq!(sandbox.list("run/checkpoints"), expected);
}

#[test]
fn an_average_of_a_few_steps_has_left_the_first_weights_behind() {
    let sandbox = Sandbox::new();
    for average in ["--ema 0.999", "--swa 0.5"] {
        let result = sandbox.fit(&format!(
            "--epochs 15 -b 7 --lr 0.02 --augment none {average}"
        ));
        assert_eq!(result["metrics"]["val_top1"], 100.0, "{average}");
    }
}

#[test]
fn a_last_batch_of_two_does_not_wreck_a_resnet() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("odd/train", &crate::support::CLASSES, 22);
    sandbox.add_classes("odd/val", &crate::support::CLASSES, 3);
    // At this size the last norms see one value an image.
    for ranks in ["-b 32", "-b 16 --devices 2"] {
        let line = format!("fit odd --image-size 16 --epochs 3 --seed 0 --no-checkpoints {ranks}");
        let loss = sandbox.json(&line)["metrics"]["val_loss"].as_f64().unwrap();
        assert!(loss < 2.0, "{ranks}: {loss}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_batch_that_cannot_fit_is_refused_with_advice() {
    let line = "bench train -a densenet201 --image-size 64 -b 20000 --devices 256";
    Sandbox::new().refuses(line, &["GiB", "--batch-size"]);
}
