//! Collecting every coefficient of a JPEG that is not baseline, scan after scan.
//!
//! A progressive scan (ITU-T T.81, annex G) holds a *band* of the zigzag, and either the
//! coefficients' upper bits or one further bit of them.

use std::ops::Range;

use super::header::Header;
use super::huffman::{Bits, Coded, Table};
use super::idct::Plane;
use super::scan::Scan;
use crate::{Error, Result};

/// Encoders write about ten. Each can visit every block, however few bytes it has.
const MAX_SCANS: usize = 100;

/// In zigzag order.
type Block = [i16; 64];

/// One component's blocks, for whole MCUs.
struct Coefficients {
    blocks: Vec<Block>,
    grid: [usize; 2],
    /// The steps as they were at its first scan. Without one, it stays grey.
    quantization: Option<[i32; 64]>,
}

/// Each component's samples.
pub(super) fn decode(mut header: Header<'_>) -> Result<Vec<Plane>> {
    let mcus = header.mcus();
    let components = header.components.iter().map(|component| {
        let grid = [0, 1].map(|axis| mcus[axis] * component.blocks[axis]);
        Coefficients {
            blocks: vec![[0; 64]; grid[0] * grid[1]],
            grid,
            quantization: None,
        }
    });
    let mut components: Vec<_> = components.collect();
    let mut scan = Scan::default();
    for _ in 0..MAX_SCANS {
        scan.unstuff(header.scan);
        read_scan(&header, &scan, &mut components);
        if !header.next_scan()? {
            return Ok(components.into_iter().map(transform).collect());
        }
    }
    let cause = format!("the JPEG has more than {MAX_SCANS} scans");
    Err(Error::bad_image(cause))
}

fn transform(component: Coefficients) -> Plane {
    let (mut plane, [columns, rows]) = (Plane::default(), component.grid);
    plane.start(
        [0..columns, 0..rows],
        0,
        component.quantization.unwrap_or([0; 64]),
    );
    for (row, blocks) in component.blocks.chunks_exact(columns).enumerate() {
        for (column, block) in blocks.iter().enumerate() {
            let mut store = plane.block(column, row);
            (0..64).for_each(|place| store(place, block[place]));
        }
    }
    plane.flush();
    plane
}

fn read_scan(header: &Header<'_>, scan: &Scan, components: &mut [Coefficients]) {
    let mut tables = Vec::new();
    for &number in &header.scanned {
        let component = &header.components[number];
        let steps = &mut components[number].quantization;
        steps.get_or_insert_with(|| header.quantization(component));
        let [mut dc, mut ac] = [(); 2].map(|()| Table::default());
        let [dc_codes, ac_codes] = header.codes(component);
        dc.load(dc_codes);
        if header.is_progressive {
            ac.load_with_runs(ac_codes);
        } else {
            ac.load(ac_codes);
        }
        tables.push([dc, ac]);
    }
    // A scan of one component goes block by block, and leaves out those that only fill an MCU.
    let is_interleaved = header.scanned.len() > 1;
    let [columns, rows] = match is_interleaved {
        true => header.mcus(),
        false => header.blocks(&header.components[header.scanned[0]]),
    };
    for (units, bits) in scan.intervals(columns * rows, header.restart_interval) {
        let mut reader = Reader {
            bits,
            dc: [0; 4],
            ended_blocks: 0,
        };
        for unit in units {
            let (column, row) = (unit % columns, unit / columns);
            for (&number, tables) in header.scanned.iter().zip(&tables) {
                let Coefficients { blocks, grid, .. } = &mut components[number];
                let [across, down] = match is_interleaved {
                    true => header.components[number].blocks,
                    false => [1, 1],
                };
                for y in row * down..(row + 1) * down {
                    for block in &mut blocks[y * grid[0] + column * across..][..across] {
                        reader.read(header, number, tables, block);
                    }
                }
            }
        }
    }
}

/// A place in a restart interval.
struct Reader<'a> {
    bits: Bits<'a>,
    /// Each component's last DC coefficient.
    dc: [i16; 4],
    /// The coming blocks in which no further coefficient stops being zero.
    ended_blocks: u32,
}

impl Reader<'_> {
    #[inline(always)]
    fn read(&mut self, header: &Header<'_>, number: usize, tables: &[Table; 2], block: &mut Block) {
        let ([dc, ac], band, unit) = (tables, header.band.clone(), 1 << header.lowest_bit);
        match (band.start, header.is_refinement) {
            (0, false) => {
                self.dc[number] = self.dc[number].wrapping_add(self.bits.dc(dc));
                block[0] = self.dc[number].wrapping_mul(unit);
                if !header.is_progressive {
                    self.bits.ac(ac, |place, value| {
                        if let Some(coefficient) = block.get_mut(place) {
                            *coefficient = value;
                        }
                    });
                }
            }
            (0, true) => block[0] |= unit * i16::from(self.bits.bit()),
            (_, false) => self.upper_bits(ac, &mut block[band], unit),
            (_, true) => self.next_bit(ac, block, band, unit),
        }
    }

    #[inline(always)]
    fn upper_bits(&mut self, table: &Table, band: &mut [i16], unit: i16) {
        let mut place = 0;
        while self.ended_blocks == 0 && place < band.len() {
            match self.bits.coded(table) {
                Coded::End { blocks } => self.ended_blocks = blocks,
                Coded::Value { zeros, value } => {
                    if let Some(coefficient) = band.get_mut(place + zeros) {
                        *coefficient = value.wrapping_mul(unit);
                    }
                    place += zeros + 1;
                }
            }
        }
        self.ended_blocks = self.ended_blocks.saturating_sub(1);
    }

    /// The codes count only the coefficients that are still zero. Each other one that they step
    /// over gets a bit of its own.
    #[inline(always)]
    fn next_bit(&mut self, table: &Table, block: &mut Block, band: Range<usize>, unit: i16) {
        // Sets of the places that lie ahead, with a bit for each.
        let in_band = (u64::MAX << band.start) & (u64::MAX >> (64 - band.end));
        let is_known = block.map(|coefficient| u8::from(coefficient != 0));
        let known = is_known.as_chunks().0.iter().rfold(0, |set, &eight| {
            // The product gathers the lowest bit of each byte in the highest byte.
            set << 8 | u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56
        });
        let (mut known, mut zero) = (known & in_band, !known & in_band);
        while self.ended_blocks == 0 && known | zero != 0 {
            match self.bits.coded(table) {
                Coded::End { blocks } => self.ended_blocks = blocks,
                Coded::Value { zeros, value } => {
                    (0..zeros).for_each(|_| zero &= zero.wrapping_sub(1));
                    let passed = zero ^ zero.wrapping_sub(1);
                    self.correct(block, known & passed, unit);
                    if let Some(coefficient) = block.get_mut(zero.trailing_zeros() as usize) {
                        *coefficient = value.signum() * unit;
                    }
                    (known, zero) = (known & !passed, zero & !passed);
                }
            }
        }
        self.correct(block, known, unit);
        self.ended_blocks = self.ended_blocks.saturating_sub(1);
    }

    /// Reads a bit for each of the `places`, which moves its coefficient away from zero.
    #[inline(always)]
    fn correct(&mut self, block: &mut Block, mut places: u64, unit: i16) {
        while places != 0 {
            let coefficient = &mut block[places.trailing_zeros() as usize];
            let step = coefficient.signum() * unit * i16::from(self.bits.bit());
            *coefficient = coefficient.wrapping_add(step);
            places &= places - 1;
        }
    }
}
