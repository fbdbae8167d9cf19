//! `embed`.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use serde_json::json;

use super::{memory, prepare_output, report_skipped};
use crate::app::options::{InputOptions, LoaderOptions, ModelOptions};
use crate::app::resolve::{Purpose, Resolved, measure_range, resolve};
use crate::burn::module::Module;
use crate::cli::{MachineOptions, Settings, print};
use crate::data::{Images, Pass, path_text};
use crate::nn::state::write_seekable;
use crate::train::Result;

/// A multiple of 64, as NumPy asks, with room for any shape.
const HEADER_BYTES: usize = 128;

#[derive(Args)]
pub struct Options {
    /// Image files, and folders to search for images
    #[arg(value_name = "PATH", required = true)]
    images: Vec<PathBuf>,
    /// The .npy file to write. The images' paths go beside it, into FILE.paths.jsonl
    #[arg(long, short, value_name = "FILE.npy", required = true)]
    output: PathBuf,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    let Some(resolved) = resolve::<Options>(settings, Purpose::Embed)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        settings,
        options,
        mut card,
        origin,
        ..
    } = resolved;
    let output = &options.output;
    prepare_output(output, "features.npy", |_| true)?;
    let images = Images::find(&options.images)?;
    measure_range(&mut card.preprocessing, [&images], None);
    let loader = options.loading.one_pass(&images, &card.preprocessing)?;
    let machine = options.machine.open_alone()?;
    let (device, _precision) = (machine.device().clone(), machine.precision().enter());
    let model = origin.backbone(card, &machine)?.valid();
    memory::advise_on_exhaustion();

    // Neither file is replaced before every image is done.
    let list = output.with_extension("paths.jsonl");
    let written = write_seekable(output, |array| {
        write_seekable(&list, |paths| {
            let mut shape = [0; 2];
            array.write_all(&header(shape))?;
            for loaded in loader.iter(Pass::evaluation()) {
                let batch = loaded?.batch;
                let features = model.features(&batch, &device);
                shape = [shape[0] + batch.len(), features.dims()[1]];
                for value in features.into_data().iter::<f32>() {
                    array.write_all(&value.to_le_bytes())?;
                }
                for &image in batch.labels() {
                    writeln!(paths, "{}", json!(images.classes()[image]))?;
                }
            }
            // Skipped images have no row, so the shape is known only now.
            array.rewind()?;
            array.write_all(&header(shape))?;
            array.flush()?;
            anyhow::Ok(shape)
        })
    });
    let [rows, features] =
        written.with_context(|| format!("{} is not written", output.display()))?;
    report_skipped([&images]);

    let (path, list) = (path_text(output), path_text(&list));
    match settings.wants_json() {
        true => {
            print(json!({ "path": path, "paths": list, "images": rows, "features": features }))?
        }
        false => print(format!("wrote {path}, {rows} × {features}, and {list}"))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// That of version 1.0 of NumPy's format, for a matrix of `f32`.
fn header([rows, columns]: [usize; 2]) -> Vec<u8> {
    let text =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let mut header = b"\x93NUMPY\x01\x00".to_vec();
    header.extend((HEADER_BYTES as u16 - 10).to_le_bytes());
    header.extend(text.bytes());
    header.resize(HEADER_BYTES - 1, b' ');
    header.push(b'\n');
    header
}
