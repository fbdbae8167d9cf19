//! From what `--device` says to an adapter.

use std::str::FromStr;

use super::adapter::{Adapter, Api, adapters};
use super::cuda;
use crate::{Error, Result};

/// `auto`, or one of `cpu`, `gpu`, `cuda`, `vulkan`, `metal` and `dml` with an optional `:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice(Wish);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wish {
    Auto,
    Cpu,
    Gpu(Option<Api>, usize),
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_lowercase();
        let (name, index) = lower.split_once(':').unwrap_or((&lower, "0"));
        let api = Api::ALL.into_iter().find(|api| api.name() == name);
        Ok(Self(match (name, index.parse()) {
            ("auto", Ok(0)) => Wish::Auto,
            ("cpu", Ok(_)) => Wish::Cpu,
            // PyTorch's name for Metal.
            ("mps", Ok(index)) => Wish::Gpu(Some(Api::Metal), index),
            (_, Ok(index)) if name == "gpu" || api.is_some() => Wish::Gpu(api, index),
            _ => {
                return Err(Error::bad_input(format!(
                    "there is no device {text:?}\n  help: write auto, cpu, gpu, cuda, vulkan, metal or dml, and :N for a GPU's number"
                )));
            }
        }))
    }
}

impl Choice {
    /// Whether it leaves the choice to Flashover.
    pub fn is_auto(self) -> bool {
        self.0 == Wish::Auto
    }

    /// The GPU with this number, through the same API if one is named.
    #[must_use]
    pub fn gpu(self, index: usize) -> Self {
        match self.0 {
            Wish::Gpu(api, _) => Self(Wish::Gpu(api, index)),
            Wish::Auto | Wish::Cpu => Self(Wish::Gpu(None, index)),
        }
    }

    /// The adapter, or `None` for the CPU. A GPU that was asked for and is missing is an error.
    ///
    /// `auto` and `gpu` never take a software adapter.
    pub fn find(self) -> Result<Option<Adapter>> {
        Ok(self.find_all()?.first().copied())
    }

    /// The adapter and then those of its API and class with higher numbers, or none for the CPU.
    pub fn find_all(self) -> Result<Vec<Adapter>> {
        match self.0 {
            Wish::Cpu => Ok(Vec::new()),
            _ => self.find_all_among(&adapters()),
        }
    }

    fn find_all_among(self, adapters: &[Adapter]) -> Result<Vec<Adapter>> {
        let Some(first) = self.find_among(adapters)? else {
            return Ok(Vec::new());
        };
        let is_alike = |it: &&Adapter| (it.api, it.class) == (first.api, first.class);
        let alike = adapters.iter().filter(is_alike).copied();
        Ok(alike.filter(|it| it.index >= first.index).collect())
    }

    fn find_among(self, adapters: &[Adapter]) -> Result<Option<Adapter>> {
        let best = adapters.iter().find(|adapter| !adapter.is_software());
        let Wish::Gpu(named, index) = self.0 else {
            return Ok(best.copied());
        };
        // Numbers count within one API, since several can reach the same card.
        let api = named.or(best.map(|best| best.api));
        let fits = |adapter: &&Adapter| {
            let allowed = named.is_some() || !adapter.is_software();
            allowed && Some(adapter.api) == api && adapter.index == index
        };
        match adapters.iter().find(fits) {
            Some(&adapter) => Ok(Some(adapter)),
            None => Err(missing(named, index, adapters)),
        }
    }
}

fn missing(named: Option<Api>, index: usize, adapters: &[Adapter]) -> Error {
    let name = named.map_or("gpu", Api::name);
    let obstacle = match named {
        Some(Api::Cuda) => cuda::count().err().map(Error::from),
        None if adapters.is_empty() => cuda::obstacle(),
        _ => None,
    };
    if let Some(obstacle) = obstacle {
        return obstacle;
    }
    let others: Vec<_> = adapters.iter().map(Adapter::to_string).collect();
    let no_such = format!("this machine has no {name}:{index}");
    let (cause, help) = match (named.is_none_or(Api::is_built), others.is_empty()) {
        (false, _) => (
            format!("this build has no support for {name}"),
            "build it again with `--features gpu`".into(),
        ),
        (true, true) if named.is_some() || cfg!(feature = "gpu") => {
            (no_such, "check that the GPU's driver is installed".into())
        }
        (true, true) => (
            no_such,
            "install NVIDIA's driver, or for another maker's card build it again with `--features gpu`".into(),
        ),
        (true, false) => (no_such, format!("it has {}", others.join(", "))),
    };
    Error::bad_input(format!("{cause}\n  help: {help}"))
}

#[cfg(test)]
mod tests {
    use super::super::adapter::Class::{self, *};
    use super::Api::*;
    use super::*;

    fn chosen(text: &str, machine: &[(Class, Api, usize)]) -> String {
        let adapter = |&(class, api, index): &_| Adapter {
            class,
            api,
            index,
            index_in_class: 0,
        };
        let mut adapters: Vec<_> = machine.iter().map(adapter).collect();
        adapters.sort();
        match text.parse::<Choice>().unwrap().find_all_among(&adapters) {
            Ok(all) if all.is_empty() => "cpu".into(),
            Ok(all) => Vec::from_iter(all.iter().map(Adapter::to_string)).join(" "),
            Err(_) => "missing".into(),
        }
    }

    #[test]
    fn the_best_real_gpu_is_chosen() {
        let laptop = [
            (Integrated, Vulkan, 0),
            (Discrete, DirectX, 0),
            (Integrated, DirectX, 1),
            (Software, DirectX, 2),
        ];
        let wishes = ["auto", "GPU", "gpu:1", "gpu:2", "dml:2", "vulkan", "cuda"];
        let expected = [
            "dml:0", "dml:0", "dml:1", "missing", "dml:2", "vulkan:0", "missing",
        ];
        assert_eq!(wishes.map(|wish| chosen(wish, &laptop)), expected);
        let server = [(Discrete, Vulkan, 0), (Discrete, Cuda, 0)];
        assert_eq!(chosen("auto", &server), "cuda:0");
    }

    #[test]
    fn replicas_take_like_cards_from_the_chosen_one_on() {
        let server = [
            (Discrete, Cuda, 0),
            (Discrete, Cuda, 1),
            (Discrete, Vulkan, 0),
            (Discrete, Vulkan, 1),
            (Integrated, Vulkan, 2),
        ];
        let found = ["auto", "cuda:1", "vulkan"].map(|wish| chosen(wish, &server));
        assert_eq!(found, ["cuda:0 cuda:1", "cuda:1", "vulkan:0 vulkan:1"]);
    }

    #[test]
    fn a_software_adapter_is_only_taken_by_name() {
        let found = ["auto", "gpu", "vulkan"].map(|wish| chosen(wish, &[(Software, Vulkan, 0)]));
        assert_eq!(found, ["cpu", "missing", "vulkan:0"]);
    }

    #[test]
    fn other_words_are_refused() {
        for text in ["", "tpu", "cuda:", "cuda:-1", "cuda:0:0", "auto:1"] {
            assert!(text.parse::<Choice>().unwrap_err().is_bad_input(), "{text}");
        }
    }
}
