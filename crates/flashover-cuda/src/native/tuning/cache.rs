//! Keeps each node's choice of engine on disk, for later processes.
//!
//! A node has a file of its own, which is replaced whole. So processes can share the folder with
//! no lock, and a file that cannot be read or written only costs another timing.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::backend::{Engine, Properties};
use crate::native::write_cached;
use crate::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// Its position among the candidates. Any of them is correct, so a wrong one is only slower.
    pub rank: usize,
    pub workspace: usize,
    pub seconds: f64,
}

impl Choice {
    pub fn engine(self) -> Engine {
        let Self {
            workspace, seconds, ..
        } = self;
        Engine { workspace, seconds }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    choice: Choice,
}

pub struct Cache {
    folder: PathBuf,
    /// All that a choice depends on, other than its node.
    platform: String,
}

impl Cache {
    pub fn new(folder: &Path, card: &Properties) -> Self {
        let ours = env!("CARGO_PKG_VERSION");
        Self {
            folder: folder.join("engines"),
            platform: format!("{ours} {} {:?}", card.model, card.versions),
        }
    }

    fn locate(&self, node: &Node) -> (String, PathBuf) {
        let key = format!("{} {node:?}", self.platform);
        let name = format!("{:016x}.json", xxh3_64(key.as_bytes()));
        (key, self.folder.join(name))
    }

    pub(super) fn load(&self, node: &Node) -> Option<Choice> {
        let (key, file) = self.locate(node);
        let entry: Entry = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
        (entry.key == key && entry.choice.seconds >= 0.0).then_some(entry.choice)
    }

    pub(super) fn store(&self, node: &Node, choice: Choice) {
        let (key, file) = self.locate(node);
        if let Ok(json) = serde_json::to_vec(&Entry { key, choice }) {
            _ = write_cached(&file, &json);
        }
    }
}
