//! The segments of a JPEG up to each scan (ITU-T T.81, annex B).

use std::ops::Range;

use super::huffman::Codes;
use super::{cut_short, standard};
use crate::{Error, Result};

pub(super) const END: u8 = 0xd9;

#[derive(Clone, Default)]
pub(super) struct Header<'a> {
    pub size: [usize; 2],
    pub components: Vec<Component>,
    /// MCUs between restart markers, or 0 for none.
    pub restart_interval: usize,
    pub exif: Option<&'a [u8]>,
    pub xmp: Option<&'a [u8]>,
    pub is_progressive: bool,
    /// From the scan's first coded byte to the end of the file.
    pub scan: &'a [u8],
    /// The components in the scan.
    pub scanned: Vec<usize>,
    /// The places in the zigzag that the scan holds.
    pub band: Range<usize>,
    /// The lowest bit of the coefficients that the scan holds.
    pub lowest_bit: usize,
    /// Whether earlier scans held the bits above it.
    pub is_refinement: bool,
    /// The four DC tables, then the four AC tables.
    codes: [Option<Codes<'a>>; 8],
    /// In zigzag order, as one or two bytes a step.
    quantization: [Option<&'a [u8]>; 4],
    /// The kind of JPEG, if it is one that is not decoded here.
    unsupported: Option<&'static str>,
    has_jfif: bool,
    adobe_transform: Option<u8>,
}

#[derive(Clone)]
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

fn malformed() -> Error {
    Error::bad_image("the JPEG's header is damaged")
}

impl<'a> Header<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut header = Self {
            scan: bytes,
            ..Self::default()
        };
        let has_scan = header.next_scan();
        // Whatever else is wrong with a file, a size past the limits says more.
        if header.size != [0, 0] {
            crate::decode::check_size(header.size, bytes.len())?;
        }
        match has_scan? {
            true => Ok(header),
            false => Err(malformed()),
        }
    }

    /// Moves on to the next scan, unless the image ends first.
    pub fn next_scan(&mut self) -> Result<bool> {
        let mut rest = self.scan;
        loop {
            // Like libjpeg, pass over stray bytes between segments.
            let is_marker =
                |at: &usize| !matches!(rest.get(at + 1), Some(0 | 1 | 0xd0..=0xd8 | 0xff));
            let at = memchr::memchr_iter(0xff, rest).find(is_marker);
            let (marker, len, after) = match rest[at.ok_or_else(cut_short)?..] {
                [_, END, ..] => return Ok(false),
                [_, marker, high, low, ref after @ ..] => (marker, number(high, low), after),
                _ => return Err(cut_short()),
            };
            let segment;
            (segment, rest) =
                (after.split_at_checked(len.saturating_sub(2))).ok_or_else(cut_short)?;
            self.read(marker, segment).ok_or_else(malformed)?;
            if let Some(kind) = self.unsupported {
                return Err(Error::bad_image(format!("a JPEG {kind} is not supported"))
                    .help("convert it to PNG, for example with `magick IN.jpg OUT.png`"));
            }
            if marker == 0xda {
                self.scan = rest;
                return Ok(true);
            }
        }
    }

    fn read(&mut self, marker: u8, segment: &'a [u8]) -> Option<()> {
        match marker {
            0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf => {
                self.read_frame(marker, segment)?
            }
            0xc4 => self.read_codes(segment)?,
            0xda => self.read_scan(segment)?,
            0xdb => self.read_quantization(segment)?,
            0xdd => self.restart_interval = number(*segment.first()?, *segment.get(1)?),
            0xe0 => self.has_jfif |= segment.starts_with(b"JFIF\0"),
            0xe1 => {
                self.exif = self.exif.or(segment.strip_prefix(b"Exif\0\0"));
                self.xmp = (segment.strip_prefix(b"http://ns.adobe.com/xap/1.0/\0")).or(self.xmp);
            }
            0xf7 => self.unsupported = Some("in the format JPEG-LS"),
            0xee if segment.starts_with(b"Adobe") => {
                self.adobe_transform = segment.get(11).copied()
            }
            _ => {}
        }
        Some(())
    }

    fn read_frame(&mut self, marker: u8, segment: &[u8]) -> Option<()> {
        let (&[precision, h1, h0, w1, w0, count], rest) = segment.split_first_chunk()?;
        if !self.scanned.is_empty() {
            return None;
        }
        self.is_progressive = marker == 0xc2;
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
        let mut factors = self
            .components
            .iter()
            .flat_map(|component| component.blocks);
        if count == 0 || factors.any(|factor| !(1..=4).contains(&factor)) {
            return None;
        }
        let is_fraction = |component: &Component| {
            (0..2).any(|axis| !self.mcu()[axis].is_multiple_of(component.blocks[axis]))
        };
        self.unsupported = match marker {
            0xc3 => Some("with lossless coding"),
            0xc5..=0xc7 => Some("with hierarchical coding"),
            0xc9.. => Some("with arithmetic coding"),
            _ if precision != 8 => Some("of other than 8 bits"),
            _ if count > 4 => Some("of more than four channels"),
            _ if self.components.iter().any(is_fraction) => Some("subsampled by a fraction"),
            _ => None,
        };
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
        let (&count @ 1.., rest) = segment.split_first()? else {
            return None;
        };
        let (selectors, rest) = rest.split_at_checked(2 * usize::from(count))?;
        self.band = 0..64;
        if self.is_progressive {
            let &[first, last, bits] = rest.first_chunk()?;
            let [above, lowest] = nibbles(bits);
            let is_ac = 0 < first && first <= last && last < 64 && count == 1;
            if lowest > 13 || !(is_ac || [first, last] == [0, 0]) {
                return None;
            }
            self.band = first.into()..usize::from(last) + 1;
            (self.lowest_bit, self.is_refinement) = (lowest, above > 0);
        }
        let is_used = [
            self.band.start == 0 && !self.is_refinement,
            self.band.end > 1,
        ];
        self.scanned.clear();
        for &[id, tables] in selectors.as_chunks().0 {
            // Some files give all their components one id.
            let mut components = self.components.iter_mut().enumerate();
            let (number, component) =
                components.find(|(number, it)| it.id == id && !self.scanned.contains(number))?;
            let [dc @ 0..4, ac @ 0..4] = nibbles(tables) else {
                return None;
            };
            component.codes = [dc, 4 + ac];
            let is_missing = |(table, is_used): (usize, bool)| {
                is_used && self.codes[table].is_none() && table % 4 >= standard::TABLES[0].len()
            };
            if component.codes.into_iter().zip(is_used).any(is_missing) {
                return None;
            }
            (*self.quantization.get(component.quantization)?)?;
            self.scanned.push(number);
        }
        Some(())
    }

    /// Whether it is grey or YCbCr in the usual sampling, with everything in the first scan.
    pub fn is_baseline(&self) -> bool {
        let is_usual = match self.components.as_slice() {
            [_] => true,
            [y, cb, cr] => {
                let blocks = [y.blocks, cb.blocks, cr.blocks];
                self.is_ycbcr() && matches!(blocks, [[1 | 2, 1 | 2], [1, 1], [1, 1]])
            }
            _ => false,
        };
        let has_one_scan = self.scanned.iter().copied().eq(0..self.components.len());
        is_usual && has_one_scan && !self.is_progressive
    }

    /// Whether the first three components are luma and chroma, as libjpeg decides it.
    pub fn is_ycbcr(&self) -> bool {
        match (self.components.as_slice(), self.adobe_transform) {
            ([_, _, _], _) if self.has_jfif => true,
            ([_, _, _, ..], Some(transform)) => transform != 0,
            ([y, cb, cr], None) => [y.id, cb.id, cr.id] != *b"RGB",
            _ => false,
        }
    }

    /// The blocks of pixels across and down an MCU.
    pub fn mcu(&self) -> [usize; 2] {
        [0, 1].map(|axis| (self.components.iter()).fold(1, |most, it| most.max(it.blocks[axis])))
    }

    /// MCUs across and down the image.
    pub fn mcus(&self) -> [usize; 2] {
        let mcu = self.mcu();
        [0, 1].map(|axis| self.size[axis].div_ceil(8 * mcu[axis]))
    }

    /// The pixels across and down that share one of the component's samples.
    pub fn ratio(&self, component: &Component) -> [usize; 2] {
        [0, 1].map(|axis| self.mcu()[axis] / component.blocks[axis])
    }

    /// The component's blocks across and down the image.
    pub fn blocks(&self, component: &Component) -> [usize; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(8 * self.ratio(component)[axis]))
    }

    /// The component's DC and AC tables.
    pub fn codes(&self, component: &Component) -> [Codes<'a>; 2] {
        component.codes.map(|number| {
            self.codes[number].unwrap_or_else(|| {
                let codes = Codes::parse(standard::TABLES[number / 4][number % 2]);
                codes.expect("the standard tables are valid").0
            })
        })
    }

    /// The component's steps, in zigzag order.
    pub fn quantization(&self, component: &Component) -> [i32; 64] {
        let steps = self.quantization[component.quantization].expect("a scan has its tables");
        std::array::from_fn(|k| match steps.len() {
            64 => steps[k].into(),
            _ => number(steps[2 * k], steps[2 * k + 1]) as i32,
        })
    }
}
