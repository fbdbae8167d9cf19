use std::io::Write;

use flashover_data::rand::RngExt;
use flashover_data::{Decoding, ValueRange};
use flate2::write::ZlibEncoder;
use proptest::prelude::{any, proptest};
use proptest::sample::{Index, select};

use super::{open, with_range};
use crate::common::*;

pub const UNSIGNED: usize = 1;
pub const SIGNED: usize = 2;
pub const FLOAT: usize = 3;

/// A way to store a TIFF.
#[derive(Clone, Debug)]
pub struct Tiff {
    pub bits: usize,
    pub format: usize,
    pub channels: usize,
    pub is_big: bool,
    pub is_big_endian: bool,
    pub is_planar: bool,
    pub is_tiled: bool,
    /// With the predictor that suits the format.
    pub is_deflated: bool,
    /// These replace the usual ones.
    pub tags: Vec<(usize, Vec<usize>)>,
}

impl Tiff {
    /// Grey or RGB, with alpha if the channels are even.
    pub fn of(bits: usize, format: usize, channels: usize) -> Self {
        Self {
            bits,
            format,
            channels,
            is_big: false,
            is_big_endian: false,
            is_planar: false,
            is_tiled: false,
            is_deflated: false,
            tags: Vec::new(),
        }
    }

    pub fn tag(mut self, tag: usize, values: &[usize]) -> Self {
        self.tags.push((tag, values.into()));
        self
    }

    fn bytes(&self, number: u64, len: usize) -> Vec<u8> {
        match self.is_big_endian {
            true => number.to_be_bytes()[8 - len..].into(),
            false => number.to_le_bytes()[..len].into(),
        }
    }

    fn row(&self, values: Vec<f64>, samples: usize) -> Vec<u8> {
        let len = self.bits / 8;
        let stored = values.into_iter().map(|value| match (self.format, len) {
            (FLOAT, 2) => half::f16::from_f64(value).to_bits().into(),
            (FLOAT, 4) => (value as f32).to_bits().into(),
            (FLOAT, _) => value.to_bits(),
            _ => value as i64 as u64,
        });
        let (mut stored, mut unit): (Vec<u64>, _) = (stored.collect(), len);
        if self.is_deflated && self.format == FLOAT {
            let plane = |byte| stored.iter().map(move |value| value >> (8 * byte));
            (stored, unit) = ((0..len).rev().flat_map(plane).collect(), 1);
        }
        if self.is_deflated {
            for at in (samples..stored.len()).rev() {
                stored[at] = stored[at].wrapping_sub(stored[at - samples]);
            }
        }
        stored.iter().flat_map(|&it| self.bytes(it, unit)).collect()
    }

    /// A file of one row, whose `values` go pixel by pixel.
    pub fn line(&self, values: &[f64]) -> Vec<u8> {
        self.write([values.len() / self.channels, 1], values)
    }

    pub fn write(&self, [width, height]: [usize; 2], values: &[f64]) -> Vec<u8> {
        let [across, down] = if self.is_tiled { [16, 16] } else { [width, 5] };
        let samples = if self.is_planar { 1 } else { self.channels };
        let (mut file, mut offsets, mut counts) = (vec![0; 16], Vec::new(), Vec::new());
        for first in (0..self.channels).step_by(samples) {
            for top in (0..height).step_by(down) {
                for left in (0..width).step_by(across) {
                    let rows = (top..top + down).filter(|&y| self.is_tiled || y < height);
                    let rows = rows.flat_map(|y| {
                        let row = (left..left + across).flat_map(|x| {
                            let pixel = y.min(height - 1) * width + x.min(width - 1);
                            &values[pixel * self.channels + first..][..samples]
                        });
                        self.row(row.copied().collect(), samples)
                    });
                    let mut chunk: Vec<_> = rows.collect();
                    if self.is_deflated {
                        let mut encoder = ZlibEncoder::new(Vec::new(), Default::default());
                        encoder.write_all(&chunk).unwrap();
                        chunk = encoder.finish().unwrap();
                    }
                    offsets.push(file.len());
                    counts.push(chunk.len());
                    file.extend(chunk);
                }
            }
        }
        let mut tags = std::collections::BTreeMap::from([
            (256, vec![width]),
            (257, vec![height]),
            (258, vec![self.bits; self.channels]),
            (262, vec![if self.channels < 3 { 1 } else { 2 }]),
            (277, vec![self.channels]),
            (284, vec![1 + usize::from(self.is_planar)]),
            (339, vec![self.format; self.channels]),
        ]);
        match self.is_tiled {
            true => tags.extend([
                (322, vec![16]),
                (323, vec![16]),
                (324, offsets),
                (325, counts),
            ]),
            false => tags.extend([(273, offsets), (278, vec![down]), (279, counts)]),
        }
        if self.is_deflated {
            tags.extend([(259, vec![8]), (317, vec![self.format.max(2)])]);
        }
        if self.channels.is_multiple_of(2) {
            tags.insert(338, vec![2]);
        }
        tags.extend(self.tags.clone());

        let word = if self.is_big { 8 } else { 4 };
        let number = |number: usize, len| self.bytes(number as u64, len);
        let mut directory = number(tags.len(), if self.is_big { 8 } else { 2 });
        for (tag, values) in tags {
            // The last tag is text, and the others are 32-bit integers.
            let (kind, len) = if tag == 42113 { (2, 1) } else { (4, 4) };
            let mut field: Vec<_> = values.iter().flat_map(|&it| number(it, len)).collect();
            if field.len() > word {
                let offset = number(file.len(), word);
                file.extend(std::mem::replace(&mut field, offset));
            }
            field.resize(word, 0);
            let count = number(values.len(), word);
            directory.extend([number(tag, 2), number(kind, 2), count, field].concat());
        }
        let mut start = vec![if self.is_big_endian { b'M' } else { b'I' }; 2];
        start.extend(match self.is_big {
            true => [number(43, 2), number(8, 2), number(0, 2)].concat(),
            false => number(42, 2),
        });
        start.extend(number(file.len(), word));
        file[..start.len()].copy_from_slice(&start);
        [file, directory, vec![0; word]].concat()
    }
}

#[test]
fn a_tiff_of_many_grey_bands_shows_its_first_three() {
    let bands = Tiff::of(8, UNSIGNED, 5).tag(262, &[1]).tag(338, &[0; 4]);
    let image = decode(&bands.line(&[1.0, 2.0, 3.0, 4.0, 5.0])).unwrap();
    assert_eq!(image.pixels(), [1, 2, 3]);
}

#[test]
fn a_deep_tiff_whose_zero_is_white_keeps_its_contrast() {
    let negative = Tiff::of(16, UNSIGNED, 1)
        .tag(262, &[0])
        .line(&[0.0, 4095.0]);
    let image = open(&negative, with_range(super::range_of(&negative)));
    assert_eq!(image.pixels(), [255, 255, 255, 0, 0, 0]);
}

#[test]
fn samples_of_twelve_bits_are_unpacked() {
    let bytes = [0x00, 0x0f, 0xff, 0x80, 0x00].map(f64::from);
    let packed = Tiff::of(8, UNSIGNED, 1).tag(256, &[3]).tag(258, &[12]);
    let image = decode(&packed.line(&bytes)).unwrap();
    assert_eq!(image.pixels(), [[0; 3], [255; 3], [128; 3]].concat());
}

#[test]
fn subsampled_ycbcr_shares_its_chroma() {
    let block = [10.0, 20.0, 30.0, 40.0, 128.0, 178.0];
    let tiff = Tiff::of(8, UNSIGNED, 3).tag(257, &[2]).tag(262, &[6]);
    let image = decode(&tiff.line(&block)).unwrap();
    let expected = [[80, 0, 10], [90, 0, 20], [100, 0, 30], [110, 4, 40]];
    assert_eq!(image.pixels(), expected.concat());
}

#[test]
fn premultiplied_colours_are_not_darkened_twice() {
    let file = Tiff::of(8, UNSIGNED, 4).tag(338, &[1]);
    let file = file.line(&[51.0, 0.0, 0.0, 51.0]);
    assert_eq!(decode(&file).unwrap().pixels(), [153, 102, 102]);
    assert_eq!(open(&file, Decoding::PLAIN).pixels(), [51, 0, 0]);
}

#[test]
fn what_a_tiff_cannot_be_read_for_is_named_in_words() {
    for (tag, value, words) in [
        (259, 50000, "compressed with Zstandard"),
        (259, 6, "old-style JPEG"),
        (259, 999, "an unknown method"),
        (262, 32803, "raw sensor data"),
        (339, 6, "32-bit complex numbers"),
        (258, 24, "24-bit integers"),
    ] {
        let file = Tiff::of(32, UNSIGNED, 1).tag(tag, &[value]).line(&[0.0]);
        assert_bad_input(decode(&file), &[words, "help: convert"]);
    }
}

#[test]
fn a_small_tiff_cannot_claim_huge_tiles() {
    let huge = Tiff::of(8, UNSIGNED, 1)
        .tag(322, &[1 << 30])
        .tag(323, &[16]);
    assert_bad_input(decode(&huge.line(&[0.0])), &["large tiles"]);
}

const TYPES: [(usize, usize); 9] = [
    (8, UNSIGNED),
    (16, UNSIGNED),
    (32, UNSIGNED),
    (64, UNSIGNED),
    (16, SIGNED),
    (32, SIGNED),
    (16, FLOAT),
    (32, FLOAT),
    (64, FLOAT),
];

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn every_way_to_store_a_tiff_gives_the_same_pixels(
        (bits, format) in select(&TYPES),
        extra_bands in 0..3usize,
        [is_big, is_big_endian, is_planar, is_tiled, is_deflated] in any::<[bool; 5]>(),
        (width, height, seed) in (1..40usize, 1..40usize, any::<u64>()),
    ) {
        let channels = 3 + extra_bands;
        let tiff = Tiff::of(bits, format, channels).tag(338, &vec![0; extra_bands]);
        let tiff = Tiff { is_big, is_big_endian, is_planar, is_tiled, is_deflated, ..tiff };
        let mut rng = rng(seed);
        let levels: Vec<u8> = (0..width * height * channels).map(|_| rng.random::<u8>()).collect();
        let values: Vec<_> = levels.iter().map(|&level| f64::from(level)).collect();
        let file = tiff.write([width, height], &values);
        let colour = |x, y| [0, 1, 2].map(|channel| levels[(y * width + x) * channels + channel]);
        let decoding = with_range(ValueRange::Between([0.0, 255.0]));
        assert_eq!(open(&file, decoding), paint(width, height, colour));
    }

    #[test]
    fn no_value_of_a_tag_makes_a_tiff_panic(
        (bits, format) in select(&TYPES),
        channels in 1..6usize,
        [is_planar, is_tiled, is_deflated] in any::<[bool; 3]>(),
        changes in proptest::collection::vec(any::<(Index, Index)>(), 1..4),
    ) {
        let mut tiff = Tiff { is_planar, is_tiled, is_deflated, ..Tiff::of(bits, format, channels) };
        let tags = [256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 317, 320, 322, 323, 338, 530];
        let values = [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32773, 50001, u32::MAX as usize];
        for (tag, value) in changes {
            tiff = tiff.tag(*tag.get(&tags), &[*value.get(&values)]);
        }
        if let Err(error) = decode(&tiff.write([20, 18], &vec![7.0; 360 * channels])) {
            assert!(error.is_bad_input(), "{error}");
        }
    }
}
