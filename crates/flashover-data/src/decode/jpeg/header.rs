//! The segments of a JPEG up to its first scan (ITU-T T.81, annex B).

use super::cut_short;
use super::huffman::Codes;
use crate::{Error, Result};

pub(super) const END: u8 = 0xd9;

#[derive(Default)]
pub(super) struct Header<'a> {
    pub size: [usize; 2],
    pub components: Vec<Component>,
    /// MCUs between restart markers, or 0 for none.
    pub restart_interval: usize,
    pub exif: Option<&'a [u8]>,
    /// From the first coded byte to the end of the file.
    pub scan: &'a [u8],
    /// The four DC tables, then the four AC tables.
    codes: [Option<Codes<'a>>; 8],
    /// In zigzag order, as one or two bytes a step.
    quantization: [Option<&'a [u8]>; 4],
    is_sequential: bool,
    has_one_scan: bool,
    has_jfif: bool,
    adobe_transform: Option<u8>,
}

pub(super) struct Component {
    id: u8,
    /// Its blocks across and down an MCU.
    pub blocks: [usize; 2],
    quantization: usize,
    /// The numbers of its DC and AC tables.
    codes: [usize; 2],
}

fn nibbles(byte: u8) -> [usize; 2] {
    [byte >> 4, byte & 15].map(usize::from)
}

fn number(high: u8, low: u8) -> usize {
    u16::from_be_bytes([high, low]).into()
}

impl<'a> Header<'a> {
    pub fn parse(mut rest: &'a [u8]) -> Result<Self> {
        let mut header = Self::default();
        loop {
            // Like libjpeg, pass over stray bytes between segments.
            let is_marker =
                |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 1 | 0xd0..=0xd8 | 0xff);
            let at = rest.windows(2).position(is_marker).ok_or_else(cut_short)?;
            let &[_, marker, high, low, ref after @ ..] = &rest[at..] else {
                return Err(cut_short());
            };
            let len = number(high, low).saturating_sub(2);
            let segment;
            (segment, rest) = after.split_at_checked(len).ok_or_else(cut_short)?;
            let malformed = || Error::bad_image("the JPEG's header is damaged");
            header.read(marker, segment).ok_or_else(malformed)?;
            if marker == 0xda {
                return Ok(Self {
                    scan: rest,
                    ..header
                });
            }
        }
    }

    fn read(&mut self, marker: u8, segment: &'a [u8]) -> Option<()> {
        match marker {
            0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf => {
                self.read_frame(marker, segment)?
            }
            0xc4 => self.read_codes(segment)?,
            END => return None,
            0xda => self.read_scan(segment)?,
            0xdb => self.read_quantization(segment)?,
            0xdd => self.restart_interval = number(*segment.first()?, *segment.get(1)?),
            0xe0 => self.has_jfif |= segment.starts_with(b"JFIF\0"),
            0xe1 => self.exif = self.exif.or(segment.strip_prefix(b"Exif\0\0")),
            0xee if segment.starts_with(b"Adobe") => {
                self.adobe_transform = segment.get(11).copied()
            }
            _ => {}
        }
        Some(())
    }

    fn read_frame(&mut self, marker: u8, segment: &[u8]) -> Option<()> {
        let (&[precision, h1, h0, w1, w0, count], rest) = segment.split_first_chunk()?;
        self.is_sequential = marker <= 0xc1 && precision == 8;
        self.size = [number(w1, w0), number(h1, h0)];
        let components = rest.as_chunks().0.get(..count.into())?.iter();
        let components = components.map(|&[id, sampling, quantization]| Component {
            id,
            // A lone component is not interleaved, whatever its sampling factors say.
            blocks: if count == 1 {
                [1, 1]
            } else {
                nibbles(sampling)
            },
            quantization: quantization.into(),
            codes: [0; 2],
        });
        self.components = components.collect();
        Some(())
    }

    fn read_codes(&mut self, mut segment: &'a [u8]) -> Option<()> {
        while let Some((&kind, rest)) = segment.split_first() {
            let [class @ 0..2, number @ 0..4] = nibbles(kind) else {
                return None;
            };
            let codes;
            (codes, segment) = Codes::parse(rest)?;
            self.codes[4 * class + number] = Some(codes);
        }
        Some(())
    }

    fn read_quantization(&mut self, mut segment: &'a [u8]) -> Option<()> {
        while let Some((&kind, rest)) = segment.split_first() {
            let [is_wide, number] = nibbles(kind);
            let steps;
            (steps, segment) = rest.split_at_checked(if is_wide == 0 { 64 } else { 128 })?;
            *self.quantization.get_mut(number)? = Some(steps);
        }
        Some(())
    }

    fn read_scan(&mut self, segment: &[u8]) -> Option<()> {
        let (&count, rest) = segment.split_first()?;
        let selectors = rest.as_chunks().0.get(..count.into())?;
        self.has_one_scan = selectors.len() == self.components.len();
        for (component, &[id, tables]) in self.components.iter_mut().zip(selectors) {
            let [dc @ 0..4, ac @ 0..4] = nibbles(tables) else {
                return None;
            };
            component.codes = [dc, 4 + ac];
            self.has_one_scan &= id == component.id;
        }
        Some(())
    }

    pub fn is_baseline(&self) -> bool {
        let has_tables = |component: &Component| {
            component
                .codes
                .iter()
                .all(|&number| self.codes[number].is_some())
                && matches!(self.quantization.get(component.quantization), Some(Some(_)))
        };
        let is_grey_or_ycbcr = match self.components.as_slice() {
            [_] => true,
            [y, cb, cr] => {
                let is_rgb = self
                    .adobe_transform
                    .map_or([y.id, cb.id, cr.id] == *b"RGB", |t| t == 0);
                (self.has_jfif || !is_rgb)
                    && matches!(
                        [y.blocks, cb.blocks, cr.blocks],
                        [[1 | 2, 1 | 2], [1, 1], [1, 1]]
                    )
            }
            _ => false,
        };
        self.is_sequential
            && self.has_one_scan
            && is_grey_or_ycbcr
            && self.components.iter().all(has_tables)
    }

    /// MCUs across and down the image.
    pub fn mcus(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(8 * self.components[0].blocks[axis]))
    }

    /// The component's DC and AC tables.
    pub fn codes(&self, component: &Component) -> [Codes<'a>; 2] {
        component
            .codes
            .map(|number| self.codes[number].expect("a baseline JPEG has its tables"))
    }

    /// The component's steps, in zigzag order.
    pub fn quantization(&self, component: &Component) -> [i32; 64] {
        let steps =
            self.quantization[component.quantization].expect("a baseline JPEG has its tables");
        std::array::from_fn(|k| match steps.len() {
            64 => steps[k].into(),
            _ => number(steps[2 * k], steps[2 * k + 1]) as i32,
        })
    }
}
