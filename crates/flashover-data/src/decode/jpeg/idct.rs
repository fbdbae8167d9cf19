//! From coefficients to samples.
//!
//! Blocks wait until there are enough to transform side by side, one in each vector lane. Plain
//! loops over the lanes then vectorise, and nothing has to be transposed.

use std::f32::consts::PI;
use std::num::Wrapping;
use std::ops::Range;
use std::sync::LazyLock;

use crate::simd::vectorized;

const LANES: usize = 16;

/// Damaged files overflow.
type Int = Wrapping<i32>;

/// The place in the zigzag of each coefficient, as `[row][column]`.
const ZIGZAG: [[usize; 8]; 8] = {
    let mut places = [[0; 8]; 8];
    let (mut row, mut column, mut place) = (0, 0, 0);
    while place < 64 {
        places[row][column] = place;
        place += 1;
        (row, column) = match ((row + column) % 2 == 0, row, column) {
            (true, _, 7) | (false, 0..7, 0) => (row + 1, column),
            (true, 0, _) | (false, 7, _) => (row, column + 1),
            (true, ..) => (row - 1, column + 1),
            (false, ..) => (row + 1, column - 1),
        };
    }
    places
};

/// One component's samples, for a rectangle of blocks.
#[derive(Default)]
pub(super) struct Plane {
    samples: Vec<u8>,
    stride: usize,
    /// The first block's column and row.
    origin: [usize; 2],
    level: usize,
    waiting: Box<Waiting>,
}

#[repr(align(64))]
struct Waiting {
    /// As `[place in the zigzag][lane]`. The upper half takes the writes that mean nothing.
    coefficients: [[i16; LANES]; 128],
    quantization: [i32; 64],
    /// Where each lane's block starts in the plane.
    offsets: [usize; LANES],
    len: usize,
}

impl Default for Waiting {
    fn default() -> Self {
        Self {
            coefficients: [[0; LANES]; 128],
            quantization: [0; 64],
            offsets: [0; LANES],
            len: 0,
        }
    }
}

impl Plane {
    /// Makes room for the blocks of those columns and rows.
    pub fn start(
        &mut self,
        [columns, rows]: [Range<usize>; 2],
        level: usize,
        quantization: [i32; 64],
    ) {
        let side = 8 >> level;
        self.stride = columns.len() * side;
        let len = self.stride * rows.len() * side;
        self.samples.resize(len.max(self.samples.len()), 0);
        self.origin = [columns.start, rows.start];
        self.level = level;
        self.waiting.quantization = quantization;
    }

    /// Adds a block of zeros, and returns a function that sets its coefficient at a place.
    #[inline(always)]
    pub fn block(&mut self, column: usize, row: usize) -> impl FnMut(usize, i16) {
        if self.waiting.len == LANES {
            self.flush();
        }
        let waiting = &mut *self.waiting;
        let lane = waiting.len % LANES;
        waiting.len += 1;
        let offset = (row - self.origin[1]) * self.stride + column - self.origin[0];
        waiting.offsets[lane] = offset << (3 - self.level);
        #[inline(always)]
        move |place, value| waiting.coefficients[place][lane] = value
    }

    /// Transforms the blocks that are waiting.
    #[inline(never)]
    pub fn flush(&mut self) {
        vectorized(
            #[inline(always)]
            || {
                match self.level {
                    0 => self.write(&full(&self.waiting)),
                    1 => self.write(&reduced::<4>(&self.waiting)),
                    2 => self.write(&reduced::<2>(&self.waiting)),
                    _ => self.write(&reduced::<1>(&self.waiting)),
                }
                self.waiting.coefficients[..64].fill([0; LANES]);
                self.waiting.len = 0;
            },
        );
    }

    /// `rows` is `[row][lane]`, with the samples from the lowest byte up.
    #[inline(always)]
    fn write<const SIDE: usize>(&mut self, rows: &[[u64; LANES]; SIDE]) {
        let (samples, stride) = (self.samples.as_mut_slice(), self.stride);
        for (lane, &offset) in self.waiting.offsets[..self.waiting.len].iter().enumerate() {
            for (y, row) in rows.iter().enumerate() {
                let start = offset + y * stride;
                samples[start..start + SIDE].copy_from_slice(&row[lane].to_le_bytes()[..SIDE]);
            }
        }
    }

    /// Some samples of a row, counted from the corner of the whole image.
    #[inline(always)]
    pub fn row(&self, y: usize, columns: Range<usize>) -> &[u8] {
        let [left, top] = self.origin.map(|blocks| blocks << (3 - self.level));
        &self.samples[(y - top) * self.stride + columns.start - left..][..columns.len()]
    }
}

/// libjpeg's accurate transform: columns first, keeping two extra bits, then rows.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loops mirror the layout")]
fn full(blocks: &Waiting) -> [[u64; LANES]; 8] {
    let mut between = [[[Wrapping(0); LANES]; 8]; 8];
    for x in 0..8 {
        let mut inputs = [[Wrapping(0); LANES]; 8];
        for y in 0..8 {
            let place = ZIGZAG[y][x];
            for lane in 0..LANES {
                let coefficient = Wrapping(i32::from(blocks.coefficients[place][lane]));
                inputs[y][lane] = coefficient * Wrapping(blocks.quantization[place]);
            }
        }
        for lane in 0..LANES {
            let outputs = loeffler(&inputs, lane, 1 << 10);
            for y in 0..8 {
                between[y][x][lane] = outputs[y] >> 11;
            }
        }
    }
    let mut rows = [[0; LANES]; 8];
    for y in 0..8 {
        for lane in 0..LANES {
            let outputs = loeffler(&between[y], lane, (128 << 18) + (1 << 17));
            let mut halves = [0; 2];
            for x in 0..8 {
                halves[x / 4] |= ((outputs[x].0 >> 18).clamp(0, 255) as u32) << (8 * (x % 4));
            }
            rows[y][lane] = u64::from(halves[0]) | u64::from(halves[1]) << 32;
        }
    }
    rows
}

/// The 8-point inverse DCT of Loeffler, Ligtenberg and Moschytz, times √8 × 2¹³, plus `bias`.
#[inline(always)]
fn loeffler(inputs: &[[Int; LANES]; 8], lane: usize, bias: i32) -> [Int; 8] {
    let c = |k: usize| inputs[k][lane];
    let times = |value: Int, constant| value * Wrapping(constant);

    let sum = ((c(0) + c(4)) << 13) + Wrapping(bias);
    let difference = ((c(0) - c(4)) << 13) + Wrapping(bias);
    let shared = times(c(2) + c(6), 4433);
    let (outer, inner) = (shared + times(c(2), 6270), shared - times(c(6), 15137));
    let even = [
        sum + outer,
        difference + inner,
        difference - inner,
        sum - outer,
    ];

    let shared = times(c(1) + c(3) + c(5) + c(7), 9633);
    let (with_1_5, with_3_7) = (
        shared - times(c(1) + c(5), 3196),
        shared - times(c(3) + c(7), 16069),
    );
    let (with_1_7, with_3_5) = (times(c(1) + c(7), 7373), times(c(3) + c(5), 20995));
    let odd = [
        times(c(1), 12299) + with_1_5 - with_1_7,
        times(c(3), 25172) + with_3_7 - with_3_5,
        times(c(5), 16819) + with_1_5 - with_3_5,
        times(c(7), 2446) + with_3_7 - with_1_7,
    ];
    [
        even[0] + odd[0],
        even[1] + odd[1],
        even[2] + odd[2],
        even[3] + odd[3],
        even[3] - odd[3],
        even[2] - odd[2],
        even[1] - odd[1],
        even[0] - odd[0],
    ]
}

/// For sides of 1, 2 and 4, each frequency's share in each sample, as `[sample][frequency]` × 2¹⁰.
static BASES: LazyLock<[[[Int; 4]; 4]; 3]> = LazyLock::new(|| {
    [1.0, 2.0, 4.0].map(|side| {
        [0.5, 1.5, 2.5, 3.5].map(|sample| {
            [0.0, 1.0, 2.0, 3.0].map(|frequency| {
                let norm = if frequency == 0.0 {
                    0.125f32.sqrt()
                } else {
                    0.5
                };
                Wrapping((1024.0 * norm * (PI * sample * frequency / side).cos()).round() as i32)
            })
        })
    })
});

/// The smaller inverse DCT of the lowest frequencies, which shrinks a block without aliasing.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loops mirror the layout")]
fn reduced<const SIDE: usize>(blocks: &Waiting) -> [[u64; LANES]; SIDE] {
    let basis = &BASES[SIDE.ilog2() as usize];
    let mut between = [[[Wrapping(0); LANES]; SIDE]; SIDE];
    for v in 0..SIDE {
        for u in 0..SIDE {
            let place = ZIGZAG[v][u];
            for y in 0..SIDE {
                let share = basis[y][v] * Wrapping(blocks.quantization[place]);
                for lane in 0..LANES {
                    between[y][u][lane] +=
                        share * Wrapping(blocks.coefficients[place][lane].into());
                }
            }
        }
    }
    let mut rows = [[0; LANES]; SIDE];
    for y in 0..SIDE {
        for lane in 0..LANES {
            let mut samples = 0;
            for x in 0..SIDE {
                let mut sum = Wrapping((128 << 20) + (1 << 19));
                for u in 0..SIDE {
                    sum += basis[x][u] * between[y][u][lane];
                }
                samples |= ((sum.0 >> 20).clamp(0, 255) as u32) << (8 * x);
            }
            rows[y][lane] = samples.into();
        }
    }
    rows
}
