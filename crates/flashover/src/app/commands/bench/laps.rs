//! A benchmark's timings: a line for each, and their summary.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};

use crate::classifier::ModelCard;
use crate::cli::{Machine, note, print};
use crate::nn::cpu;
use crate::train::Result;
use serde_json::{Value, json};

use super::Rounds;

#[derive(Clone, Copy)]
struct Lap {
    images: usize,
    /// Seconds for the whole step, and for the part of it that waited for data.
    total: f64,
    data: f64,
    /// The peak up to this step, so that a profiler's work after the last one does not count.
    peak_rss_bytes: Option<u64>,
}

/// Clones share the record.
#[derive(Clone)]
pub struct Laps {
    laps: Arc<Mutex<Vec<Lap>>>,
    rounds: Rounds,
    json: bool,
}

impl Laps {
    pub fn new(rounds: Rounds, json: bool) -> Self {
        let laps = Arc::default();
        Self { laps, rounds, json }
    }

    fn laps(&self) -> MutexGuard<'_, Vec<Lap>> {
        self.laps.lock().expect("one thread records")
    }

    pub fn is_complete(&self) -> bool {
        self.laps().len() >= self.rounds.total()
    }

    pub fn record(&self, images: usize, total: Duration, data: Duration) -> io::Result<()> {
        let [total, data] = [total, data].map(|time| time.as_secs_f64());
        let mut laps = self.laps();
        let name = match laps.len().checked_sub(self.rounds.bench_warmup) {
            Some(timed) => format!("step {}", timed + 1),
            None => format!("warm-up {}", laps.len() + 1),
        };
        let peak_rss_bytes = peak_rss_bytes();
        laps.push(Lap {
            images,
            total,
            data,
            peak_rss_bytes,
        });
        let line = format!(
            "{name:<10} {:>9.1} ms {:>9.1} img/s   data {:.1} ms{}",
            total * 1e3,
            images as f64 / total,
            data * 1e3,
            describe_memory(peak_rss_bytes),
        );
        if self.json {
            note(line);
            return Ok(());
        }
        print(line)
    }

    /// An object under `--json`, and else text.
    pub fn summary(&self, card: &ModelCard, batch: usize, machine: &Machine) -> Result<Value> {
        let laps = self.laps();
        let timed = laps.get(self.rounds.bench_warmup..).unwrap_or_default();
        let sum = |part: fn(&Lap) -> f64| timed.iter().map(part).sum::<f64>();
        let (total, data) = (sum(|lap| lap.total), sum(|lap| lap.data));
        let images = sum(|lap| lap.images as f64);
        let (speed, compute_speed) = (images / total, images / (total - data));
        let data_ms = data * 1e3 / timed.len() as f64;
        let mut step_ms: Vec<f64> = timed.iter().map(|lap| lap.total * 1e3).collect();
        step_ms.sort_by(f64::total_cmp);
        let [p10, median, p90] = [0.1, 0.5, 0.9].map(|share| quantile(&step_ms, share));

        let peak_rss_bytes = laps.last().and_then(|lap| lap.peak_rss_bytes);
        let (arch, side) = (&card.architecture, card.preprocessing.image_size);
        let (device, precision) = (machine.device_name(), machine.precision().name());
        let (isa, threads) = (cpu::isa()?, cpu::threads());
        let replicas = machine.replicas();
        if self.json {
            return Ok(json!({
                "images_per_second": speed,
                "compute_images_per_second": compute_speed,
                "step_ms": { "median": median, "p10": p10, "p90": p90 },
                "data_ms": data_ms,
                "peak_rss_bytes": peak_rss_bytes,
                "device": device,
                "isa": isa,
                "threads": threads,
                "precision": precision,
                "arch": arch,
                "replicas": replicas,
                "batch_size": batch,
                "image_size": side,
                "steps": timed.len(),
            }));
        }
        let batches = match replicas {
            1 => batch.to_string(),
            _ => format!("{replicas} × {batch}"),
        };
        Ok(Value::from(format!(
            "{arch}, batch {batches} at {side} px, precision {precision}, {device} ({isa}), threads {threads}\n\
             {speed:.1} img/s, or {compute_speed:.1} without the wait for data\n\
             median step {median:.1} ms (p10 {p10:.1}, p90 {p90:.1})   data {data_ms:.1} ms{}",
            describe_memory(peak_rss_bytes),
        )))
    }
}

/// Interpolates between neighbours, as NumPy does.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else {
        return f64::NAN;
    };
    let place = share * last as f64;
    let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

/// Known on Linux. `getrusage` would not do: its peak includes that of the parent at the `fork`,
/// such as a Python script with PyTorch loaded.
pub(super) fn peak_rss_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

fn describe_memory(peak_rss_bytes: Option<u64>) -> String {
    let describe = |bytes| format!("   peak memory {} MiB", bytes >> 20);
    peak_rss_bytes.map(describe).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::quantile;

    #[test]
    fn quantiles_are_numpys() {
        let quantiles = [0.0, 0.25, 0.5, 1.0].map(|q| quantile(&[1.0, 2.0, 4.0, 8.0], q));
        assert_eq!(quantiles, [1.0, 1.75, 3.0, 8.0]);
        assert_eq!(quantile(&[7.0], 0.9), 7.0);
    }
}
