//! What cuDNN may accept and yet get wrong. Most rules follow NVIDIA's `cudnn-frontend` and
//! PyTorch. Those for versions that we refuse to load are left out.

use crate::native::api::cudnn::cudnnBackendNumericalNote_t::*;
use crate::node::{Attention, Epilogue, Node, Type, Work};

/// The library and the card that a rule may depend on.
#[derive(Clone, Copy)]
pub(super) struct Platform {
    /// Such as 91900 for cuDNN 9.19.0.
    pub version: usize,
    /// Such as 90 for an H100.
    pub capability: u32,
}

/// What cuDNN says of an engine.
pub(super) struct Traits {
    /// Its number, which has a meaning only for one kind of graph.
    pub index: i64,
    pub numerical_notes: Vec<u32>,
    /// Whether its kernel is generated and compiled when a plan is built.
    pub is_compiled: bool,
}

impl Platform {
    /// Whether cuDNN should be asked for `node` at all.
    pub fn allows_node(self, node: &Node) -> bool {
        match node.work {
            Work::Attention(it) | Work::AttentionGrad(it) => self.allows_attention(&it, node.dtype),
            // None of NVIDIA's tests shows that each group reads its own scales.
            Work::Conv {
                conv,
                normalizes: true,
                ..
            }
            | Work::ConvFilterGrad {
                conv,
                normalizes: true,
            } => conv.groups == 1,
            _ => true,
        }
    }

    fn allows_attention(self, it: &Attention, dtype: Type) -> bool {
        let longest = if self.capability / 10 == 9 { 256 } else { 128 };
        self.capability >= 80
            && matches!(dtype, Type::F16 | Type::BF16)
            && it.tokens > 1
            // This also aligns the keys and values, which start inside the packed operand.
            && it.head_len.is_multiple_of(8)
            && it.head_len <= longest
    }

    /// Whether an engine that cuDNN offers for `node` may be used.
    pub fn allows_engine(self, node: &Node, engine: &Traits) -> bool {
        // TF32 has neither note: it is marked only as using the tensor cores.
        let loses_precision = [
            CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        ]
        .iter()
        .any(|&note| engine.numerical_notes.contains(&(note as u32)));
        !loses_precision && !self.is_faulty(node, engine)
    }

    fn is_faulty(self, node: &Node, engine: &Traits) -> bool {
        // These call a kernel of cuBLASLt's that can read or write out of bounds.
        let overruns =
            |index| engine.index == index && self.capability == 120 && self.version >= 92300;
        match node.work {
            // NVIDIA's tests show only for the precompiled engines that the padding stays zero,
            // rather than become `relu(shift)`.
            Work::Conv {
                conv,
                normalizes: true,
                ..
            }
            | Work::ConvFilterGrad {
                conv,
                normalizes: true,
            } => engine.is_compiled && conv.padding != [0, 0],
            Work::Conv {
                epilogue: Epilogue::None,
                ..
            } => {
                let is_erratic = self.capability == 86 && (92301..92400).contains(&self.version);
                overruns(58) || (engine.index == 5 && is_erratic)
            }
            Work::ConvInputGrad(_) | Work::ConvFilterGrad { .. } => overruns(63),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::Conv;

    const H100: Platform = Platform {
        version: 92800,
        capability: 90,
    };

    fn conv(padding: usize, normalizes: bool) -> Node {
        let conv = Conv {
            input: [8, 14, 14, 64],
            output: [8, 12 + 2 * padding, 12 + 2 * padding, 64],
            kernel: [3, 3],
            stride: [1, 1],
            padding: [padding; 2],
            dilation: [1, 1],
            groups: 1,
        };
        let work = Work::Conv {
            conv,
            normalizes,
            epilogue: Epilogue::None,
        };
        Node {
            work,
            dtype: Type::F16,
        }
    }

    fn engine(index: i64, is_compiled: bool) -> Traits {
        let numerical_notes = vec![CUDNN_NUMERICAL_NOTE_TENSOR_CORE as u32];
        Traits {
            index,
            numerical_notes,
            is_compiled,
        }
    }

    #[test]
    fn an_engine_that_loses_precision_is_refused() {
        for note in [
            CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        ] {
            let mut engine = engine(0, false);
            assert!(H100.allows_engine(&conv(1, false), &engine));
            engine.numerical_notes.push(note as u32);
            assert!(!H100.allows_engine(&conv(1, false), &engine));
        }
    }

    #[test]
    fn a_padded_input_is_normalized_only_by_precompiled_engines() {
        assert!(H100.allows_engine(&conv(1, true), &engine(0, false)));
        assert!(H100.allows_engine(&conv(0, true), &engine(0, true)));
        assert!(!H100.allows_engine(&conv(1, true), &engine(0, true)));
    }

    #[test]
    fn a_faulty_engine_is_refused_only_where_it_is_faulty() {
        for (version, capability, is_allowed) in
            [(92800, 120, false), (91900, 120, true), (92800, 90, true)]
        {
            let platform = Platform {
                version,
                capability,
            };
            assert_eq!(
                platform.allows_engine(&conv(1, false), &engine(58, false)),
                is_allowed
            );
        }
    }
}
