//! Times the sums that training makes, between the processes of a job, and prints them as JSON.
//!
//! Start it with a launcher, or give it a number of processes to start on this host.

use std::error::Error;
use std::time::Instant;

use flashover_dist::{Collective, Job, Result};

/// A bucket of gradients.
const BUCKET_BYTES: usize = 25 << 20;
const REPEATS: usize = 21;

fn main() -> Result<(), Box<dyn Error>> {
    let job = match std::env::args().nth(1) {
        Some(count) => Job::default().world_size(count.parse()?),
        None => Job::default(),
    };
    let member = job.join()?.ok_or("it needs several processes")?;
    let collective = member.collective();
    let mut values = vec![0.0_f32; BUCKET_BYTES / size_of::<f32>()];
    let mut sum = |count| collective.all_reduce((&mut values[..count]).into());
    // So few that only latency counts, and enough that every rank has a part to sum.
    let few = 2 * collective.world_size();
    let times = serde_json::json!({
        "backend": collective.name(),
        "ranks": collective.world_size(),
        "bucket_bytes": BUCKET_BYTES,
        "bucket_ms": median_ms(&*collective, || sum(BUCKET_BYTES / size_of::<f32>()))?,
        "tiny_ms": median_ms(&*collective, || sum(few))?,
    });
    if collective.rank() == 0 {
        println!("{times}");
    }
    Ok(member.finish()?)
}

fn median_ms(collective: &dyn Collective, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = |_| {
        // The ranks start together.
        collective.all_gather(&[])?;
        let start = Instant::now();
        call().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    let mut times = (0..REPEATS).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[REPEATS / 2])
}
