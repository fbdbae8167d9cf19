//! Signals and failing disks. Each test runs itself again as the process that they hit.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, fs, thread};

use flashover_train::{Event, Result, Resume, Stage, StopReason, callbacks, is_bad_input};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::low_level::raise;
use tempfile::{TempDir, tempdir};

use crate::tasks::*;

const PLAN: &str = "FLASHOVER_TEST_PLAN";
/// In a list of signals, stands for pressing Ctrl-C again and again until the process ends.
const INSIST: i32 = 0;

/// A folder, and the signals that the child raises in a batch of some step, or in its validation.
type Plan = (String, Vec<i32>, u64, bool);

fn spawn(
    shell_setup: &str,
    folder: &Path,
    signals: &[i32],
    step: u64,
    validating: bool,
) -> Result<ExitStatus> {
    // A handler here gives the child the default action, even if these tests were started with the
    // signal ignored, as under `nohup`.
    for signal in [SIGHUP, SIGXFSZ] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    let plan = serde_json::to_string(&(folder, signals, step, validating))?;
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!(
        "ulimit -c 0; {shell_setup} exec \"$0\" --exact \"$1\""
    ));
    command
        .arg(env::current_exe()?)
        .arg(thread::current().name().unwrap());
    // Into pipes, since a limit on file sizes would also hit a log that the child inherits.
    Ok(command.env(PLAN, plan).output()?.status)
}

/// In the child, follows the plan and exits. In the parent, returns the folder of an unbroken run.
fn begin() -> Result<TempDir> {
    let Ok(plan) = env::var(PLAN) else {
        let unbroken = tempdir()?;
        finish(unbroken.path())?;
        return Ok(unbroken);
    };
    let (folder, mut signals, step, validating): Plan = serde_json::from_str(&plan)?;
    let stage = if validating {
        Stage::Validate
    } else {
        Stage::Train
    };
    let raiser = callbacks::from_fn(move |event, context| {
        if (event, context.stage(), context.global_step()) == (Event::BatchStart, stage, step) {
            for signal in signals.drain(..) {
                match signal {
                    INSIST => {
                        for _ in 0..6000 {
                            thread::sleep(Duration::from_millis(50));
                            raise(SIGINT)?;
                        }
                    }
                    _ => raise(signal)?,
                }
            }
        }
        Ok(())
    });
    let trainer = twenty_steps(folder.as_ref())
        .resume(Resume::Auto)
        .callback(raiser);
    process::exit(
        match trainer
            .build()?
            .fit(Regressor::new(), jittered())
            .map(|fitted| fitted.stop_reason)
        {
            Ok(StopReason::Signal(signal)) => 128 + signal,
            Ok(_) => 0,
            Err(error) => 1 + i32::from(is_bad_input(&error)),
        },
    )
}

fn finish(folder: &Path) -> Result<()> {
    twenty_steps(folder)
        .resume(Resume::Auto)
        .build()?
        .fit(Regressor::new(), jittered())?;
    Ok(())
}

#[test]
fn each_signal_saves_a_run_that_resumes_exactly() -> Result<()> {
    let (unbroken, folder) = (begin()?, tempdir()?);
    for (signal, step, validating) in [
        (SIGINT, 2, false),
        (SIGTERM, 5, true),
        (SIGUSR1, 9, false),
        (SIGTERM, 12, false),
    ] {
        assert_eq!(
            spawn("", folder.path(), &[signal], step, validating)?.code(),
            Some(128 + signal)
        );
        let saved = checkpoint(folder.path(), "last").step();
        assert_eq!(saved, Some(step + u64::from(!validating)));
    }
    finish(folder.path())?;
    assert_same_run(folder.path(), unbroken.path());
    Ok(())
}

#[test]
fn a_run_killed_in_any_step_or_validation_resumes_exactly() -> Result<()> {
    let (unbroken, folder) = (begin()?, tempdir()?);
    for step in 0..20 {
        if step > 0 && step % 5 == 0 {
            assert_eq!(
                spawn("", folder.path(), &[SIGKILL], step, true)?.signal(),
                Some(SIGKILL)
            );
        }
        assert_eq!(
            spawn("", folder.path(), &[SIGKILL], step, false)?.signal(),
            Some(SIGKILL)
        );
    }
    finish(folder.path())?;
    assert_same_run(folder.path(), unbroken.path());
    Ok(())
}

#[test]
fn a_second_interrupt_exits_without_saving() -> Result<()> {
    let (_unbroken, folder) = (begin()?, tempdir()?);
    assert_eq!(
        spawn("", folder.path(), &[SIGINT, INSIST], 7, false)?.code(),
        Some(130)
    );
    assert_eq!(checkpoint(folder.path(), "last").step(), Some(5));
    Ok(())
}

#[test]
fn an_interrupt_that_is_delivered_twice_still_saves() -> Result<()> {
    begin()?;
    // A child that the system holds up between the two has rightly seen a second key press.
    for _ in 0..100 {
        let folder = tempdir()?;
        let status = spawn("", folder.path(), &[SIGINT, SIGINT], 7, false)?;
        assert_eq!(status.code(), Some(130));
        if checkpoint(folder.path(), "last").step() == Some(8) {
            return Ok(());
        }
    }
    anyhow::bail!("it never saved")
}

#[test]
#[cfg(target_os = "linux")]
fn a_hangup_stops_a_run_unless_it_is_under_nohup() -> Result<()> {
    let (_unbroken, folder) = (begin()?, tempdir()?);
    assert_eq!(
        spawn("", folder.path(), &[SIGHUP], 2, false)?.code(),
        Some(128 + SIGHUP)
    );
    assert_eq!(
        spawn("trap '' HUP;", folder.path(), &[SIGHUP], 7, false)?.code(),
        Some(0)
    );
    Ok(())
}

#[test]
fn a_save_that_is_killed_or_out_of_space_keeps_the_previous_checkpoint() -> Result<()> {
    let (unbroken, folder) = (begin()?, tempdir()?);
    spawn("", folder.path(), &[SIGTERM], 6, false)?;
    // Past the size limit, a write kills the process. With the signal ignored, it fails instead.
    assert_eq!(
        spawn("trap '' XFSZ; ulimit -f 2;", folder.path(), &[], 0, false)?.code(),
        Some(1)
    );
    assert_eq!(
        spawn("ulimit -f 2;", folder.path(), &[], 0, false)?.signal(),
        Some(SIGXFSZ)
    );
    assert_eq!(checkpoint(folder.path(), "last").step(), Some(7));
    let files = || {
        fs::read_dir(folder.path().join("checkpoints"))
            .unwrap()
            .count()
    };
    assert_eq!(files(), 3);
    finish(folder.path())?;
    assert_same_run(folder.path(), unbroken.path());
    assert_eq!(files(), 2);
    Ok(())
}
