//! The counters in the JSON of a saved run.

use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

/// More than any run counts to, and far enough from overflowing that a run can count on.
const LARGEST: u64 = 1 << 53;

/// Refuses `json` if it holds a whole number that is too large for a counter.
pub fn check_counts(json: &Value) -> serde_json::Result<()> {
    match json {
        Value::Array(values) => values.iter().try_for_each(check_counts),
        Value::Object(values) => values.values().try_for_each(check_counts),
        _ if json.as_u64() > Some(LARGEST) => {
            Err(Error::custom(format!("{json} is too large for a count")))
        }
        _ => Ok(()),
    }
}

/// Parses JSON whose whole numbers are all counters.
pub fn parse_counts<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let json = serde_json::from_str(text)?;
    check_counts(&json)?;
    serde_json::from_value(json)
}
