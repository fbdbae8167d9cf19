//! Running a command for a parent process, such as the Python module's `fit`.
//!
//! The parent reads messages on stdout, a line each: the byte 0x1E and a JSON object. No other
//! output has that byte, since control characters are escaped. The parent answers each row of
//! metrics with an empty line on stdin. Any other line, or the end of stdin, saves and stops the run.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use serde_json::{Value, json};

use crate::{Logger, Result, Row, signals};

static PARENT: OnceLock<Parent> = OnceLock::new();

/// The process that has started this one, and follows it.
pub struct Parent {
    wants_rows: bool,
    draws_bar: bool,
    answers: Mutex<Receiver<()>>,
}

impl Parent {
    /// From here on, a command's result and its error go to the parent.
    pub fn attach(wants_rows: bool, draws_bar: bool) -> io::Result<()> {
        let (answer, answers) = mpsc::channel();
        let listen = move || {
            let lines = io::stdin().lines().map_while(io::Result::ok);
            for _ in lines.take_while(String::is_empty) {
                let _ = answer.send(());
            }
            // Before `answer` is dropped, so that a run that waits for it takes no further step.
            signals::interrupt();
        };
        thread::Builder::new().name("parent".into()).spawn(listen)?;
        PARENT.get_or_init(|| Self {
            wants_rows,
            draws_bar,
            answers: answers.into(),
        });
        Ok(())
    }

    pub(crate) fn get() -> Option<&'static Self> {
        PARENT.get()
    }

    /// The parent, if it shows progress in a terminal's place.
    pub(crate) fn with_bar() -> Option<&'static Self> {
        Self::get().filter(|parent| parent.draws_bar)
    }

    /// What hands it the rows of a run, or of a cross-validation's `fold`, if it wants them.
    pub fn logger(fold: Option<usize>) -> Option<impl Logger> {
        let parent = Self::get().filter(|parent| parent.wants_rows)?;
        Some(Rows { parent, fold })
    }

    /// A parent that has gone is no error, since the run must still be saved.
    pub(crate) fn send(&self, message: Value) {
        let _ = io::stdout().write_all(format!("\x1e{message}\n").as_bytes());
    }
}

struct Rows {
    parent: &'static Parent,
    fold: Option<usize>,
}

impl Logger for Rows {
    fn log(&mut self, row: &Row) -> Result<()> {
        let mut values = json!({ "epoch": row.epoch, "step": row.step, "lr": row.lr });
        if let Some(fold) = self.fold {
            values["fold"] = fold.into();
        }
        for (name, value) in row.metrics.iter() {
            values[name] = value.into();
        }
        self.parent.send(json!({ "row": values }));
        // Waiting lets the parent stop the run at this very step.
        let answers = self.parent.answers.lock();
        let _ = answers.unwrap_or_else(PoisonError::into_inner).recv();
        Ok(())
    }
}
