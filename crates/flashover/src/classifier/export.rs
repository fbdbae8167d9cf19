//! A classifier for other tools.

use std::path::Path;

use flashover_nn::graph::Onnx;
use flashover_nn::state::StateDict;
use flashover_train::Result;

use super::{History, ImageClassifier, InputFormat};

impl ImageClassifier {
    /// Writes a `.safetensors` state dict that the model's own library loads with `strict=True`.
    /// Its metadata holds the [`ModelCard`](super::ModelCard).
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        self.require_one("exported")?;
        let mut state = StateDict::of(self);
        *state.metadata_mut() = self.card().to_metadata()?;
        Ok(state.write(path)?)
    }

    /// Writes an ONNX model from `[N, 3, H, W]` images between 0 and 1 to logits. It normalises
    /// them itself, and its metadata has the classes and the preprocessing.
    pub fn export_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        self.require_one("exported")?;
        let mut card = self.card().clone();
        let InputFormat {
            image_size,
            mean,
            std,
            ..
        } = card.preprocessing;
        // Only Flashover could use these, and it does not read ONNX.
        (card.history, card.columns, card.config) = (History::Unknown, None, None);
        let mut metadata = card.to_metadata()?;
        metadata.remove("format");
        let onnx = Onnx::of_images(&self.model, [image_size; 2], mean, std)?;
        let onnx = (metadata.iter()).fold(onnx, |onnx, (key, text)| onnx.metadata(key, text));
        Ok(onnx.write(path)?)
    }
}
