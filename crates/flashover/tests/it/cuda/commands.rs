//! The command line on a machine with cards. This test program takes the binary's place.

use std::env;
use std::process::{self, Command, ExitCode};

use flashover::nn::device::cuda;
use flashover::train::Checkpoint;
use flashover_cuda::Error;
use flashover_cuda::node::Work;
use flashover_stand_in::Traits;
use serde_json::Value;

use crate::support::{Outcome, Sandbox, TINY};

const START: &str = "the program starts here\n";
const RECIPE: &str = "--epochs 2 --lr 0.01 --gradient-clip-val 1";

#[test]
#[ignore = "the other tests start it"]
fn program() {
    let (Ok(machine), Ok(line)) = (env::var("STAND_IN"), env::var("STAND_IN_LINE")) else {
        panic!("it is no test of its own");
    };
    let mut traits = Traits::default();
    match &*machine {
        "wrong" => traits.is_wrong_for = Some(|it| matches!(it.work, Work::ConvInputGrad(_))),
        // Only the head of `smallnet` for three classes has this shape.
        "wrong for the model" => {
            traits.is_wrong_for =
                Some(|it| matches!(it.work, Work::Product(it) if it.columns == 3 && it.bias));
        }
        "small" => traits.memory = Some(40 << 20),
        _ => {}
    }
    super::offer(2, traits);
    match &*machine {
        "no driver" => cuda::offer(Err(Error::NoDriver)),
        "no cuDNN" => cuda::offer(Err(Error::Unusable(
            "cuDNN is missing\n  help: pip install".into(),
        ))),
        _ => {}
    }
    print!("{START}");
    let status = flashover::run_image_commands(line.split_whitespace());
    process::exit(
        (0..=u8::MAX)
            .find(|&it| ExitCode::from(it) == status)
            .unwrap()
            .into(),
    );
}

fn on(sandbox: &Sandbox, machine: &str, line: &str) -> Outcome {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        "cuda::commands::program",
        "--ignored",
        "--nocapture",
    ]);
    command.envs([
        ("STAND_IN", machine),
        ("STAND_IN_LINE", line),
        ("STAND_IN_CACHE", "cache"),
    ]);
    let mut outcome = Outcome::from(command.current_dir(sandbox.path("")).output().unwrap());
    outcome.stdout = outcome.stdout.split_once(START).unwrap().1.into();
    outcome
}

#[track_caller]
fn ok(sandbox: &Sandbox, machine: &str, line: &str) -> Outcome {
    let outcome = on(sandbox, machine, line);
    assert_eq!(outcome.status, Some(0), "{line}\n{}", outcome.stderr);
    outcome
}

#[track_caller]
fn json(sandbox: &Sandbox, line: &str) -> Value {
    let outcome = ok(sandbox, "sound", &format!("{line} --json"));
    assert!(!outcome.stderr.contains("on the CPU"), "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// Asserts that two results differ only by rounding.
#[track_caller]
fn assert_near(found: &Value, expected: &Value) {
    match (found, expected) {
        (Value::Number(a), Value::Number(b)) => {
            let [a, b] = [a, b].map(|it| it.as_f64().unwrap());
            assert!((a - b).abs() <= 1e-3 * b.abs().max(1.0), "{a} is not {b}");
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).for_each(|(a, b)| assert_near(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            b.iter().for_each(|(key, b)| assert_near(&a[key], b))
        }
        _ => assert_eq!(found, expected),
    }
}

#[test]
fn every_command_gives_the_cpus_results_and_checkpoints_move_both_ways() {
    let sandbox = Sandbox::new();
    let on_cpu = sandbox.fit(&format!("{RECIPE} --device cpu --out cpu"));
    let on_card = json(&sandbox, &format!("{TINY} {RECIPE} --out card"));
    assert_near(&on_card["metrics"], &on_cpu["metrics"]);
    for command in ["validate data", "test data"] {
        let found = json(&sandbox, &format!("{command} --weights cpu"));
        let expected = sandbox.json(&format!("{command} --weights card --device cpu"));
        assert_near(&found["loss"], &expected["loss"]);
    }
    let line = "predict data/test/red/0.ppm --weights card";
    assert_near(
        &json(&sandbox, line),
        &sandbox.json(&format!("{line} --device cpu")),
    );

    json(&sandbox, "embed data/val --weights card -o card.npy");
    sandbox.ok("embed data/val --weights card -o cpu.npy --device cpu");
    let features = |name| {
        let bytes = std::fs::read(sandbox.path(name)).unwrap();
        Value::from_iter(
            bytes[128..]
                .as_chunks()
                .0
                .iter()
                .map(|&it| f32::from_le_bytes(it)),
        )
    };
    assert_near(&features("card.npy"), &features("cpu.npy"));

    for (work, op) in [("train", "conv_backward"), ("infer", "conv_norm")] {
        let line = format!(
            "bench {work} -a smallnet --image-size 8 -b 4 --bench-iterations 2 --profiler ops"
        );
        let result = json(&sandbox, &line);
        assert_eq!(result["device"], "cuda:0");
        assert!(result["profile"].to_string().contains(op), "{result}");
    }
}

#[test]
fn a_mixed_run_stays_near_the_cpus_and_resumes_where_it_was() {
    let sandbox = Sandbox::new();
    let recipe = format!("{TINY} --epochs 1 --lr 0.001 --drop-last --optimizer adamw");
    sandbox.ok(&format!("{recipe} --device cpu --out exact"));
    for precision in ["bf16-mixed", "16-mixed"] {
        let line =
            format!("{recipe} --precision {precision} --static-loss-scale 128 --resume auto");
        json(&sandbox, &format!("{line} --out whole-{precision}"));
        json(&sandbox, &format!("{line} --out {precision} --max-steps 2"));
        json(&sandbox, &format!("{line} --out {precision}"));
        sandbox.assert_same_run(precision, &format!("whole-{precision}"));
        let [found, expected] =
            [precision, "exact"].map(|run| sandbox.each_step(run, "train_loss"));
        assert!(
            found != expected
                && found
                    .iter()
                    .zip(&expected)
                    .all(|(a, b)| (a - b).abs() < 0.1),
            "{found:?}"
        );
    }
}

#[test]
fn a_resumed_run_keeps_its_kind_of_device_unless_it_is_told_another() {
    let sandbox = Sandbox::new();
    let line = format!("{TINY} --epochs 1 --resume auto --max-steps 1");
    let takes_card = |options: &str| {
        ok(&sandbox, "sound", &format!("{line} {options}"))
            .stderr
            .contains("computing on cuda")
    };
    ok(&sandbox, "no driver", &format!("{line} --out run"));
    assert!(!takes_card("--out run") && !takes_card("--out run --max-steps 2"));
    assert!(takes_card("--out run --max-steps 3 --device cuda"));

    assert!(takes_card("--out other"));
    let warning = ok(
        &sandbox,
        "no driver",
        &format!("{line} --out other --max-steps 2"),
    )
    .stderr;
    assert!(
        warning.contains("computing on the CPU, because NVIDIA's driver is missing"),
        "{warning}"
    );
}

#[test]
fn a_missing_library_is_named_and_a_missing_driver_only_if_cuda_was_asked_for() {
    let (sandbox, line) = (Sandbox::new(), format!("{TINY} --fast-dev-run"));
    assert!(!ok(&sandbox, "no driver", &line).stderr.contains("warning"));
    let strict = format!("{line} --device cuda --strict-device");
    on(&sandbox, "no driver", &strict).assert_refused(&strict, &["driver is missing"]);

    let warning = ok(&sandbox, "no cuDNN", &line).stderr;
    assert!(
        warning.contains("on the CPU, because cuDNN is missing") && warning.contains("pip install"),
        "{warning}"
    );
    for options in ["--strict-device", "--devices 2"] {
        on(&sandbox, "no cuDNN", &format!("{line} {options}"))
            .assert_refused(options, &["cuDNN", "pip install"]);
    }
    assert!(
        !ok(&sandbox, "no cuDNN", &format!("{line} --device cpu"))
            .stderr
            .contains("warning")
    );
}

#[test]
fn a_card_that_is_wrong_trains_nothing() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --device cpu --out cpu");
    for (machine, out) in [("wrong", "first"), ("wrong for the model", "second")] {
        let line = format!("{TINY} --epochs 1 --out {out}");
        let refused = on(&sandbox, machine, &format!("{line} --device cuda"));
        assert!(
            refused.status == Some(1) && refused.stderr.contains("disagrees"),
            "{}",
            refused.stderr
        );
        let warning = ok(&sandbox, machine, &line).stderr;
        assert!(
            warning.contains("computing on the CPU, because Stand-in disagrees"),
            "{warning}"
        );
        sandbox.assert_same_run(out, "cpu");
    }
}

#[test]
fn a_passed_check_is_not_repeated() {
    let sandbox = Sandbox::new();
    let checks = |options| {
        ok(
            &sandbox,
            "sound",
            &format!("{TINY} --fast-dev-run {options}"),
        )
        .stderr
        .matches("checking ")
        .count()
    };
    assert_eq!(
        ["", "", "--image-size 12", "--precision bf16-mixed"].map(checks),
        [2, 0, 1, 2]
    );
}

#[test]
fn the_check_prints_each_case_and_fails_if_one_does() {
    let sandbox = Sandbox::new();
    let failed = on(&sandbox, "wrong", "devices --check");
    let line = |start: &str| {
        failed
            .stdout
            .lines()
            .find(|it| it.starts_with(start))
            .unwrap()
    };
    assert_eq!(failed.status, Some(1), "{}", failed.stderr);
    assert!(line("Device").contains("cuda:0, Stand-in") && line("cuDNN").contains("none"));
    assert_eq!(line("resnet18, training step").matches("WRONG").count(), 3);
    assert_eq!(line("resnet18, inference").matches("WRONG").count(), 0);
    assert_eq!(json(&sandbox, "devices --check")["passed"], true);
}

#[test]
fn a_batch_that_does_not_fit_is_advice_and_the_run_goes_on_with_a_smaller_one() {
    let sandbox = Sandbox::new();
    let line = "fit data -a smallnet --epochs 1 --out run --resume auto --seed 1 --image-size 96";
    ok(&sandbox, "small", &format!("{line} -b 2 --max-steps 2"));
    let failed = on(&sandbox, "small", &format!("{line} -b 16"));
    assert!(
        failed.status == Some(1) && failed.stderr.contains("lower --batch-size"),
        "{}",
        failed.stderr
    );
    assert!(!failed.stderr.contains("panicked"), "{}", failed.stderr);
    let last = Checkpoint::read(sandbox.path("run/checkpoints/last.safetensors")).unwrap();
    assert_eq!(last.step(), Some(2));
    ok(&sandbox, "small", &format!("{line} -b 2"));
}

#[test]
fn two_cards_train_as_one_does() {
    let sandbox = Sandbox::new();
    let line = "fit data -a smallnet --image-size 16 --seed 1 --epochs 1 --lr 0.01 --no-dropout --sync-batchnorm";
    let both = json(&sandbox, &format!("{line} --devices 2 -b 2"));
    assert_near(
        &both["metrics"],
        &sandbox.json(&format!("{line} -b 4 --device cpu"))["metrics"],
    );
}
