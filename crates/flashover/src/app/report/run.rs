//! What a run folder holds, as far as it can be read.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::classifier::Folds;
use crate::cli::UsageError;
use crate::profile::Breakdown;
use crate::train::{Result, config_of};
use serde_json::{Map, Value};

use super::chart::{COLORS, Color};
use super::history::History;
use super::{Validation, path_tail};

const CONFIG: &str = "config.yaml";
const METRICS: &str = "metrics.csv";
/// The settings whose values may be relative paths.
const PATHS: [&str; 5] = ["path", "images", "weights", "classes", "profile_dir"];

pub struct Run {
    pub name: String,
    pub color: Color,
    pub settings: Map<String, Value>,
    pub history: History,
    pub validation: Option<Validation>,
    pub time: Option<Breakdown>,
    /// Those of a cross-validation, as far as there are colours for them.
    pub folds: Vec<Run>,
    /// What that has come to, once it is finished.
    pub cross_validation: Option<Value>,
    /// Why something that is there could not be read.
    pub problems: Vec<String>,
}

pub fn is_run(folder: &Path) -> bool {
    folder.join(CONFIG).exists() || folder.join(METRICS).exists()
}

/// The runs that have a validation, each with it.
pub fn validated(runs: &[Run]) -> impl Iterator<Item = (&Run, &Validation)> {
    (runs.iter()).filter_map(|run| Some((run, run.validation.as_ref()?)))
}

impl Run {
    /// A folder that is named twice counts once.
    pub fn read_all(folders: &[PathBuf]) -> Result<Vec<Self>> {
        let mut found: Vec<(&Path, PathBuf)> = Vec::new();
        for folder in folders {
            let real = locate(folder)?;
            if !found.iter().any(|(_, other)| *other == real) {
                found.push((folder, real));
            }
            if found.len() > COLORS.len() {
                let most = COLORS.len();
                let error = UsageError::new(format!("a page shows at most {most} runs"));
                return Err(error.help("write several pages, with -o").into());
            }
        }
        let names = |parts| found.iter().map(move |(_, real)| path_tail(real, parts));
        let tells_apart =
            |&parts: &usize| names(parts).collect::<HashSet<_>>().len() == found.len();
        let parts = (1..=64).find(tells_apart).unwrap_or(1);
        let runs = found.iter().zip(names(parts)).zip(COLORS);
        let runs = runs.map(|(((folder, _), name), color)| Self::read(folder, name, color));
        Ok(runs.collect())
    }

    fn read(folder: &Path, name: String, color: Color) -> Self {
        let mut reader = Reader {
            folder,
            name: &name,
            problems: Vec::new(),
        };
        let settings = reader.read(&path_tail(&config_of(folder), 1), read_settings);
        let history = reader.read(METRICS, History::read).unwrap_or_default();
        if history.damaged_rows > 0 {
            let (path, count) = (Path::new(&name).join(METRICS), history.damaged_rows);
            let problem = format!("rows of {} that are damaged: {count}", path.display());
            reader.problems.push(problem);
        }
        let validation = reader.read(Validation::FILE, |_| Validation::read(folder));
        let time = reader.read(Breakdown::FILE, |_| Ok(Breakdown::read(folder)?));
        let record = reader.read(Folds::FILE, |_| Folds::read(folder)).flatten();
        let folders =
            (0..record.as_ref().map_or(0, |it| it.folds)).map(|it| Folds::run_of(folder, it));
        // A link could lead back to this folder.
        let folders = folders.filter(|it| is_run(it) && !it.join(Folds::FILE).exists());
        let folds = Vec::from_iter(
            folders
                .zip(COLORS)
                .map(|(it, color)| Self::read(&it, path_tail(&it, 1), color)),
        );
        let mut problems = reader.problems;
        problems.extend(folds.iter().flat_map(|it| it.problems.clone()));
        Self {
            name,
            color,
            settings: settings.unwrap_or_default(),
            history,
            validation: validation.flatten(),
            time: time.flatten(),
            folds,
            cross_validation: record.and_then(|it| it.result),
            problems,
        }
    }

    /// A setting as text, if it has a value.
    pub fn setting(&self, key: &str) -> Option<String> {
        fn text(value: &Value) -> String {
            match value {
                Value::String(text) => text.clone(),
                Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
                other => other.to_string(),
            }
        }
        let value = self.settings.get(key)?;
        (!value.is_null()).then(|| text(value))
    }
}

/// Reads a run's files, and collects the errors.
struct Reader<'a> {
    folder: &'a Path,
    /// Stands for the folder in messages, since a page shows no full path.
    name: &'a str,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn read<T>(&mut self, file: &str, read: impl FnOnce(&Path) -> Result<T>) -> Option<T> {
        let path = Some(self.folder.join(file)).filter(|path| path.exists())?;
        let shown = Path::new(self.name).join(file).display().to_string();
        let problem = |cause| {
            let cause = format!("{cause:#}").replace(&path.display().to_string(), &shown);
            format!("cannot read {shown}: {cause}")
        };
        read(&path)
            .map_err(|cause| self.problems.push(problem(cause)))
            .ok()
    }
}

fn read_settings(path: &Path) -> Result<Map<String, Value>> {
    let budget = serde_saphyr::budget! { max_total_scalar_bytes: 1 << 20, max_nodes: 10_000 };
    let options =
        serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    let mut settings: Map<_, _> =
        serde_saphyr::from_reader_with_options(fs::File::open(path)?, options)?;
    settings.shift_remove("format_version");
    for (key, value) in &mut settings {
        let items = match value {
            Value::Array(items) => &mut items[..],
            single => std::slice::from_mut(single),
        };
        for item in items {
            let path = item.as_str().map(Path::new);
            if let Some(path) = path.filter(|it| it.has_root() || PATHS.contains(&key.as_str())) {
                *item = path_tail(path, 1).into();
            }
        }
    }
    Ok(settings)
}

/// The real path of a run folder.
fn locate(folder: &Path) -> Result<PathBuf, UsageError> {
    let shown = folder.display();
    let real = folder.canonicalize();
    let real = real.map_err(|cause| UsageError::new(format!("cannot open {shown}: {cause}")))?;
    if is_run(&real) {
        return Ok(real);
    }
    let mut inside = fs::read_dir(folder).into_iter().flatten().flatten();
    let help = match inside.any(|entry| is_run(&entry.path())) {
        true => format!("name the runs inside it: {}", folder.join("*").display()),
        false => format!("a run folder holds {CONFIG} and {METRICS}; `fit --out` names it"),
    };
    Err(UsageError::new(format!("{shown} is no run folder")).help(help))
}
