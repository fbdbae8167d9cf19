//! Names of files and classes as text.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// `path` with each byte that is not UTF-8 as `\xNN`, so that different paths stay different.
#[doc(hidden)]
pub fn path_text(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// What class names are compared by. macOS writes `ê` as two characters, and most others as one.
#[doc(hidden)]
pub fn class_key(name: &str) -> Cow<'_, str> {
    match is_nfc(name) {
        true => name.into(),
        false => name.nfc().collect::<String>().into(),
    }
}

/// The first few of `items`, and the count of the rest.
#[doc(hidden)]
pub fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let all = items.len();
    let shown: Vec<_> = items.take(5).collect();
    match all - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The first few of `names` in quotes, and the count of the rest.
pub(crate) fn some_names(names: &[String]) -> String {
    some_of(names.iter().map(|name| format!("{name:?}")))
}

/// The name that `name` is probably another spelling of.
pub(crate) fn nearest<'a>(name: &str, names: &'a [String]) -> Option<&'a String> {
    let likeness = |other: &str| strsim::jaro(&name.to_lowercase(), &other.to_lowercase());
    let best = names
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|best| likeness(best) > 0.8)
}
