//! Config files.
//!
//! The reader is led by the declarations, so a value reaches its option as it was written:
//! `out: 1.10` is not the folder `1.1`.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::UsageError;
use super::declaration::{Declarations, is_section};

/// The key under which a written config carries its format.
const VERSION_KEY: &str = "format_version";
const VERSION: u32 = 1;
/// Of a file, and of its text once aliases are expanded.
const MAX_BYTES: usize = 1 << 20;
/// Of a key with its sections, which every key inside them repeats.
const MAX_KEY_BYTES: usize = 256;

/// The text of a config file that holds `settings`, a JSON object.
pub(super) fn write(settings: serde_json::Value) -> String {
    let keys = serde_saphyr::to_string(&settings).expect("YAML can hold any JSON value");
    format!("{VERSION_KEY}: {VERSION}\n{keys}")
}

/// A key, dotted if it was nested, and its values; none for `null`.
struct Entry {
    name: String,
    line: u64,
    values: Option<Vec<String>>,
}

/// An option's key and its checked values; none for `null`, which takes back an earlier file's.
pub(super) type Given = (String, Option<Vec<OsString>>);

pub(super) fn read(known: &Declarations, path: &Path) -> Result<Vec<Given>, UsageError> {
    let mut options: Vec<Given> = Vec::new();
    let mut spellings: Vec<Entry> = Vec::new();
    for entry in entries(known, path)? {
        let place = format!("{}, line {}", path.display(), entry.line);
        let name = format!("{place}: {}", entry.name);
        if entry.name == VERSION_KEY {
            if entry.values == Some(vec![VERSION.to_string()]) {
                continue;
            }
            let error = UsageError::new(format!("{name} is not {VERSION}"));
            return Err(error.help("a later version wrote this config; upgrade to read it"));
        }
        let Some(found) = known.find(&entry.name) else {
            if entry.values.is_none() && is_section(&entry.name) {
                continue;
            }
            let error = UsageError::new(format!("{place}: there is no key {}", entry.name));
            return Err(error.help(match known.nearest(&entry.name) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "--print-config lists the keys".into(),
            }));
        };
        let key = &found.option.key;
        let Some(values) = &entry.values else {
            // Under another spelling, the same file may still give it a value.
            options.insert(0, (key.clone(), None));
            spellings.insert(0, entry);
            continue;
        };
        if found.option.holds::<PathBuf>() && values.concat().contains(char::is_control) {
            let error = UsageError::new(format!("{name} has a control character"));
            return Err(error.help("double quotes turn \\n and \\t into these; use single quotes"));
        }
        let values = values.iter().map(|value| found.value(&name, value.into()));
        let values = (found.option).check(&name, &values.collect::<Result<Vec<_>, _>>()?)?;

        let clash = |(other, theirs): &Given| {
            other == key && theirs.as_ref().is_some_and(|theirs| *theirs != values)
        };
        if let Some(index) = options.iter().position(clash) {
            let first = &spellings[index];
            return Err(UsageError::new(format!(
                "{name} contradicts {} on line {}",
                first.name, first.line
            ))
            .help("they name the same option; keep one"));
        }
        options.push((key.clone(), Some(values)));
        spellings.push(entry);
    }
    Ok(options)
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
        name: String::new(),
        line: 1,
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
            "a config is YAML in UTF-8 or UTF-16 with one `key: value` a line, \
             indented by spaces; a Windows path takes single quotes or none",
        )
    })?;
    Ok(entries)
}

/// The value under the key `name`, or the whole document if that is empty.
struct Node<'a> {
    known: &'a Declarations,
    name: String,
    line: u64,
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
        let Self { name, line, .. } = self;
        match (name.is_empty(), &values) {
            (true, None) => {}
            (true, Some(_)) => return Err(E::custom("it holds no keys")),
            (false, _) => self.entries.push(Entry { name, line, values }),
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
        match self.known.find(&self.name) {
            Some(found) if !found.option.is_list() && !is_section(last) => {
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

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let mut values = Vec::new();
        if self.known.find(&self.name).is_some() {
            while let Some(value) = list.next_element()? {
                values.push(value);
            }
        } else {
            // The fault to report is the key, whatever lies under it.
            while list.next_element::<de::IgnoredAny>()?.is_some() {}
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
