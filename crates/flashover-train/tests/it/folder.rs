use std::fs;

use flashover_train::{Event, Result, Resume, callbacks};
use tempfile::tempdir;

use crate::tasks::*;

#[test]
fn a_folder_that_holds_a_run_is_refused_without_resume() -> Result<()> {
    for checkpoints in [true, false] {
        let folder = tempdir()?;
        let launch = || {
            saving(folder.path())
                .max_epochs(1)
                .checkpoints(checkpoints)
                .build()?
                .fit(Slope::new(), ones(1))
        };
        launch()?;
        assert_eq!(folder.path().join("checkpoints").exists(), checkpoints);
        assert_refused(launch(), "already holds a run");
    }
    Ok(())
}

#[test]
fn a_live_run_locks_its_folder() -> Result<()> {
    let folder = tempdir()?;
    let (intruder, outcomes) = record(Event::EpochStart, |context| {
        let trainer = saving(context.run_dir().unwrap()).resume(Resume::Auto);
        trainer.build()?.fit(Slope::new(), ones(1))
    });
    saving(folder.path())
        .max_epochs(1)
        .callback(intruder)
        .build()?
        .fit(Slope::new(), ones(1))?;
    assert_refused(outcomes.recv()?, "in use by a live run");
    Ok(())
}

#[test]
fn a_run_that_fails_before_its_first_row_can_be_tried_again() -> Result<()> {
    let folder = tempdir()?;
    let failure = callbacks::from_fn(|event, _| {
        anyhow::ensure!(event != Event::BeforeOptimizerStep, "a planned failure");
        Ok(())
    });
    let trainer = || saving(folder.path()).max_epochs(1);
    assert!(
        trainer()
            .callback(failure)
            .build()?
            .fit(Slope::new(), ones(1))
            .is_err()
    );
    assert_eq!(trainer().build()?.fit(Slope::new(), ones(1))?.steps, 1);
    Ok(())
}

#[test]
fn the_last_checkpoint_continues_in_its_folder_and_another_in_a_new_one() -> Result<()> {
    let (first, second) = (tempdir()?, tempdir()?);
    let gather = callbacks::GatherCheckpoints::new();
    saving(first.path())
        .max_epochs(2)
        .callback(gather)
        .build()?
        .fit(Slope::new(), ones(1))?;
    let from = |name| Resume::From(first.path().join(format!("checkpoints/{name}.safetensors")));

    let continued = quiet()
        .save(true)
        .max_epochs(3)
        .resume(from("last"))
        .build()?
        .fit(Slope::new(), ones(1))?;
    let real = first.path().canonicalize()?.display().to_string();
    let real = real.trim_start_matches(r"\\?\");
    assert_eq!(continued.run_dir, Some(real.into()));

    let branched = saving(second.path())
        .max_epochs(3)
        .resume(from("epoch-0"))
        .build()?
        .fit(Slope::new(), ones(1))?;
    assert_eq!(branched.task.value(), continued.task.value());
    assert_eq!(rows(second.path()), rows(first.path())[1..]);
    Ok(())
}

#[test]
fn resuming_says_what_is_missing() -> Result<()> {
    let folder = tempdir()?;
    let launch = |resume| {
        quiet()
            .save(true)
            .resume(resume)
            .build()?
            .fit(Slope::new(), ones(1))
    };
    assert_refused(launch(Resume::Auto), "--out");
    assert_refused(
        launch(Resume::From(folder.path().join("gone"))),
        "no such file",
    );
    Ok(())
}

#[test]
fn a_folder_that_cannot_be_made_is_refused_before_training() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    assert_refused(
        saving(&file.path().join("run"))
            .build()?
            .fit(Slope::new(), ones(1)),
        "cannot write to",
    );
    Ok(())
}

#[test]
fn a_launch_clears_away_what_a_killed_one_was_writing() -> Result<()> {
    let folder = tempdir()?;
    fs::create_dir(folder.path().join("checkpoints"))?;
    let files = [
        ".a1b2c3.partial",
        "checkpoints/.a1b2c3.partial",
        "mine.partial",
    ];
    let files = files.map(|name| folder.path().join(name));
    files.iter().try_for_each(|file| fs::write(file, ""))?;
    saving(folder.path())
        .max_epochs(1)
        .build()?
        .fit(Slope::new(), ones(1))?;
    assert_eq!(files.map(|file| file.exists()), [false, false, true]);
    Ok(())
}

#[test]
fn a_failed_save_is_an_error() -> Result<()> {
    let folder = tempdir()?;
    fs::write(folder.path().join("checkpoints"), "in the way")?;
    let error = saving(folder.path())
        .build()?
        .fit(Slope::new(), ones(1))
        .unwrap_err();
    assert!(error.to_string().contains("cannot create"), "{error}");
    Ok(())
}

#[test]
fn a_fast_dev_run_takes_one_step_and_writes_nothing() -> Result<()> {
    let folder = tempdir()?;
    let fitted = saving(folder.path())
        .fast_dev_run(true)
        .build()?
        .fit(Slope::new(), ones(5))?;
    assert_eq!(
        (fitted.steps, fitted.metrics.get("val_mean")),
        (1, Some(1.0))
    );
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    Ok(())
}
