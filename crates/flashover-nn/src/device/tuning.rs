//! Burn times several kernels for each new shape. Where it keeps the results, and showing the wait.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use burn::cubecl::config::autotune::AutotuneLevel;
use burn::cubecl::config::cache::CacheConfig;
use burn::cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};

/// Adds to what a `burn.toml` says. A program that has used a GPU already keeps its settings.
pub(super) fn configure(is_software: bool) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let mut config = CubeClRuntimeConfig::from_current_dir();
        config.compilation.cache = true;
        // The default is a `target` folder, which would follow the working directory.
        if matches!(config.environment.path, CacheConfig::Target) {
            let cache = std::env::var_os("FLASHOVER_CACHE").filter(|cache| !cache.is_empty());
            config.environment.path = cache.map_or(CacheConfig::Global, |cache| {
                CacheConfig::Directory(PathBuf::from(cache).join("kernels"))
            });
        }
        // A software adapter is for tests, which would wait long for a speed that they do not need.
        if is_software {
            config.autotune.level = AutotuneLevel::Minimal;
            (
                config.autotune.bench.min_samples,
                config.autotune.bench.max_samples,
            ) = (1, 1);
        }
        CubeClRuntimeConfig::try_set(config.override_from_env());
    });
}

pub(super) fn show() {
    static LINE: Line = Line(Mutex::new((0, None)));
    if log::set_logger(&LINE).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

/// The kernels that have been tuned, and when that was last shown.
struct Line(Mutex<(usize, Option<Instant>)>);

impl log::Log for Line {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() == "cubecl_runtime::tune::tuner"
    }

    fn log(&self, record: &log::Record) {
        if !self.enabled(record.metadata()) || !record.args().to_string().starts_with("Tuning ") {
            return;
        }
        let (count, shown) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *count += 1;
        if shown.is_none_or(|at| at.elapsed() >= Duration::from_secs(5)) {
            *shown = Some(Instant::now());
            let line = format!("tuning GPU kernel {count}; later runs reuse the results\n");
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}
