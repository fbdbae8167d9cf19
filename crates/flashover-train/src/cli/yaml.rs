//! Config files.
//!
//! The reader is led by the declarations, so a value reaches its option as it was written:
//! `out: 1.10` is not the folder `1.1`.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::UsageError;
use super::declaration::{Declarations, is_section};
use super::given::Entry;

/// The key under which a written config carries its format.
const VERSION_KEY: &str = "format_version";
const VERSION: u32 = 1;
/// Of a file, and of its text once aliases are expanded.
const MAX_BYTES: usize = 1 << 20;
/// Of a key with its sections, which every key inside them repeats.
const MAX_KEY_BYTES: usize = 256;

/// The text of a config file that holds `settings`, a JSON object.
pub(crate) fn write(settings: serde_json::Value) -> String {
    let keys = serde_saphyr::to_string(&settings).expect("YAML can hold any JSON value");
    format!("{VERSION_KEY}: {VERSION}\n{keys}")
}

/// Whether `text` is a run's config just as a launch wrote it. One that a user has written, printed
/// or commented is not.
pub(crate) fn is_run_config(text: &str) -> bool {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let keys = serde_saphyr::from_str_with_options::<serde_json::Map<_, _>>(text, options);
    keys.is_ok_and(|mut keys| {
        keys.shift_remove(VERSION_KEY);
        !keys.contains_key("out") && write(keys.into()) == text
    })
}

/// The entries of the config at `path`.
pub(super) fn read(known: &Declarations, path: &Path) -> Result<Vec<Entry>, UsageError> {
    let (versions, entries): (Vec<_>, Vec<_>) =
        (entries(known, path)?.into_iter()).partition(|entry| entry.name == VERSION_KEY);
    if let Some(other) = (versions.iter()).find(|it| it.text() != Some(&VERSION.to_string())) {
        let error = UsageError::new(format!("{} is not {VERSION}", other.label()));
        return Err(error.help("a later version wrote this config; upgrade to read it"));
    }
    // In a file that Flashover has written, a control character is meant.
    for entry in entries.iter().filter(|_| versions.is_empty()) {
        let is_path = known
            .find(&entry.name)
            .is_some_and(|it| it.option.holds::<PathBuf>());
        let is_mistyped =
            |text: &String| text.contains(char::is_control) && !Path::new(text).exists();
        if is_path && entry.values.iter().flatten().any(is_mistyped) {
            let error = UsageError::new(format!("{} has a control character", entry.label()));
            return Err(error.help("double quotes turn \\n and \\t into these; use single quotes"));
        }
    }
    Ok(entries)
}

fn entries(known: &Declarations, path: &Path) -> Result<Vec<Entry>, UsageError> {
    let unreadable = |cause: &dyn fmt::Display| {
        UsageError::new(format!(
            "cannot read the config {}: {cause}",
            path.display()
        ))
    };
    let file = File::open(path).map_err(|error| unreadable(&error))?;
    let mut entries = Vec::new();
    let root = Node {
        known,
        file: path,
        name: String::new(),
        line: 1,
        is_list: false,
        entries: &mut entries,
    };
    let budget = serde_saphyr::budget! {
        max_reader_input_bytes: Some(MAX_BYTES),
        max_total_scalar_bytes: MAX_BYTES,
        max_nodes: 10_000,
    };
    let options =
        serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    serde_saphyr::with_deserializer_from_reader_with_options(file, options, |yaml| {
        yaml.deserialize_any(root)
    })
    .map_err(|error| {
        let cause = match error {
            serde_saphyr::Error::IOError { cause } => cause.to_string(),
            _ => error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        };
        unreadable(&cause).help(
            "a config is YAML in UTF-8 or UTF-16 with one `key: value` a line. It has plain spaces, \
             not tabs or no-break spaces, and no code fence; a Windows path takes single quotes or none",
        )
    })?;
    Ok(entries)
}

/// The value under the key `name`, or the whole document if that is empty.
struct Node<'a> {
    known: &'a Declarations,
    file: &'a Path,
    name: String,
    line: u64,
    is_list: bool,
    entries: &'a mut Vec<Entry>,
}

impl Node<'_> {
    /// Under a key that may also hold a list or other keys, YAML has already made `1.10` a number.
    fn number<E: de::Error>(self, text: String) -> Result<(), E> {
        let option = self.known.find(&self.name).map(|found| found.option);
        if option.is_some_and(|option| option.holds::<String>() || option.holds::<PathBuf>()) {
            let name = &self.name;
            return Err(E::custom(format!("{name} takes text, so put it in quotes")));
        }
        self.finish(Some(vec![text]))
    }

    fn finish<E: de::Error>(self, values: Option<Vec<String>>) -> Result<(), E> {
        match (self.name.is_empty(), &values) {
            (true, None) => {}
            (true, Some(_)) => return Err(E::custom("it holds no keys")),
            (false, _) => self.entries.push(Entry {
                is_list: self.is_list,
                ..Entry::new(self.name, values, Some((self.file.into(), self.line)))
            }),
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        if self.name.len() > MAX_KEY_BYTES {
            let cause = format!("a key with its sections has more than {MAX_KEY_BYTES} bytes");
            return Err(de::Error::custom(cause));
        }
        let last = self.name.rsplit('.').next().unwrap_or_default();
        // Lightning's `devices` may be a list, and its `profiler` a class.
        let is_text = !is_section(last) && !["devices", "profiler"].contains(&last);
        match self.known.find(&self.name) {
            Some(found) if !found.option.is_list() && is_text => {
                let text: Option<String> = de::Deserialize::deserialize(yaml)?;
                self.finish(text.map(|text| vec![text]))
            }
            _ => yaml.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, a list or keys")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            map.next_value_seed(Node {
                known: self.known,
                file: self.file,
                is_list: false,
                name: match self.name.as_str() {
                    "" => key.value,
                    outer => format!("{outer}.{}", key.value),
                },
                line: key.referenced.line(),
                entries: self.entries,
            })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        self.is_list = true;
        let mut values = Vec::new();
        if self.known.find(&self.name).is_some() {
            while let Some(value) = list.next_element()? {
                values.push(value);
            }
            return self.finish(Some(values));
        }
        // Items that have keys, as Lightning's callbacks do, become entries under their numbers.
        for index in 0.. {
            let (name, mut inner) = (format!("{}.{index}", self.name), Vec::new());
            let item = Node {
                known: self.known,
                file: self.file,
                name: name.clone(),
                line: self.line,
                is_list: false,
                entries: &mut inner,
            };
            if list.next_element_seed(item)?.is_none() {
                break;
            }
            for entry in inner {
                match entry.name == name {
                    true => values.extend(entry.values.into_iter().flatten()),
                    false => self.entries.push(entry),
                }
            }
        }
        self.finish(Some(values))
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.finish(None)
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.finish(None)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.finish(Some(vec![text.into()]))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.number(value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.number(value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.number(format!("{value:?}"))
    }
}
