use std::fs;
use std::time::Duration;

use flashover_nn::optim::Sgd;
use flashover_nn::state::StateDict;
use flashover_train::{Checkpoint, Data, Event, FromHyperparameters, Result, Resume, is_bad_input};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::tasks::*;

const VERSION_1: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/version-1.safetensors"
);

#[test]
fn a_task_is_rebuilt_from_its_checkpoint() -> Result<()> {
    let folder = tempdir()?;
    let fitted = twenty_steps(folder.path())
        .metadata("note", json!([1]))
        .build()?
        .fit(Regressor::with(6, true), jittered())?;
    let loaded =
        Regressor::load_from_checkpoint(folder.path().join("checkpoints/last.safetensors"))?;
    assert_eq!(loaded.settings, fitted.task.settings);
    assert_eq!(StateDict::of(&loaded), StateDict::of(&fitted.task));
    assert_eq!(
        checkpoint(folder.path(), "last").metadata("note"),
        Some(&json!([1]))
    );

    let best = Regressor::load_from_checkpoint(&folder)?;
    assert_eq!(
        quiet()
            .build()?
            .validate(&best, jittered())?
            .metrics
            .get("val_loss"),
        fitted.best
    );
    Ok(())
}

#[test]
fn plain_weights_need_their_hyperparameters_from_a_csv_file() -> Result<()> {
    let (folder, task) = (tempdir()?, Regressor::with(6, false));
    let (weights, csv) = (
        folder.path().join("weights"),
        folder.path().join("hparams.csv"),
    );
    StateDict::of(&task).write(&weights)?;
    assert_refused(
        Regressor::load_from_checkpoint(&weights),
        "holds no hyperparameters",
    );
    assert_refused(
        quiet()
            .resume(Resume::From(weights.clone()))
            .build()?
            .fit(task.clone(), jittered()),
        "weights alone",
    );

    let clean = "width,6\nautomatic,false\nlabel,\"a, b\"\n";
    let from_a_spreadsheet =
        "\u{feff}key,value\r\nwidth, 6\r\nautomatic,FALSE\r\nlabel,\"a, b\"\r\n,\r\n";
    for text in [clean, from_a_spreadsheet] {
        fs::write(&csv, text)?;
        let loaded = Regressor::load_from_weights(&weights, &csv)?;
        assert_eq!(
            (&loaded.settings, StateDict::of(&loaded)),
            (&task.settings, StateDict::of(&task))
        );
    }
    fs::write(&csv, "width,6\n")?;
    assert_refused(
        Regressor::load_from_weights(&weights, &csv),
        "missing field `automatic`",
    );
    Ok(())
}

#[test]
fn a_checkpoint_of_format_version_1_still_resumes() -> Result<()> {
    let saved = Checkpoint::read(VERSION_1)?;
    assert_eq!(
        (saved.epoch(), saved.step(), saved.seed()),
        (Some(2), Some(13), Some(1))
    );
    let finish = |resume| -> Result<f64> {
        let folder = tempdir()?;
        let fitted = twenty_steps(folder.path())
            .resume(resume)
            .build()?
            .fit(Regressor::new(), jittered())?;
        Ok(fitted.metrics.get("val_loss").unwrap())
    };
    assert!((finish(Resume::From(VERSION_1.into()))? - finish(Resume::No)?).abs() < 1e-4);
    Ok(())
}

/// The JSON pointers to the whole numbers in `json`.
fn whole_numbers(json: &Value, at: String) -> Vec<String> {
    match json {
        Value::Object(map) => map
            .iter()
            .flat_map(|(key, value)| whole_numbers(value, format!("{at}/{key}")))
            .collect(),
        Value::Array(list) => (list.iter().enumerate())
            .flat_map(|(index, value)| whole_numbers(value, format!("{at}/{index}")))
            .collect(),
        _ => json.is_u64().then_some(at).into_iter().collect(),
    }
}

#[test]
fn a_count_that_would_overflow_is_refused_wherever_it_is() -> Result<()> {
    let saved = StateDict::read(VERSION_1)?;
    let mut refused = 0;
    for (key, text) in saved.metadata() {
        let json: Value = text.parse()?;
        for pointer in whole_numbers(&json, String::new()) {
            if pointer == "/version" || pointer.starts_with("/hyperparameters") {
                continue;
            }
            let (folder, mut dict, mut json) = (tempdir()?, saved.clone(), json.clone());
            *json.pointer_mut(&pointer).unwrap() = u64::MAX.into();
            dict.metadata_mut().insert(key.clone(), json.to_string());
            let path = folder.path().join("changed.safetensors");
            dict.write(&path)?;
            let trainer = twenty_steps(&folder.path().join("run")).resume(Resume::From(path));
            let fitted =
                (trainer.build()).and_then(|mut trainer| trainer.fit(Regressor::new(), jittered()));
            if pointer == "/seed" {
                fitted?;
            } else {
                assert_refused(fitted, "too large for a count");
                refused += 1;
            }
        }
    }
    assert_eq!(refused, 16);
    Ok(())
}

#[test]
fn a_later_format_version_is_refused() -> Result<()> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut dict = StateDict::default();
    dict.metadata_mut()
        .insert("flashover_checkpoint".into(), r#"{"version": 3}"#.into());
    dict.write(&path)?;
    assert_refused(Checkpoint::read(&path), "format version 3");
    Ok(())
}

#[test]
fn a_loss_that_is_not_finite_fails_and_keeps_the_last_good_checkpoint() -> Result<()> {
    let folder = tempdir()?;
    let data = numbers(&[1.0, 1.0, f32::NAN, f32::NAN, f32::NAN], 1);
    let error = saving(folder.path())
        .checkpoint_every(2)
        .build()?
        .fit(Slope::new(), data)
        .unwrap_err();
    assert!(error.to_string().starts_with("the loss is NaN in step 3") && !is_bad_input(&error));
    assert_eq!(checkpoint(folder.path(), "last").step(), Some(2));

    let error = quiet()
        .max_steps(1)
        .build()?
        .fit(Slope::new(), numbers(&[f32::NAN; 3], 1))
        .unwrap_err();
    assert!(error.to_string().starts_with("the loss is NaN in step 1"));
    Ok(())
}

#[test]
fn weights_that_are_not_finite_never_replace_a_checkpoint() -> Result<()> {
    let folder = tempdir()?;
    let data = Data::new().train(numbers(&[0.0, 1e30], 1));
    let error = saving(folder.path())
        .checkpoint_every(1)
        .build()?
        .fit(Slope::with(Sgd::new(1e30)), data)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("weight is not finite after step 2")
    );
    assert_eq!(checkpoint(folder.path(), "last").step(), Some(1));
    Ok(())
}

#[test]
fn the_last_checkpoint_is_saved_by_the_clock_and_before_validating() -> Result<()> {
    for (event, interval, expected) in [
        (Event::StepEnd, 0, [None, Some(1)].as_slice()),
        (Event::EvaluationStart, 600, &[Some(2)]),
    ] {
        let folder = tempdir()?;
        let (callback, saved) = record(event, |context| {
            Checkpoint::read(context.run_dir()?).ok()?.step()
        });
        let trainer = saving(folder.path())
            .max_epochs(1)
            .sanity_batches(0)
            .callback(callback);
        trainer
            .checkpoint_interval(Duration::from_secs(interval))
            .build()?
            .fit(Slope::new(), ones(2))?;
        assert_eq!(saved.try_iter().collect::<Vec<_>>(), expected);
    }
    Ok(())
}
