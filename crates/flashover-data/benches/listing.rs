//! How the time and the memory of listing a data set grow, up to ImageNet's 1.3 million files.
//!
//! `cargo bench -p flashover-data --bench listing`. The files are hard links in a temporary folder.
//! Memory is the process's peak resident size, which only Linux reports here.

use std::error::Error;
use std::fs;
use std::time::Instant;

use flashover_data::{ImageData, Split};

const FILES_PER_CLASS: usize = 1300;

fn main() -> Result<(), Box<dyn Error>> {
    let root = tempfile::tempdir()?;
    let mut made = 0;
    println!("{:>9} {:>8} {:>8}", "files", "seconds", "peak MB");
    for classes in [250, 500, 1000] {
        for class in (made..classes).map(|class| format!("n{class:08}")) {
            let folder = root.path().join(&class);
            let file = |number: usize| folder.join(format!("{class}_{number}.JPEG"));
            fs::create_dir(&folder)?;
            fs::write(file(0), "")?;
            (1..FILES_PER_CLASS).try_for_each(|number| fs::hard_link(file(0), file(number)))?;
        }
        made = classes;

        let start = Instant::now();
        let data = ImageData::open(root.path())?.hold_out(0.1)?;
        let files = data.split(Split::Train)?.len() + data.split(Split::Validation)?.len();
        let seconds = start.elapsed().as_secs_f64();
        let peak = peak_megabytes().map_or("?".into(), |peak| peak.to_string());
        println!("{files:>9} {seconds:>8.2} {peak:>8}");
    }
    Ok(())
}

fn peak_megabytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024 / 1_000_000)
}
