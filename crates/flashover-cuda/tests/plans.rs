//! The real cuDNN builds our graphs for an H100, whose properties are from its data sheet.

use flashover_cuda::native::offline::Planner;
use flashover_cuda::node::Type::{self, BF16, F16, F32};
use flashover_cuda::node::{Attention, Conv, Epilogue, LayerNorm, Node, Product, Work};

fn h100() -> Planner {
    Planner::new(include_str!("h100.json")).unwrap()
}

/// A convolution of 32 square images, padded so that a stride of 1 keeps their size.
fn conv(size: usize, [inputs, outputs]: [usize; 2], kernel: [usize; 2], stride: usize) -> Conv {
    let reduced = size.div_ceil(stride);
    Conv {
        input: [32, size, size, inputs],
        output: [32, reduced, reduced, outputs],
        kernel,
        stride: [stride; 2],
        padding: kernel.map(|it| it / 2),
        dilation: [1, 1],
        groups: 1,
    }
}

fn forward(conv: Conv, normalizes: bool, epilogue: Epilogue) -> Work {
    Work::Conv {
        conv,
        normalizes,
        epilogue,
    }
}

fn plain(conv: Conv) -> [Work; 3] {
    let normalizes = false;
    [
        forward(conv, normalizes, Epilogue::None),
        Work::ConvInputGrad(conv),
        Work::ConvFilterGrad { conv, normalizes },
    ]
}

fn attention(tokens: usize, head_len: usize, causal: bool) -> Attention {
    let scale = (head_len as f32).powf(-0.5).to_bits();
    Attention {
        batch: 8,
        tokens,
        heads: 12,
        head_len,
        causal,
        scale,
    }
}

#[track_caller]
fn workspace(planner: &Planner, work: Work, dtype: Type) -> Option<usize> {
    (planner.plan(&Node { work, dtype })).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn assert_planned(planner: &Planner, work: Work, dtypes: &[Type]) {
    for &dtype in dtypes {
        let (workspace, version) = (workspace(planner, work, dtype), planner.cudnn_version());
        assert!(
            workspace.is_some(),
            "cuDNN {version} has no plan for {work:?} in {dtype:?}"
        );
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn every_plain_convolution_has_an_engine() {
    let planner = h100();
    let grouped = |groups, conv| Conv { groups, ..conv };
    for conv in [
        conv(224, [3, 64], [7, 7], 2),
        conv(28, [1, 32], [3, 3], 1),
        conv(56, [64, 64], [3, 3], 1),
        conv(56, [256, 512], [1, 1], 2),
        conv(17, [128, 192], [7, 1], 1),
        conv(15, [58, 37], [3, 3], 2),
        conv(1, [96, 4], [1, 1], 1),
        grouped(32, conv(56, [128, 128], [3, 3], 1)),
        grouped(3, conv(14, [30, 45], [3, 3], 1)),
        grouped(96, conv(56, [96, 96], [7, 7], 1)),
        grouped(58, conv(28, [58, 58], [5, 5], 2)),
        grouped(16, conv(28, [16, 32], [3, 3], 1)),
        Conv {
            dilation: [2, 2],
            padding: [2, 2],
            ..conv(28, [64, 64], [3, 3], 1)
        },
        Conv {
            padding: [0, 0],
            ..conv(224, [3, 768], [16, 16], 16)
        },
    ] {
        for work in plain(conv) {
            assert_planned(&planner, work, &[F32, F16, BF16]);
        }
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn a_convolution_takes_a_bias_a_residual_and_a_relu() {
    let (planner, conv) = (h100(), conv(56, [64, 64], [3, 3], 1));
    for (residual, relu) in [(false, false), (false, true), (true, false), (true, true)] {
        let work = forward(conv, false, Epilogue::Bias { residual, relu });
        assert_planned(&planner, work, &[F32, F16, BF16]);
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn a_convolution_takes_the_batch_norms_on_both_sides() {
    let planner = h100();
    let (narrow, padded) = (
        conv(56, [64, 256], [1, 1], 1),
        conv(56, [64, 64], [3, 3], 1),
    );
    for conv in [narrow, padded] {
        assert_planned(
            &planner,
            forward(conv, false, Epilogue::Statistics),
            &[F16, BF16],
        );
        assert_planned(&planner, forward(conv, true, Epilogue::Statistics), &[F16]);
        assert_planned(
            &planner,
            Work::ConvFilterGrad {
                conv,
                normalizes: true,
            },
            &[F16],
        );
    }
    assert_planned(
        &planner,
        forward(narrow, true, Epilogue::Statistics),
        &[BF16],
    );
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn an_input_is_not_normalized_where_nothing_shows_that_it_is_right() {
    let planner = h100();
    let padded = conv(56, [64, 64], [3, 3], 1);
    let grouped = Conv {
        groups: 2,
        ..conv(56, [128, 128], [1, 1], 1)
    };
    for (conv, dtype) in [(padded, BF16), (grouped, F16)] {
        let work = forward(conv, true, Epilogue::Statistics);
        assert_eq!(workspace(&planner, work, dtype), None, "{work:?}");
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn layer_norms_have_engines() {
    let planner = h100();
    for (rows, channels) in [(32 * 197, 768), (32 * 56 * 56, 96)] {
        let norm = LayerNorm {
            rows,
            channels,
            epsilon: 1e-6_f32.to_bits(),
        };
        for work in [Work::LayerNorm(norm), Work::LayerNormGrad(norm)] {
            assert_planned(&planner, work, &[F32, F16, BF16]);
        }
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn attention_has_engines_in_16_bits() {
    let planner = h100();
    for it in [
        attention(197, 64, false),
        attention(77, 64, true),
        attention(257, 80, false),
    ] {
        assert_planned(&planner, Work::Attention(it), &[F16, BF16]);
        // The workspace holds the queries' gradient in `f32`.
        let least = 4 * it.batch * it.tokens * it.heads * it.head_len;
        for dtype in [F16, BF16] {
            assert!(
                workspace(&planner, Work::AttentionGrad(it), dtype) > Some(least),
                "{it:?}"
            );
        }
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn attention_that_cudnn_cannot_do_is_left_to_the_executor() {
    let planner = h100();
    for (it, dtype) in [
        (attention(197, 64, false), F32),
        (attention(197, 20, false), F16),
        (attention(197, 512, false), F16),
        (attention(1, 64, false), BF16),
    ] {
        for work in [Work::Attention(it), Work::AttentionGrad(it)] {
            assert_eq!(workspace(&planner, work, dtype), None, "{work:?}");
        }
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn cublaslt_takes_the_description_of_a_product() {
    let planner = h100();
    for (batch, bias, transposed) in [(1, true, [false, true]), (96, false, [true, false])] {
        for (dtype, output) in [
            (F32, F32),
            (F16, F16),
            (BF16, BF16),
            (F16, F32),
            (BF16, F32),
        ] {
            let product = Product {
                batch,
                rows: 10,
                depth: 197,
                columns: 5,
                transposed,
                bias,
                output,
            };
            assert_planned(&planner, Work::Product(product), &[dtype]);
            let work = Work::Product(Product {
                depth: 0,
                ..product
            });
            assert!(planner.plan(&Node { work, dtype }).is_err());
        }
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn a_wrong_shape_is_refused_with_the_call_and_the_node() {
    let planner = h100();
    let conv = Conv {
        output: [32, 55, 56, 64],
        ..conv(56, [64, 64], [3, 3], 1)
    };
    for work in plain(conv)
        .into_iter()
        .chain([forward(conv, true, Epilogue::Statistics)])
    {
        let error = planner
            .plan(&Node { work, dtype: F16 })
            .unwrap_err()
            .to_string();
        for part in [
            "cudnnBackendFinalize",
            "CUDNN_STATUS_BAD_PARAM",
            "[32, 55, 56, 64]",
        ] {
            assert!(error.contains(part), "{error}");
        }
    }
}

#[test]
fn properties_that_are_not_a_cards_are_refused() {
    let error = Planner::new("{}").err().unwrap().to_string();
    assert!(error.contains("deviceVer"), "{error}");
}
