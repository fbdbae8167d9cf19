use proptest::prelude::*;

use super::*;
use crate::testing::{assert_close, numeric_gradient, on_every_isa, random, seeded, to_f64};

fn reference(attention: &Attention, qkv: &[f64], scales: &[f64], bias: &[f64]) -> Vec<f64> {
    let &Attention {
        head_len,
        window_len,
        ..
    } = attention;
    let (count, channels) = (attention.tokens.len(), attention.channels());
    let mut output = vec![0.0; qkv.len() / 3];
    for row in 0..output.len() / head_len {
        let (head, image, query) = (
            row % attention.heads,
            row / attention.heads / count,
            row / attention.heads % count,
        );
        let token = |place: usize| image * count + attention.tokens[place];
        let part = |place, part| {
            &qkv[(token(place) * 3 + part) * channels + head * head_len..][..head_len]
        };
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let first = query / window_len * window_len;
        let keys = match attention.causal {
            true => first..query + 1,
            false => first..first + window_len,
        };
        let weight = |key: usize| {
            let (q, k) = (part(query, 0), part(key, 1));
            let lengths = if attention.cosine {
                (dot(q, q) * dot(k, k)).sqrt()
            } else {
                1.0
            };
            let apart = attention
                .regions
                .as_ref()
                .is_some_and(|it| it[key] != it[query]);
            let bias =
                bias.get((head * window_len + key % window_len) * window_len + query % window_len);
            (dot(q, k) / lengths * scales[head] + bias.unwrap_or(&0.0) - 100.0 * f64::from(apart))
                .exp()
        };
        let total: f64 = keys.clone().map(weight).sum();
        for key in keys {
            let share = weight(key) / total;
            for (channel, value) in part(key, 2).iter().enumerate() {
                output[token(query) * channels + head * head_len + channel] += share * value;
            }
        }
    }
    output
}

/// `swin` adds regions, cosine attention and a bias.
fn check([images, heads, head_len, windows, window_len]: [usize; 5], swin: bool, causal: bool) {
    let count = windows * window_len;
    let attention = Attention {
        heads,
        head_len,
        tokens: (0..count)
            .map(|place| (count - place + 1) % count)
            .collect(),
        window_len,
        regions: swin.then(|| {
            (0..count)
                .map(|place| u8::from(place > count - 1 - window_len / 2))
                .collect()
        }),
        cosine: swin,
        causal,
    };
    let (qkv, scales) = (
        random(images * count * 3 * heads * head_len, 1),
        random(heads, 2),
    );
    let biased = swin && window_len < 60;
    let bias = random(heads * window_len * window_len * usize::from(biased), 3);
    let grad = random(qkv.len() / 3, 4);
    let [x, s, b] = [&qkv, &scales, &bias].map(|values| to_f64(values));
    let qkv_grad = numeric_gradient(&x, &grad, |x| reference(&attention, x, &s, &b));
    let scale_grad = numeric_gradient(&s, &grad, |s| reference(&attention, &x, s, &b));
    let bias_grad = numeric_gradient(&b, &grad, |b| reference(&attention, &x, &s, b));
    let input = AttentionInput {
        qkv: &qkv,
        scales: &scales,
        bias: biased.then_some(&bias),
    };
    on_every_isa(|isa| {
        assert_close(
            &attention.forward(isa, input),
            &reference(&attention, &x, &s, &b),
        );
        let grads = attention.backward(isa, input, &grad);
        assert_close(&grads.qkv, &qkv_grad);
        assert_close(&grads.bias, &bias_grad);
        if attention.cosine {
            assert_close(&grads.scales, &scale_grad);
        }
    });
}

#[test]
fn output_and_gradients_match_the_reference() {
    // Images, heads, channels in a head, windows, tokens in a window.
    let shapes = [
        [1, 1, 2, 1, 1],
        [2, 3, 5, 2, 4],
        [1, 2, 17, 1, 7],
        [1, 1, 3, 2, 19],
        [1, 1, 2, 1, 67],
    ];
    for shape in shapes {
        check(shape, false, false);
        check(shape, true, false);
        check(shape, false, true);
    }
}

#[test]
fn later_tokens_have_no_share_at_all_in_causal_attention() {
    let (count, seen, head_len) = (19, 7, 3);
    let attention = Attention {
        heads: 1,
        head_len,
        tokens: (0..count).collect(),
        window_len: count,
        regions: None,
        cosine: false,
        causal: true,
    };
    let qkv = random(count * 3 * head_len, 1);
    // Their scores would outweigh any finite penalty.
    let mut changed = qkv.clone();
    changed[seen * 3 * head_len..]
        .iter_mut()
        .for_each(|x| *x *= 1e12);
    let mut grad = random(count * head_len, 2);
    grad[seen * head_len..].fill(0.0);
    let inputs = [&qkv, &changed].map(|qkv| AttentionInput {
        qkv,
        scales: &[1.0],
        bias: None,
    });
    on_every_isa(|isa| {
        let [output, of_changed] = inputs.map(|input| attention.forward(isa, input));
        assert_eq!(output[..seen * head_len], of_changed[..seen * head_len]);
        let [grads, of_changed] = inputs.map(|input| attention.backward(isa, input, &grad).qkv);
        assert_eq!(grads, of_changed);
        assert!(grads[seen * 3 * head_len..].iter().all(|&grad| grad == 0.0));
    });
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn causal_attention_of_any_shape_matches_the_reference(
        shape in [1..3usize, 1..3, 3..7, 1..3, 1..19],
        swin: bool,
    ) {
        check(shape, swin, true);
    }
}
