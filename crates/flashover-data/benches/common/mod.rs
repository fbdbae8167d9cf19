//! What the benchmarks share.

/// The process's peak resident size so far, which only Linux reports here.
pub fn peak_megabytes() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|it| it.trim_end_matches("kB").trim().parse::<u64>().ok());
    kibibytes.map_or("?".into(), |it| (it * 1024 / 1_000_000).to_string())
}
