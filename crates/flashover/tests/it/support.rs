//! A scratch folder with a tiny data set, in which to run the binary.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Output};

use flashover::data::rand::rngs::StdRng;
use flashover::data::rand::{RngExt, SeedableRng};
use flashover::nn::state::StateDict;
use flashover::train::Checkpoint;
use serde_json::Value;
use tempfile::TempDir;

pub const CLASSES: [&str; 3] = ["blue", "green", "red"];

/// 21 training images make six batches an epoch, the last two of three and two images.
pub const TINY: &str = "fit data --arch smallnet --image-size 8 -b 4 --seed 1 --threads 1 -p 1";

/// The options of a quick run on any folder.
pub const SMALL: &str = "--arch smallnet --image-size 8 -b 8 --seed 1 --threads 1";

/// Keeps `auto` on the CPU, whose runs repeat bit for bit.
pub const NO_CARDS: (&str, &str) = ("CUDA_VISIBLE_DEVICES", "-1");

pub struct Sandbox(TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn assert_refused(&self, line: &str, parts: &[&str]) {
        let (found, stderr) = ((self.status, &*self.stdout), &self.stderr);
        assert_eq!(found, (Some(2), ""), "{line}\n{stderr}");
        let (_, error) = stderr.split_once("error: ").expect("an error is printed");
        for part in parts {
            assert!(error.contains(part), "{line}: no {part:?} in {error}");
        }
    }
}

/// Each tensor's bytes.
pub type Tensors = BTreeMap<String, Vec<u8>>;

/// The cells of a row of `metrics.csv` that are not empty.
pub type Row = BTreeMap<String, f64>;

impl Sandbox {
    /// `data` has 7 training, 2 validation and 1 test image of each class.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for (split, count) in [("train", 7), ("val", 2), ("test", 1)] {
            sandbox.add_classes(&format!("data/{split}"), &CLASSES, count);
        }
        sandbox
    }

    /// Writes noisy images, tinted by their class's place in [`CLASSES`].
    pub fn add_classes(&self, folder: &str, classes: &[&str], count: usize) {
        let mut rng = StdRng::seed_from_u64(count as u64);
        for class in classes {
            let tint = CLASSES.iter().rev().position(|known| known == class);
            for index in 0..count {
                let mut file = b"P6 12 10 255\n".to_vec();
                let base = |byte: usize| if tint == Some(byte % 3) { 150 } else { 0 };
                file.extend((0..360).map(|byte| base(byte) + rng.random_range(0..100u8)));
                self.write(&format!("{folder}/{class}/{index}.ppm"), file);
            }
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flashover"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command.envs([NO_CARDS]);
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.command(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "{line}\n{}", outcome.stderr);
        outcome
    }

    /// The one object that `line` prints under `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).stdout).unwrap()
    }

    /// Trains the tiny model.
    #[track_caller]
    pub fn fit(&self, options: &str) -> Value {
        self.json(&format!("{TINY} {options}"))
    }

    /// Asserts status 2, no result, and an error that has all of `parts`.
    #[track_caller]
    pub fn refuses(&self, line: &str, parts: &[&str]) {
        self.run(line).assert_refused(line, parts);
    }

    /// The weights that evaluating `file` would use.
    pub fn weights(&self, file: &str) -> Tensors {
        let checkpoint = Checkpoint::read(self.path(file)).unwrap();
        tensors(&checkpoint.into_weights())
    }

    /// Writes the weights of `source` as another tool would, with nothing but tensors.
    pub fn strip_metadata(&self, source: &str, target: &str) {
        let checkpoint = Checkpoint::read(self.path(source)).unwrap();
        let mut state = checkpoint.into_weights();
        state.metadata_mut().clear();
        state.write(self.path(target)).unwrap();
    }

    pub fn last(&self, run: &str) -> Tensors {
        self.weights(&format!("{run}/checkpoints/last.safetensors"))
    }

    pub fn metrics(&self, run: &str) -> Vec<Row> {
        let text = self.read(&format!("{run}/metrics.csv"));
        let mut lines = text.lines().map(|line| line.split(','));
        let header = lines.next().unwrap();
        let row = |cells| -> Row {
            let cells = std::iter::zip(header.clone(), cells);
            let filled = cells.filter(|(_, cell): &(&str, &str)| !cell.is_empty());
            let parsed = filled.map(|(name, cell)| (name.into(), cell.parse().unwrap()));
            parsed.collect()
        };
        lines.map(row).collect()
    }

    /// A metric's values in the rows that also have `train_loss`, which are one a step.
    pub fn each_step(&self, run: &str, metric: &str) -> Vec<f64> {
        let rows = self.metrics(run).into_iter();
        let steps = rows.filter(|row| row.contains_key("train_loss"));
        steps.map(|row| row[metric]).collect()
    }

    #[track_caller]
    pub fn assert_same_run(&self, run: &str, reference: &str) {
        assert!(
            self.last(run) == self.last(reference),
            "{run}'s weights differ"
        );
        assert_eq!(self.metrics(run), self.metrics(reference), "{run}");
    }
}

pub fn send_signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    let status = Command::new("sh").args(["-c", &kill]).status();
    assert!(status.unwrap().success());
}

fn tensors(state: &StateDict) -> Tensors {
    let bytes = state
        .iter()
        .map(|(name, data)| (name.into(), data.as_bytes().to_vec()));
    bytes.collect()
}
