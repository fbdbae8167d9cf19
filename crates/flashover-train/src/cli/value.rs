//! Parsers for `#[arg(value_parser = …)]` whose errors say what to write.

use std::time::Duration;

/// A whole number from 1 to a billion, so that the product of two cannot overflow.
pub fn count(text: &str) -> Result<usize, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (1..=1_000_000_000).contains(count));
    count.ok_or_else(|| "write a whole number of at least 1, up to a billion".into())
}

/// A finite number above 0.
pub fn positive(text: &str) -> Result<f64, String> {
    number(text, |x| x > 0.0, "above 0")
}

/// A finite number from 0.
pub fn non_negative(text: &str) -> Result<f64, String> {
    number(text, |x| x >= 0.0, "of at least 0")
}

/// A number from 0 up to, but not including, 1.
pub fn below_one(text: &str) -> Result<f64, String> {
    number(text, |x| (0.0..1.0).contains(&x), "from 0 to below 1")
}

fn number(text: &str, allowed: fn(f64) -> bool, range: &str) -> Result<f64, String> {
    let number = text.parse::<f64>().ok();
    let number = number.filter(|&x| x.is_finite() && allowed(x));
    number.ok_or_else(|| format!("write a number {range}, such as 0.01 or 1e-2"))
}

/// `90m`, `2h 30m`, or Lightning's `DD:HH:MM:SS`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let spelled = match text.split(':').collect::<Vec<_>>()[..] {
        [days, hours, minutes, seconds] => format!("{days}d {hours}h {minutes}m {seconds}s"),
        _ => text.into(),
    };
    // `humantime` takes a capital M for months, which nobody who limits a run means.
    humantime::parse_duration(&spelled.to_lowercase())
        .map_err(|_| "write a time such as 90m or 2h, or DD:HH:MM:SS".into())
}
