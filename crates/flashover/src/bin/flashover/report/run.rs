//! What a run folder holds, as far as it can be read.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use flashover::cli::UsageError;
use flashover::profile::Breakdown;
use flashover::train::Result;
use serde_json::{Map, Value};

use super::Validation;
use super::chart::{COLORS, Color};
use super::history::History;

const CONFIG: &str = "config.yaml";
const METRICS: &str = "metrics.csv";

pub struct Run {
    pub name: String,
    pub color: Color,
    pub settings: Map<String, Value>,
    pub history: History,
    pub validation: Option<Validation>,
    pub time: Option<Breakdown>,
    /// Why something that is there could not be read.
    pub problems: Vec<String>,
}

pub fn is_run(folder: &Path) -> bool {
    folder.join(CONFIG).exists() || folder.join(METRICS).exists()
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
        let last_part = |real: &Path| real.file_name().unwrap_or_default().to_owned();
        let last_parts: HashSet<_> = found.iter().map(|(_, real)| last_part(real)).collect();
        let runs = found.iter().zip(COLORS).map(|((folder, real), color)| {
            let name = match last_parts.len() == found.len() {
                true => last_part(real).display().to_string(),
                false => folder.display().to_string(),
            };
            Self::read(folder, name, color)
        });
        Ok(runs.collect())
    }

    fn read(folder: &Path, name: String, color: Color) -> Self {
        let mut reader = Reader(folder, Vec::new());
        let settings = reader.read(CONFIG, read_settings);
        let history = reader.read(METRICS, History::read).unwrap_or_default();
        if history.damaged_rows > 0 {
            let (path, count) = (folder.join(METRICS), history.damaged_rows);
            let problem = format!("rows of {} that are damaged: {count}", path.display());
            reader.1.push(problem);
        }
        let validation = reader.read(Validation::FILE, |_| Validation::read(folder));
        let time = reader.read(Breakdown::FILE, |_| Ok(Breakdown::read(folder)?));
        Self {
            name,
            color,
            settings: settings.unwrap_or_default(),
            history,
            validation: validation.flatten(),
            time: time.flatten(),
            problems: reader.1,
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

/// A run folder, and the problems met in it.
struct Reader<'a>(&'a Path, Vec<String>);

impl Reader<'_> {
    fn read<T>(&mut self, file: &str, read: impl FnOnce(&Path) -> Result<T>) -> Option<T> {
        let path = Some(self.0.join(file)).filter(|path| path.exists())?;
        let problem = |cause| format!("cannot read {}: {cause:#}", path.display());
        read(&path)
            .map_err(|cause| self.1.push(problem(cause)))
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
