//! `fit --folds`: a run for each fold, in one folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use serde_json::json;

use super::out_of_fold::OutOfFold;
use super::review::Page;
use super::{Options, refuse, report, train};
use crate::app::report::Validation;
use crate::app::resolve::{FIXED, Purpose, Resolved, resolve};
use crate::classifier::Folds;
use crate::cli::{
    Machine, ParentFolder, Settings, UsageError, exit_status, note, print_result, value,
};
use crate::data::{DataRecord, ImageData, Images, Split, path_text};
use crate::train::{Result, StopReason};

/// A cross-validation to start or to resume.
pub struct Plan {
    /// The folder and the `folds.json` of one that is resumed.
    earlier: Option<(PathBuf, Folds)>,
}

impl Plan {
    /// `None` for an ordinary run, such as that of one fold.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        let (out, resume) = (settings.path("out"), settings.path("resume"));
        let is_auto = resume.as_deref() == Some(Path::new("auto"));
        let resumed = if is_auto { &out } else { &resume };
        if let Some(folder) = resumed
            && let Some(folds) = Folds::read(folder)?
        {
            if out
                .as_ref()
                .is_some_and(|out| out.canonicalize().ok() != folder.canonicalize().ok())
            {
                return Err(
                    UsageError::new("a cross-validation goes on in its own folder")
                        .help("leave out --out")
                        .into(),
                );
            }
            return Ok(Some(Self {
                earlier: Some((folder.clone(), folds)),
            }));
        }
        if let Some(out) = &out
            && Folds::read(out)?.is_some()
            && !settings.wants_config()
        {
            let cause = format!("{} already holds a cross-validation", out.display());
            let help = "continue it with --resume auto, or choose another --out";
            return Err(UsageError::new(cause).help(help).into());
        }
        if !settings.is_set("folds") || settings.is_set("fold") {
            return Ok(None);
        }
        if let Some(file) = settings.checkpoint()? {
            let cause = format!(
                "{} is of one run, not of a cross-validation",
                file.display()
            );
            return Err(UsageError::new(cause)
                .help("--weights starts one from it, with another --out")
                .into());
        }
        Ok(Some(Self { earlier: None }))
    }

    pub fn run(self, mut settings: Settings) -> Result<ExitCode> {
        let started = Instant::now();
        if let Some((folder, folds)) = &self.earlier {
            settings.resume_from_config(&folds.config, &FIXED)?;
            settings.set("out", &json!(path_text(folder)))?;
        }
        settings.set("resume", &json!(null))?;
        // All folds get what the first resolves to, such as its learning rate.
        if !settings.wants_config() {
            settings.set("fold", &json!(0))?;
        }
        let Some(first) = resolve::<Options>(settings, Purpose::Train)? else {
            return Ok(ExitCode::SUCCESS);
        };
        refuse::run(&first)?;
        let Resolved {
            mut settings,
            options,
            card,
            data,
            ..
        } = first;
        let data = data.expect("training has data");
        let all = data.split(Split::Train)?.relabel(&card.classes)?;
        let data_id = self.check_data(&data, &all)?;
        drop(data);
        let count = options.folds.expect("a fold has been resolved");
        settings.set("fold", &json!(null))?;
        let machine = options.machine.open(&mut settings)?;
        settings.seed_everything()?;

        let folder = self.open_folder(&settings, &machine)?;
        let mut record = Folds::new(count, data_id, settings.checkpoint_config());
        let own = folder
            .as_ref()
            .filter(|_| machine.is_first())
            .map(|it| &*it.path);
        let save = |record: &Folds| own.map_or(Ok(()), |folder| record.write(folder));
        record.result = self.earlier.and_then(|(_, folds)| folds.result);
        save(&record)?;

        let places: HashMap<_, _> = all.paths().zip(0..).collect();
        let mut predictions = OutOfFold::new(all, card);
        let mut stop_reason = StopReason::MaxEpochs;
        for fold in 0..count {
            note(format!("fold {fold}, of 0 to {}", count - 1));
            let own = of_fold(&settings, fold, folder.as_ref(), started)?;
            let resolved = resolve::<Options>(own, Purpose::Train)?;
            let run = train(resolved.expect("no config is printed"), &machine)?;
            if !report::has_ended(run.fitted.stop_reason) && folder.is_some() {
                stop_reason = run.fitted.stop_reason;
                break;
            }
            predictions.add(&run, &places, &machine)?;
        }

        let is_done = predictions.folds() == count;
        let run_dir = folder.as_ref().map(|it| path_text(&it.path));
        let head = json!({ "run_dir": run_dir, "stop_reason": stop_reason.name() });
        let (object, text) = predictions.summary(head, is_done)?;
        if let Some(folder) = own.filter(|_| is_done) {
            predictions.write(folder)?;
        }
        record.result = is_done.then(|| object.clone());
        save(&record)?;
        let mut lines = vec![text];
        if let Some(folder) = own {
            Page::new(folder).write();
            lines.extend(report::location_lines(
                folder,
                !is_done,
                machine.world_size(),
            ));
        }
        let result = if settings.wants_json() {
            object
        } else {
            lines.join("\n").into()
        };
        print_result(result, None)?;
        machine.finish()?;
        Ok(exit_status(stop_reason))
    }

    /// Returns the hash of the data. Other data would give the later folds other images.
    fn check_data(&self, data: &ImageData, training: &Images) -> Result<String> {
        let id = format!("{:016x}", DataRecord::id_of(training));
        if let Some((folder, _)) = self.earlier.as_ref().filter(|it| it.1.data_id != id) {
            let cause = format!(
                "the images, labels or groups differ from those of the cross-validation in {}",
                folder.display()
            );
            return Err(UsageError::new(cause)
                .help("put them back, or start a new one with another --out")
                .into());
        }
        if data.has_own(Split::Validation) || data.has_own(Split::Test) {
            note(
                "the folds divide the training split alone; `validate` and `test` score the mean of their models on the others",
            );
        }
        Ok(id)
    }

    /// `None` under `--fast-dev-run`, which saves nothing.
    fn open_folder(&self, settings: &Settings, machine: &Machine) -> Result<Option<ParentFolder>> {
        if settings.is_on("fast_dev_run") {
            return Ok(None);
        }
        let is_new = self.earlier.is_none();
        if let Some(out) = settings
            .path("out")
            .filter(|_| is_new && machine.is_first())
        {
            let ours = [Folds::FILE, OutOfFold::FILE, Validation::FILE].map(|it| out.join(it));
            let runs = (0..Folds::MOST).map(|fold| Folds::run_of(&out, fold));
            if let Some(file) = ours.into_iter().chain(runs).find(|it| it.exists()) {
                let error = UsageError::new(format!("the run would replace {}", file.display()));
                return Err(error.help("move that, or choose another --out").into());
            }
        }
        ParentFolder::open(settings, machine, is_new).map(Some)
    }
}

/// The settings of one fold's run. Its `--max-time` is what is left since `started`.
fn of_fold(
    all: &Settings,
    fold: usize,
    folder: Option<&ParentFolder>,
    started: Instant,
) -> Result<Settings> {
    let mut own = all.clone();
    own.set("fold", &json!(fold))?;
    if let Some(folder) = folder {
        own.set("out", &json!(path_text(&Folds::run_of(&folder.path, fold))))?;
        own.set("resume", &json!("auto"))?;
    }
    if let Some(Ok(limit)) = all
        .read::<String>("max_time")
        .map(|it| value::duration(&it))
    {
        let left = limit.saturating_sub(started.elapsed());
        own.set("max_time", &json!(format!("{}ms", left.as_millis())))?;
    }
    Ok(own)
}
