//! Walking through a scan's MCUs, and keeping the wanted ones.

use std::ops::Range;

use super::header::Header;
use super::huffman::{Bits, Table};
use super::idct::Plane;
use crate::simd::vectorized;

/// A scan made ready for decoding. Its buffers serve one image after another.
#[derive(Default)]
pub(super) struct Scan {
    /// The coded bits alone.
    data: Vec<u8>,
    /// Each restart interval's part of `data`.
    intervals: Vec<Range<usize>>,
    /// Each component's DC and AC table.
    tables: Box<[[Table; 2]; 3]>,
    /// The blocks of an MCU: the component, and the place among that component's blocks.
    blocks: Vec<(usize, [usize; 2])>,
}

impl Scan {
    pub fn load(&mut self, header: &Header<'_>) {
        self.blocks.clear();
        for (number, component) in header.components.iter().enumerate() {
            for (table, codes) in self.tables[number].iter_mut().zip(header.codes(component)) {
                table.load(codes);
            }
            let [across, down] = component.blocks;
            self.blocks
                .extend((0..across * down).map(|n| (number, [n % across, n / across])));
        }
        self.unstuff(header.scan);
    }

    /// Takes the coded bits up to the next segment.
    pub fn unstuff(&mut self, mut rest: &[u8]) {
        self.data.clear();
        self.intervals.clear();
        let mut start = 0;
        loop {
            let plain = memchr::memchr(0xff, rest).unwrap_or(rest.len());
            self.data.extend_from_slice(&rest[..plain]);
            match rest.get(plain + 1) {
                Some(0) => self.data.push(0xff),
                Some(0xff) => {
                    rest = &rest[plain + 1..];
                    continue;
                }
                marker => {
                    self.intervals.push(start..self.data.len());
                    start = self.data.len();
                    if !matches!(marker, Some(0xd0..=0xd7)) {
                        return;
                    }
                }
            }
            rest = &rest[plain + 2..];
        }
    }

    /// Each restart interval's MCUs and bits. One that the file lacks has no bits.
    pub fn intervals(
        &self,
        total: usize,
        restart_interval: usize,
    ) -> impl Iterator<Item = (Range<usize>, Bits<'_>)> {
        let len = if restart_interval == 0 {
            total
        } else {
            restart_interval
        };
        (0..total)
            .step_by(len)
            .enumerate()
            .map(move |(number, first)| {
                let part = self.intervals.get(number).cloned().unwrap_or_default();
                (first..total.min(first + len), Bits::new(&self.data[part]))
            })
    }

    /// What is left after the last MCU. `None` if any interval is damaged.
    pub fn spare_bytes(&self, header: &Header<'_>) -> Option<usize> {
        let mut intervals = self.intervals(header.mcus().iter().product(), header.restart_interval);
        intervals.try_fold(0, |_, (mcus, bits)| {
            let mut cursor = Cursor { bits, dc: [0; 3] };
            self.skip(&mut cursor, mcus.len());
            cursor.bits.spare_bytes()
        })
    }

    /// Fills `planes` with the MCUs of those columns and rows.
    pub fn decode(&self, header: &Header<'_>, wanted: [Range<usize>; 2], planes: &mut [Plane]) {
        let [columns, rows] = wanted;
        let [width, height] = header.mcus();
        for (mcus, bits) in self.intervals(width * height, header.restart_interval) {
            let mut cursor = Cursor { bits, dc: [0; 3] };
            let mut next = mcus.start;
            for row in rows.start.max(mcus.start / width)..rows.end.min(mcus.end.div_ceil(width)) {
                let start = mcus.start.max(row * width + columns.start);
                let end = mcus.end.min(row * width + columns.end);
                if start < end {
                    self.skip(&mut cursor, start - next);
                    let run = start - row * width..end - row * width;
                    self.keep(&mut cursor, header, run, row, planes);
                    next = end;
                }
            }
        }
        planes.iter_mut().for_each(Plane::flush);
    }

    fn skip(&self, cursor: &mut Cursor<'_>, mcus: usize) {
        cursor.run(
            #[inline(always)]
            |bits, dc| {
                for _ in 0..mcus {
                    for &(component, _) in &self.blocks {
                        let [dc_table, ac_table] = &self.tables[component];
                        dc[component] = dc[component].wrapping_add(bits.dc(dc_table));
                        bits.ac(ac_table, |_, _| {});
                    }
                }
            },
        );
    }

    fn keep(
        &self,
        cursor: &mut Cursor<'_>,
        header: &Header<'_>,
        columns: Range<usize>,
        row: usize,
        planes: &mut [Plane],
    ) {
        cursor.run(
            #[inline(always)]
            |bits, dc| {
                for column in columns {
                    for &(component, [x, y]) in &self.blocks {
                        let [dc_table, ac_table] = &self.tables[component];
                        let [across, down] = header.components[component].blocks;
                        let mut store =
                            planes[component].block(column * across + x, row * down + y);
                        dc[component] = dc[component].wrapping_add(bits.dc(dc_table));
                        store(0, dc[component]);
                        bits.ac(ac_table, store);
                    }
                }
            },
        );
    }
}

/// A place in a restart interval.
struct Cursor<'a> {
    bits: Bits<'a>,
    /// Each component's last DC coefficient.
    dc: [i16; 3],
}

impl<'a> Cursor<'a> {
    /// Runs `read` with the CPU's best shifts, on a copy of the reader that can live in registers.
    #[inline(always)]
    fn run(&mut self, read: impl FnOnce(&mut Bits<'a>, &mut [i16; 3])) {
        vectorized(
            #[inline(always)]
            || {
                let mut bits = self.bits.clone();
                read(&mut bits, &mut self.dc);
                self.bits = bits;
            },
        );
    }
}
