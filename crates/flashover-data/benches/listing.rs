//! How the time and the memory of listing a data set grow, up to ImageNet's 1.3 million files.
//!
//! `cargo bench -p flashover-data --bench listing`. It writes 5 GB of small files into a temporary
//! folder, and times listing them, hashing them, holding out a tenth and making the run's record.

mod common;

use std::error::Error;
use std::fs;
use std::time::Instant;

use flashover_data::{DataRecord, Division, ImageData, Split};

const FILES_PER_CLASS: usize = 1300;

fn main() -> Result<(), Box<dyn Error>> {
    let root = tempfile::tempdir()?;
    let mut made = 0;
    println!("    files  listing      all  peak MB  record MB");
    for classes in [250, 500, 1000] {
        for class in (made..classes).map(|class| format!("n{class:08}")) {
            let folder = root.path().join(&class);
            let file = |number: usize| folder.join(format!("{class}_{number}.JPEG"));
            fs::create_dir(&folder)?;
            for number in 0..FILES_PER_CLASS {
                fs::write(file(number), format!("{class} {number:4000}"))?;
            }
        }
        made = classes;

        let start = Instant::now();
        let files = ImageData::open(root.path())?.split(Split::Train)?.len();
        let listing = start.elapsed().as_secs_f64();

        let (start, nothing) = (Instant::now(), DataRecord::default());
        let division = Division::new(&ImageData::open(root.path())?, Split::Train, 0.1, &nothing)?;
        let record = DataRecord::new(&division, &nothing).to_bytes().len() as f64 / 1e6;
        let all = start.elapsed().as_secs_f64();
        let peak = common::peak_megabytes();
        println!("{files:>9} {listing:>8.2} {all:>8.2} {peak:>8} {record:>10.1}");
    }
    Ok(())
}
