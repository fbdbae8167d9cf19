//! Every architecture, by name.

use std::sync::{LazyLock, PoisonError, RwLock};

use crate::Architecture;
use crate::families::FAMILIES;

/// Registering replaces the list, and leaves the old one to those who hold it.
static ALL: LazyLock<RwLock<&'static [Architecture]>> =
    LazyLock::new(|| RwLock::new(FAMILIES.concat().leak()));

/// No architecture has this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no architecture {name:?}\n  help: the nearest is {nearest}")]
pub struct UnknownArchitecture {
    name: String,
    nearest: &'static str,
}

/// An architecture cannot be registered under this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "an architecture cannot be registered as {0:?}\n  help: choose an unused name of lower-case letters, digits, `_` and `-`"
)]
pub struct NameTaken(&'static str);

impl Architecture {
    /// Every architecture, family by family, and then those that are registered.
    pub fn all() -> &'static [Architecture] {
        *ALL.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The architecture with this name, in upper or lower case as in torchvision.
    pub fn find(name: &str) -> Result<Self, UnknownArchitecture> {
        let (wanted, all) = (name.to_lowercase(), Self::all());
        // A name that is only begun is nearer than any that is misspelt.
        let distance = |known: &&Self| {
            (
                !known.name().starts_with(&wanted),
                strsim::damerau_levenshtein(known.name(), &wanted),
            )
        };
        let nearest = all.iter().min_by_key(distance).unwrap_or(&all[0]);
        if nearest.name() == wanted {
            return Ok(*nearest);
        }
        Err(UnknownArchitecture {
            name: name.into(),
            nearest: nearest.name(),
        })
    }

    /// Has this process [`find`](Self::find) it by its name. Its checkpoints then open, and the
    /// image command line takes it as `--arch`.
    ///
    /// ```
    /// use burn::module::Module;
    /// use flashover_models::{Architecture, Family, Model, Network, Outputs};
    /// use flashover_nn::graph::Value;
    /// use flashover_nn::layers::{Conv2d, Linear};
    ///
    /// #[derive(Module, Debug)]
    /// struct Tiny {
    ///     conv: Conv2d,
    ///     fc: Linear,
    /// }
    ///
    /// impl Network for Tiny {
    ///     fn forward(&self, images: Value) -> Outputs {
    ///         Outputs::pooled(vec![images.apply(&self.conv).relu()], &self.fc)
    ///     }
    ///
    ///     fn head(&self) -> Option<&Linear> {
    ///         Some(&self.fc)
    ///     }
    /// }
    ///
    /// let tiny = Family::new("tiny", &["fc"]).variant("tiny", |spec| {
    ///     let conv = Conv2d::new(3, 16).kernel(3).init(spec.device);
    ///     Model::new(Tiny { conv, fc: Linear::new(16, spec.classes).init(spec.device) })
    /// });
    /// tiny.register()?;
    /// assert!(Architecture::find("tiny").is_ok() && tiny.register().is_err());
    /// # Ok::<(), flashover_models::NameTaken>(())
    /// ```
    pub fn register(self) -> Result<(), NameTaken> {
        let (name, mut all) = (
            self.name(),
            ALL.write().unwrap_or_else(PoisonError::into_inner),
        );
        // A dot would begin a tag, and a slash would make it a name on the hub.
        let is_plain = |it| matches!(it, 'a'..='z' | '0'..='9' | '_' | '-');
        if name.is_empty() || !name.chars().all(is_plain) || all.iter().any(|it| it.name() == name)
        {
            return Err(NameTaken(name));
        }
        *all = [*all, &[self]].concat().leak();
        Ok(())
    }
}
