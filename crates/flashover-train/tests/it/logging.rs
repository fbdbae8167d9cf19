use std::fs;
use std::io::Write;

use flashover_train::{Data, Event, Logger, Result, Resume, Row, Stage, callbacks};
use tempfile::tempdir;

use crate::tasks::*;

#[test]
fn a_short_last_batch_weighs_only_its_samples() -> Result<()> {
    let evaluation = quiet().build()?.validate(
        &Slope::new(),
        numbers(&[100.0, 100.0, 100.0, 100.0, 0.0], 4),
    )?;
    assert_eq!(
        (evaluation.metrics.get("val_mean"), evaluation.samples),
        (Some(80.0), 5)
    );
    Ok(())
}

#[test]
fn each_of_several_loaders_has_its_own_metrics() -> Result<()> {
    let data = Data::new()
        .val(numbers(&[1.0, 3.0], 1))
        .val(numbers(&[7.0], 1));
    let metrics = quiet().build()?.validate(&Slope::new(), data)?.metrics;
    assert_eq!(metrics.get("val_mean/dataloader_idx_0"), Some(2.0));
    assert_eq!(metrics.get("val_mean/dataloader_idx_1"), Some(7.0));
    Ok(())
}

#[test]
fn the_csv_file_has_one_row_a_step_and_grows_columns() -> Result<()> {
    let folder = tempdir()?;
    let task = Slope::with(flashover_nn::optim::Sgd::new(0.25));
    saving(folder.path())
        .max_epochs(2)
        .log_every_n_steps(2)
        .build()?
        .fit(task, ones(3))?;
    let expected = "\
epoch,step,lr,train_loss,train_loss_epoch,val_mean,val_weight
0,2,0.25,0.75,,,
0,3,0.25,0.5,0.75,1.0,0.25
1,4,0.25,0.25,,,
1,6,0.25,-0.25,0.0,1.0,-0.5
";
    assert_eq!(
        fs::read_to_string(folder.path().join("metrics.csv"))?,
        expected
    );
    Ok(())
}

#[test]
fn options_say_where_a_value_goes_and_what_it_weighs() -> Result<()> {
    let folder = tempdir()?;
    let logger = callbacks::from_fn(|event, context| {
        if event == Event::BatchEnd && context.stage() == Stage::Train {
            let index = context.batch_index();
            context.log("hidden", 1.0).logger(false);
            context
                .log("weighted", index as f64)
                .on_step(false)
                .on_epoch(true)
                .batch_size(1 + 2 * index);
        }
        Ok(())
    });
    let fitted = saving(folder.path())
        .max_epochs(1)
        .log_every_n_steps(1)
        .callback(logger)
        .build()?
        .fit(Slope::new(), ones(2))?;
    assert_eq!(fitted.metrics.get("hidden"), Some(1.0));
    let cells = |name| {
        rows(folder.path())
            .iter()
            .map(|row| row.get(name).copied())
            .collect::<Vec<_>>()
    };
    assert_eq!(cells("hidden"), [None, None]);
    assert_eq!(cells("weighted"), [None, Some(0.75)]);
    Ok(())
}

#[test]
fn any_name_stays_text_in_the_csv_file() -> Result<()> {
    let folder = tempdir()?;
    for steps in [1, 2] {
        let logger = callbacks::from_fn(|event, context| {
            for name in ["=1+1", "a,\"b\"\nc", "step"]
                .into_iter()
                .filter(|_| event == Event::EpochEnd)
            {
                context.log(name, 7.0);
            }
            Ok(())
        });
        saving(folder.path())
            .max_steps(steps)
            .resume(Resume::Auto)
            .callback(logger)
            .build()?
            .fit(Slope::new(), ones(1))?;
    }
    let row = &rows(folder.path())[1];
    assert_eq!(
        ["'=1+1", "a,\"b\"\nc", "step_logged", "step"].map(|name| row[name]),
        [7.0, 7.0, 7.0, 2.0]
    );
    Ok(())
}

#[test]
fn a_row_that_a_crash_cut_short_is_dropped() -> Result<()> {
    // Between two cells, and within the last.
    for stump in ["11,1", "10,11,0.1,1,1,1,0."] {
        let folder = tempdir()?;
        let launch = |steps| {
            let trainer = saving(folder.path()).max_steps(steps).resume(Resume::Auto);
            trainer.build()?.fit(Slope::new(), ones(1))
        };
        launch(11)?;
        let path = folder.path().join("metrics.csv");
        write!(fs::File::options().append(true).open(path)?, "{stump}")?;
        launch(12)?;
        let steps = rows(folder.path())
            .into_iter()
            .map(|row| row["step"] as u64);
        assert!(steps.eq(1..=12), "{stump}");
    }
    Ok(())
}

struct Failing;

impl Logger for Failing {
    fn log(&mut self, row: &Row) -> Result<()> {
        assert_eq!(row.step, 1, "a logger that has failed gets no more rows");
        anyhow::bail!("a planned failure")
    }
}

#[test]
fn a_failing_logger_does_not_end_the_run() -> Result<()> {
    let folder = tempdir()?;
    saving(folder.path())
        .max_epochs(3)
        .logger(Failing)
        .build()?
        .fit(Slope::new(), ones(1))?;
    assert_eq!(rows(folder.path()).len(), 3);
    Ok(())
}

#[test]
fn the_event_file_is_a_chain_of_checksummed_records() -> Result<()> {
    let folder = tempdir()?;
    saving(folder.path())
        .max_epochs(3)
        .build()?
        .fit(Slope::new(), ones(1))?;
    let mut paths = fs::read_dir(&folder)?.map(|entry| entry.unwrap().path());
    let bytes = fs::read(
        paths
            .find(|path| path.to_string_lossy().contains("events.out.tfevents."))
            .unwrap(),
    )?;
    let mut rest = bytes.as_slice();
    let mut checked = |len: usize| {
        let (data, checksum) = rest.split_off(..len + 4)?.split_at(len);
        let unmasked = u32::from_le_bytes(checksum.try_into().unwrap())
            .wrapping_sub(0xa282_ead8)
            .rotate_left(15);
        assert_eq!(unmasked, crc32c::crc32c(data));
        Some(data)
    };
    let mut records = Vec::new();
    while let Some(len) = checked(8) {
        records.push(String::from_utf8_lossy(
            checked(usize::from_le_bytes(len.try_into()?)).unwrap(),
        ));
    }
    assert!(rest.is_empty() && records[0].contains("brain.Event:2"));
    assert_eq!(
        records
            .iter()
            .filter(|record| record.contains("val_weight"))
            .count(),
        3
    );
    Ok(())
}
