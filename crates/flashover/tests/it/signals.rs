use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::sync::Arc;

use flashover::train::Checkpoint;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use crate::resume::BUSY;
use crate::support::{Sandbox, TINY, send_signal};

/// It outlasts any test, so no signal can come too late.
fn endless() -> String {
    format!("{TINY} {BUSY} --epochs 100000 --schedule step --step-size 1 --gamma 0.9")
}

/// A run in progress, which is killed if the test fails.
struct Running(Child);

impl Running {
    /// Returns once the run has printed a dozen lines, and closes its stderr as `head` would.
    fn start(sandbox: &Sandbox, options: &str) -> Self {
        let mut command = sandbox.command(&format!("{} {options} --json", endless()));
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut running = Self(command.spawn().unwrap());
        let stderr = BufReader::new(running.0.stderr.take().unwrap());
        let lines: Vec<_> = stderr.lines().take(12).collect();
        assert_eq!(lines.len(), 12, "{lines:?}");
        running
    }

    /// The exit status and stdout after `signal`.
    fn stop(mut self, signal: &str) -> (Option<i32>, String) {
        send_signal(&self.0, signal);
        let mut stdout = String::new();
        self.0
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut stdout)
            .unwrap();
        (self.0.wait().unwrap().code(), stdout)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn saved_step(sandbox: &Sandbox) -> u64 {
    let last = Checkpoint::read(sandbox.path("run/checkpoints/last.safetensors"));
    last.unwrap().step().unwrap()
}

fn assert_resumes_exactly(sandbox: &Sandbox) {
    let end = saved_step(sandbox) + 8;
    sandbox.ok(&format!("fit --resume auto --out run --max-steps {end}"));
    sandbox.ok(&format!("{} --out whole --max-steps {end}", endless()));
    sandbox.assert_same_run("run", "whole");
}

#[test]
fn a_signal_saves_the_run_which_then_resumes_exactly() {
    // A handler here gives the child the default action, even if these tests run under `nohup`.
    signal_hook::flag::register(SIGHUP, Arc::default()).unwrap();
    for (signal, number) in [
        ("HUP", SIGHUP),
        ("INT", SIGINT),
        ("TERM", SIGTERM),
        ("USR1", SIGUSR1),
    ] {
        let sandbox = Sandbox::new();
        let (status, stdout) = Running::start(&sandbox, "--out run").stop(signal);
        assert_eq!(status, Some(128 + number), "{signal}");
        let result: serde_json::Value = serde_json::from_str(&stdout).unwrap();
        assert_eq!(result["stop_reason"], "signal");
        assert_eq!(result["steps"], saved_step(&sandbox));
        assert_resumes_exactly(&sandbox);
    }
}

#[test]
fn a_run_killed_again_and_again_resumes_exactly() {
    let sandbox = Sandbox::new();
    for saving in ["", "--checkpoint-every 1", "--checkpoint-every 2"] {
        let running = Running::start(&sandbox, &format!("--resume auto --out run {saving}"));
        assert_eq!(running.stop("KILL").0, None);
    }
    assert_resumes_exactly(&sandbox);
}

#[test]
fn a_live_run_locks_its_folder() {
    let sandbox = Sandbox::new();
    let running = Running::start(&sandbox, "--out run");
    sandbox.refuses("fit --resume auto --out run --max-steps 1", &["run"]);
    assert_eq!(running.stop("TERM").0, Some(143));
}
