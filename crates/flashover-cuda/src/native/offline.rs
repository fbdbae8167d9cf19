//! Asks the real libraries about nodes on a machine with no card.
//!
//! It needs a `libcuda.so.1`, for which the toolkit's stub will do. That cannot load a kernel, so
//! an engine that compiles one counts as built once it has compiled.

use serde::Deserialize;

use super::cudnn::Cudnn;
use super::{cublas, libraries, tuning};
use crate::node::{Node, Work};
use crate::{Error, Result};

/// Builds the plans that cuDNN would build for a card, but runs none.
pub struct Planner {
    cudnn: Cudnn,
    version: &'static str,
}

impl Planner {
    /// For the card with these properties, in cuDNN's JSON form.
    pub fn new(device_properties_json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Card {
            /// Such as 900 for an H100.
            #[serde(rename = "deviceVer")]
            version: u32,
        }
        let card: Card = serde_json::from_str(device_properties_json).map_err(|error| {
            Error::Failed(format!("a card's properties cannot be read: {error}"))
        })?;
        let version = &libraries::load()?.cudnn;
        let cudnn = Cudnn::described(device_properties_json, card.version / 10)?;
        Ok(Self { cudnn, version })
    }

    /// Such as `9.19.0`.
    pub fn cudnn_version(&self) -> String {
        self.version.to_owned()
    }

    /// The workspace of the first plan that builds, or `None` if there is none. As on a card, a
    /// node that must have an engine gives an error in place of `None`.
    ///
    /// cuBLASLt proposes algorithms only on a card. So a product is only described to it, and gets
    /// the most workspace that it could ask for.
    pub fn plan(&self, node: &Node) -> Result<Option<usize>> {
        let about = |error| tuning::about(node, error);
        if let Work::Product(product) = &node.work {
            cublas::Problem::new(product, node.dtype).map_err(about)?;
            return Ok(Some(cublas::MOST_WORKSPACE));
        }
        let plan = tuning::first(node, self.cudnn.offer(node).map_err(about)?)?;
        Ok(plan.map(|it| it.workspace()))
    }
}
