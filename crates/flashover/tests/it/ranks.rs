//! Several replicas: in one process and in several.

use flashover::train::Checkpoint;

use crate::support::{Outcome, Sandbox};

/// 21 images end in batches of three and two, which leave some ranks without.
const RUN: &str = "fit data --arch smallnet --image-size 16 --seed 1 --threads 1 -p 1 --lr 0.01 \
                   --no-dropout --sync-batchnorm";

/// Asserts that two epochs in the folder `run` were those of one replica with batches of 4, and
/// that no rank's weights have differed from another's.
#[track_caller]
fn assert_is_as_alone(sandbox: &Sandbox, run: &str, outcome: Outcome) {
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    assert!(!outcome.stderr.contains("drifted"), "{}", outcome.stderr);
    let result: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(result["steps"], 12);
    sandbox.ok(&format!("{RUN} --epochs 2 -b 4 --out alone --resume auto"));
    let is_near =
        |found: f64, expected: f64| (found - expected).abs() <= 2e-4 * expected.abs().max(1.0);
    let [found, expected] = [run, "alone"].map(|run| {
        let path = sandbox.path(&format!("{run}/checkpoints/last.safetensors"));
        Checkpoint::read(path).unwrap().into_weights()
    });
    for (name, expected) in expected.iter() {
        let mut pairs = found.get(name).unwrap().iter().zip(expected.iter());
        assert!(pairs.all(|(a, b)| is_near(a, b)), "{run}: {name}");
    }
    let [found, expected] = [run, "alone"].map(|run| sandbox.metrics(run));
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert!(found.keys().eq(expected.keys()), "{found:?}");
        let all_near = expected.iter().all(|(name, &it)| is_near(found[name], it));
        assert!(all_near, "{run}: {found:?} instead of {expected:?}");
    }
    let classes = |run: &str| {
        let mistakes = sandbox.read(&format!("{run}/mistakes.json"));
        serde_json::from_str::<serde_json::Value>(&mistakes).unwrap()["classes"].take()
    };
    assert_eq!(classes(run), classes("alone"));
}

#[test]
fn replicas_with_one_batch_norm_train_as_one_does() {
    let sandbox = Sandbox::new();
    for (devices, batch) in [(2, 2), (4, 1)] {
        let run = format!("on-{devices}");
        let line = format!("{RUN} --epochs 2 -b {batch} --devices {devices} --out {run} --json");
        assert_is_as_alone(&sandbox, &run, sandbox.run(&line));
    }
}

#[test]
fn validation_sees_the_statistics_and_the_average_that_are_saved() {
    let sandbox = Sandbox::new();
    let fitted = sandbox.fit("--devices 3 --epochs 1 --ema 0.5 --out run");
    for devices in [1, 4, 7] {
        let result = sandbox.json(&format!("validate data --weights run --devices {devices}"));
        let [loss, expected] =
            [&result["loss"], &fitted["metrics"]["val_loss"]].map(|it| it.as_f64());
        assert!((loss.unwrap() - expected.unwrap()).abs() < 1e-5);
        assert_eq!(result["samples"], 6);
    }
}

#[test]
fn the_rate_follows_the_global_batch() {
    let line = "fit data -b 32 --devices 2 --world-size 4 --print-config";
    assert_eq!(Sandbox::new().json(line)["lr"], 0.1);
}

#[test]
fn each_rank_leaves_its_traces_and_a_benchmark_counts_them_all() {
    let sandbox = Sandbox::new();
    let profile = sandbox.fit("--devices 2 --trace --out run")["profile"].to_string();
    assert!(profile.contains("communication"), "{profile}");
    let traces = sandbox.list("run/traces").join(" ");
    assert!(traces.contains("training_step.rank0") && traces.contains("training_step.rank1"));
    let bench = "bench train -a smallnet --image-size 8 -b 3 --bench-warmup 0 --bench-iterations 1";
    let result = sandbox.json(&format!("{bench} --devices 2"));
    let [rate, ms] =
        [&result["images_per_second"], &result["step_ms"]["median"]].map(|it| it.as_f64());
    assert_eq!((rate.unwrap() * ms.unwrap() / 1e3).round(), 6.0);
}

#[test]
fn several_ranks_do_not_fall_back_on_the_cpu() {
    Sandbox::new().refuses(&format!("{RUN} --devices 2 --device cuda:99"), &["help: "]);
}

#[cfg(not(feature = "gloo"))]
#[test]
fn a_build_without_gloo_says_how_to_get_it() {
    Sandbox::new().refuses(
        &format!("{RUN} --world-size 2 --dist-backend gloo"),
        &["--features gloo"],
    );
}

mod processes {
    use std::io::{BufRead, BufReader};
    use std::process::{Child, Stdio};

    use super::*;
    use crate::support::send_signal;

    /// The processes of a job, which are killed if the test fails.
    struct Job(Vec<Child>);

    impl Job {
        /// Starts a process with each of `options`.
        fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
            let url = format!("file://{}", sandbox.path("meeting").display());
            let start = |(rank, own)| {
                let ranks = format!("--world-size {} --rank {rank}", options.len());
                let mut command = sandbox.command(&format!("{RUN} -b 2 --json {ranks} {own}"));
                command
                    .args(["--dist-url", &url])
                    .env("GLOO_SOCKET_IFNAME", "lo");
                (command
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped())
                    .spawn())
                .unwrap()
            };
            Self(options.iter().enumerate().map(start).collect())
        }

        /// Starts two that outlast any test, and returns once they have made some steps.
        fn endless(sandbox: &Sandbox) -> Self {
            let mut job = Self::start(sandbox, &["--epochs 100000 --out run"; 2]);
            let lines = BufReader::new(job.0[0].stderr.take().unwrap()).lines();
            assert!(
                lines
                    .map(Result::unwrap)
                    .any(|line| line.contains("step 8 "))
            );
            job
        }

        fn end(mut self) -> Vec<Outcome> {
            let ended = self.0.drain(..).map(Child::wait_with_output);
            ended.map(|output| output.unwrap().into()).collect()
        }
    }

    impl Drop for Job {
        fn drop(&mut self) {
            for child in &mut self.0 {
                let _ = child.kill().and_then(|()| child.wait());
            }
        }
    }

    #[test]
    fn local_processes_train_as_one_does_and_print_once() {
        let sandbox = Sandbox::new();
        for (run, options) in [("two", "-b 2"), ("both", "-b 1 --devices 2")] {
            let line = format!("{RUN} --epochs 2 --world-size 2 {options} --out {run} --json");
            assert_is_as_alone(&sandbox, run, sandbox.run(&line));
        }
        let config = sandbox.read("two/config.yaml");
        assert!(!config.contains("world_size") && !config.contains("dist_url"));
        let result = sandbox.json("validate data --weights two --world-size 4");
        assert_eq!(result["samples"], 6);
    }

    #[test]
    fn a_run_moves_between_numbers_of_processes() {
        let sandbox = Sandbox::new();
        sandbox.ok(&format!(
            "{RUN} --epochs 2 -b 2 --world-size 2 --out run --max-steps 2"
        ));
        sandbox.ok("fit --resume auto --out run -b 4 --max-steps 7");
        let outcome = sandbox.run("fit --resume auto --out run -b 1 --world-size 4 --json");
        assert_is_as_alone(&sandbox, "run", outcome);
    }

    #[test]
    fn processes_without_a_seed_draw_one_together() {
        let line = RUN.replace("--seed 1", "--epochs 1 --world-size 2");
        assert_eq!(Sandbox::new().json(&line)["steps"], 1);
    }

    #[test]
    fn processes_whose_configs_differ_name_the_key() {
        for outcome in Job::start(&Sandbox::new(), &["", "--momentum 0.5"]).end() {
            assert_eq!(outcome.status, Some(2), "{}", outcome.stderr);
            let cause = "momentum is 0.9 on rank 0, and 0.5 on rank 1";
            assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
        }
    }

    #[test]
    fn a_signal_to_one_process_stops_all_at_one_step() {
        for (signal, status) in [("TERM", 143), ("USR1", 138)] {
            let sandbox = Sandbox::new();
            let job = Job::endless(&sandbox);
            send_signal(&job.0[1], signal);
            let ended = job.end();
            assert_eq!([ended[0].status, ended[1].status], [Some(status); 2]);
            assert_eq!((&*ended[1].stdout, &*ended[1].stderr), ("", ""));
            let result: serde_json::Value = serde_json::from_str(&ended[0].stdout).unwrap();
            let last = Checkpoint::read(sandbox.path("run/checkpoints/last.safetensors"));
            let step = last.unwrap().step().unwrap();
            assert_eq!(result["steps"], step);

            let more = format!("--world-size 2 --max-steps {}", step + 3);
            sandbox.ok(&format!("fit --resume auto --out run {more}"));
            sandbox.ok(&format!("{RUN} -b 2 --epochs 100000 --out whole {more}"));
            sandbox.assert_same_run("run", "whole");
        }
    }

    #[test]
    fn when_one_process_dies_the_other_fails() {
        for dying in [0, 1] {
            let sandbox = Sandbox::new();
            let job = Job::endless(&sandbox);
            send_signal(&job.0[dying], "KILL");
            assert_eq!(job.end()[1 - dying].status, Some(1));
            sandbox.ok("fit --resume auto --out run --epochs 1");
        }
    }
}

#[cfg(feature = "mpi")]
#[test]
fn processes_under_mpirun_train_as_one_does() {
    let sandbox = Sandbox::new();
    let line = format!("{RUN} --epochs 2 -b 2 --out run --json");
    let mut mpirun = std::process::Command::new("mpirun");
    mpirun.args("--allow-run-as-root --oversubscribe --bind-to none -n 2".split(' '));
    mpirun
        .envs([crate::support::NO_CARDS])
        .arg(env!("CARGO_BIN_EXE_flashover"))
        .args(line.split_whitespace());
    // Open MPI's launchers race to make a folder that they share.
    mpirun.env("TMPDIR", sandbox.path(""));
    let output = mpirun.current_dir(sandbox.path("")).output();
    let outcome = Outcome::from(output.expect("mpirun is installed"));
    assert!(
        outcome.stderr.contains("joined by mpi"),
        "{}",
        outcome.stderr
    );
    assert_is_as_alone(&sandbox, "run", outcome);
}
