//! How the time and the memory of opening a table grow, up to a million rows.
//!
//! `cargo bench -p flashover-data --bench table`. It writes a million tiny files into a temporary
//! folder, and a table of their ids with 100 classes and four images a patient.

mod common;

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use flashover_data::{DataRecord, Division, ImageData, Split};

fn main() -> Result<(), Box<dyn Error>> {
    let root = tempfile::tempdir()?;
    fs::create_dir(root.path().join("train_images"))?;
    let mut table = BufWriter::new(File::create(root.path().join("train.csv"))?);
    writeln!(table, "image_id,patient_id,label")?;
    let mut made = 0;
    println!("     rows  opening  hashing  hold-out  peak MB");
    for rows in [250_000, 500_000, 1_000_000] {
        for row in made..rows {
            fs::write(
                root.path().join(format!("train_images/{row:09}.jpg")),
                row.to_string(),
            )?;
            writeln!(table, "{row:09},p{},class{}", row / 4, row / 4 % 100)?;
        }
        table.flush()?;
        made = rows;

        let start = Instant::now();
        let data = ImageData::open(root.path())?;
        let (opening, start) = (start.elapsed().as_secs_f64(), Instant::now());
        // The files are hashed once, so the division after this only groups them.
        DataRecord::id_of(&data.all()?);
        let (hashing, start) = (start.elapsed().as_secs_f64(), Instant::now());
        let division = Division::new(&data, Split::Train, 0.1, &DataRecord::default())?;
        let dividing = start.elapsed().as_secs_f64();
        let found = division.training.len() + division.validation.map_or(0, |it| it.len());
        let peak = common::peak_megabytes();
        println!("{found:>9} {opening:>8.2} {hashing:>8.2} {dividing:>9.2} {peak:>8}");
    }
    Ok(())
}
