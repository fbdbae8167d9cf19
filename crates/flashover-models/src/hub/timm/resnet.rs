//! timm's ResNets have torchvision's names.

use crate::Family;
use crate::families::resnet::Kind::{Basic, Bottleneck};
use crate::families::resnet::{Tweaks, tweaked};
use crate::hub::Blueprint;

/// A name is as in `seresnext26t_32x4d`: squeeze-excite, the depth, the stem, and the groups.
pub(super) fn read(variant: &str, image_size: usize) -> Option<Blueprint> {
    let plain = variant.strip_prefix("se");
    let name = plain.unwrap_or(variant);
    let (name, groups, width) = if let Some(name) = name.strip_prefix("resnext") {
        let (name, groups) = name.strip_suffix('d')?.split_once('_')?;
        let (groups, width) = groups.split_once('x')?;
        let [groups, width] =
            [groups, width].map(|it| it.parse().ok().filter(|it| (1..=64).contains(it)));
        (name, groups?, width?)
    } else if let Some(name) = name.strip_prefix("wide_resnet") {
        (name.strip_suffix("_2")?, 1, 128)
    } else {
        (name.strip_prefix("resnet")?, 1, 64)
    };
    let depth = name.trim_end_matches(char::is_alphabetic);
    let tweaks = Tweaks {
        deep_stem: match &name[depth.len()..] {
            "" => None,
            "d" => Some(32),
            "t" => Some(24),
            _ => return None,
        },
        squeeze_excite: plain.is_some(),
    };
    let bottleneck = Bottleneck(groups, width);
    let (kind, depths) = match depth {
        "10" => (Basic, [1, 1, 1, 1]),
        "14" => (bottleneck, [1, 1, 1, 1]),
        "18" => (Basic, [2, 2, 2, 2]),
        "26" => (bottleneck, [2, 2, 2, 2]),
        "34" => (Basic, [3, 4, 6, 3]),
        "50" => (bottleneck, [3, 4, 6, 3]),
        "101" => (bottleneck, [3, 4, 23, 3]),
        "152" => (bottleneck, [3, 8, 36, 3]),
        "200" => (bottleneck, [3, 24, 36, 3]),
        _ => return None,
    };
    // Those of a bottleneck's three convolutions. Basic blocks are never large.
    let of_block = |stage: usize| {
        let (inner, outs) = ((groups * width) << stage, 256 << stage);
        inner * (2 * outs + 9 * inner / groups)
    };
    let parameters = match kind {
        Basic => 0,
        Bottleneck(..) => (0..4).map(|it| depths[it] * of_block(it)).sum(),
    };
    Some(Blueprint {
        family: Family::new("timm_resnet", &["fc"]),
        image_size,
        parameters,
        build: Box::new(move |spec| tweaked(spec, kind, depths, tweaks)),
    })
}
