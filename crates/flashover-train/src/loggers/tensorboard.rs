//! TensorBoard's event file: protocol buffers in TFRecord frames.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context as _;
use prost::Message;

use super::{Logger, Row};
use crate::Result;

/// The part of `tensorflow.Event` that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
    #[prost(message, optional, tag = 7)]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = 1)]
    status: i32,
}

/// The status that makes TensorBoard forget earlier files' events from its step on.
const START: i32 = 1;

#[derive(Default)]
pub(crate) struct TensorBoardLogger {
    file: Option<File>,
}

impl TensorBoardLogger {
    fn write(&mut self, step: u64, event: Event) -> Result<()> {
        let wall_time = now().as_secs_f64();
        let payload = Event {
            wall_time,
            step: step as i64,
            ..event
        }
        .encode_to_vec();
        let length = (payload.len() as u64).to_le_bytes();
        let record = [
            &length[..],
            &checksum(&length),
            &payload,
            &checksum(&payload),
        ]
        .concat();
        let written = self
            .file
            .iter_mut()
            .try_for_each(|file| file.write_all(&record));
        written.context("cannot write TensorBoard's event file")
    }
}

impl Logger for TensorBoardLogger {
    fn start(&mut self, run_dir: Option<&Path>, first_step: u64) -> Result<()> {
        // TensorBoard reads a folder's files in the order of their names.
        let now = now();
        let name = format!(
            "events.out.tfevents.{}.{:09}",
            now.as_secs(),
            now.subsec_nanos()
        );
        let path = run_dir.context("there is no run folder")?.join(name);
        self.file = Some(
            File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?,
        );
        let file_version = Some("brain.Event:2".into());
        self.write(
            0,
            Event {
                file_version,
                ..Event::default()
            },
        )?;
        let session_log = Some(SessionLog { status: START });
        self.write(
            first_step,
            Event {
                session_log,
                ..Event::default()
            },
        )
    }

    fn log(&mut self, row: &Row) -> Result<()> {
        let fixed = [("epoch", row.epoch as f64), ("lr", row.lr)];
        let fixed = fixed
            .into_iter()
            .filter(|(name, _)| row.metrics.get(name).is_none());
        let values = fixed.chain(row.metrics.iter()).map(|(name, value)| Value {
            tag: name.into(),
            simple_value: Some(value as f32),
        });
        let summary = Some(Summary {
            values: values.collect(),
        });
        self.write(
            row.step,
            Event {
                summary,
                ..Event::default()
            },
        )
    }
}

fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// TFRecord's masked CRC-32C.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let crc = crc32c::crc32c(bytes);
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
