//! Reading one block's Huffman-coded coefficients (ITU-T T.81, annexes C and F).

/// Codes up to this long are found with one look-up.
const FAST_BITS: u32 = 11;
/// With a code of 16 bits, two symbols then fit in the 56 bits that a refill promises.
const MAX_VALUE_BITS: u8 = 12;
/// A step that leaves any block.
const END_OF_BLOCK: u8 = 64;

/// A table as the file has it.
#[derive(Clone, Copy)]
pub(super) struct Codes<'a> {
    /// How many codes have each length.
    counts: &'a [u8; 16],
    symbols: &'a [u8],
}

impl<'a> Codes<'a> {
    /// Also returns the bytes after the table.
    pub fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (counts, rest) = bytes.split_first_chunk::<16>()?;
        let (symbols, rest) =
            rest.split_at_checked(counts.iter().map(|&n| usize::from(n)).sum())?;
        let codes = Self { counts, symbols };
        let space: usize = codes.iter().map(|(length, _)| 1 << (16 - length)).sum();
        (space <= 1 << 16).then_some((codes, rest))
    }

    /// Each code's length and symbol, in the order of the codes.
    fn iter(&self) -> impl Iterator<Item = (u8, u8)> {
        let lengths = (1..).zip(self.counts);
        let lengths =
            lengths.flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
        lengths.zip(self.symbols.iter().copied())
    }
}

/// What a code means, packed so that one load fetches it.
#[derive(Clone, Copy, PartialEq)]
struct Symbol(u32);

impl Symbol {
    const LONG: Self = Self(0);
    /// It ends the block, with a step that no real symbol has.
    const INVALID: Self = Self(16 | (END_OF_BLOCK as u32 + 1) << 8);

    fn new(length: u8, symbol: u8) -> Self {
        let (zeros, value_bits) = (symbol >> 4, symbol & 15);
        if value_bits > MAX_VALUE_BITS {
            return Self::INVALID;
        }
        let step = if value_bits == 0 && zeros < 15 {
            END_OF_BLOCK
        } else {
            zeros + 1
        };
        Self(u32::from(length + value_bits) | u32::from(step) << 8 | ((1 << value_bits) - 1) << 16)
    }

    /// In a progressive scan, the end of a block is followed by the number of blocks that it ends.
    fn with_runs(length: u8, symbol: u8) -> Self {
        match (u32::from(symbol >> 4), symbol & 15) {
            (bits @ ..15, 0) => Self(
                (u32::from(length) + bits) | u32::from(END_OF_BLOCK) << 8 | ((1 << bits) - 1) << 16,
            ),
            _ => Self::new(length, symbol),
        }
    }

    /// The bits of the code and of the value after it.
    #[inline(always)]
    fn bits(self) -> u32 {
        self.0 & 63
    }

    /// How far along the zigzag its coefficient is from the last.
    #[inline(always)]
    fn step(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    /// The coefficient, from a window that starts at the code.
    #[inline(always)]
    fn value(self, window: u64) -> i16 {
        let mask = self.0 >> 16;
        let raw = window.wrapping_shr(self.0.wrapping_neg()) as u32 & mask;
        // The lower half of the range stands for the negative numbers.
        let negative = raw.wrapping_sub(mask);
        std::hint::select_unpredictable(raw > mask >> 1, raw, negative) as i16
    }
}

/// What a progressive scan says of the coming AC coefficients.
pub(super) enum Coded {
    /// So many zeros, and then one that may not be.
    Value { zeros: usize, value: i16 },
    /// Nothing more in so many blocks, this one included.
    End { blocks: u32 },
}

/// A table made ready for decoding.
pub(super) struct Table {
    fast: [Symbol; 1 << FAST_BITS],
    /// For each 16-bit window from `first_long` on.
    long: Vec<Symbol>,
    first_long: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            fast: [Symbol::LONG; 1 << FAST_BITS],
            long: Vec::new(),
            first_long: 0,
        }
    }
}

impl Table {
    pub fn load(&mut self, codes: Codes<'_>) {
        self.fill(codes, Symbol::new);
    }

    /// For [`Bits::coded`].
    pub fn load_with_runs(&mut self, codes: Codes<'_>) {
        self.fill(codes, Symbol::with_runs);
    }

    fn fill(&mut self, codes: Codes<'_>, meaning: impl Fn(u8, u8) -> Symbol) {
        self.long.clear();
        let mut filled = 0;
        for (length, symbol) in codes.iter() {
            let symbol = meaning(length, symbol);
            if let Some(spare) = FAST_BITS.checked_sub(length.into()) {
                self.fast[filled..][..1 << spare].fill(symbol);
                filled += 1 << spare;
            } else {
                self.long
                    .extend(std::iter::repeat_n(symbol, 1 << (16 - length)));
            }
        }
        self.fast[filled..].fill(Symbol::LONG);
        self.first_long = filled << (16 - FAST_BITS);
    }
}

/// Reads bits from data without stuffed bytes or markers. Past the end they are zero.
#[derive(Clone)]
pub(super) struct Bits<'a> {
    data: &'a [u8],
    /// The first byte that the window does not hold in full.
    next: usize,
    /// The coming bits, from the top.
    window: u64,
    /// How many of them count, in the low six bits.
    count: u32,
}

impl<'a> Bits<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self {
            data,
            next: 0,
            window: 0,
            count: 0,
        }
    }

    /// The whole bytes that are left. `None` after an invalid code, or past the end.
    pub fn spare_bytes(&self) -> Option<usize> {
        self.data
            .len()
            .checked_sub(self.next - (self.count as usize & 63) / 8)
    }

    #[inline(always)]
    fn refill(&mut self) {
        let bytes = match self.data.get(self.next..).and_then(<[u8]>::first_chunk) {
            Some(bytes) => *bytes,
            None => last_bytes(self.data, self.next),
        };
        self.window |= u64::from_be_bytes(bytes).wrapping_shr(self.count);
        self.next += (!self.count as usize & 63) / 8;
        self.count |= 56;
    }

    /// The next symbol, and the window as it was at its code.
    #[inline(always)]
    fn take(&mut self, table: &Table) -> (Symbol, u64) {
        let window = self.window;
        let mut symbol = table.fast[(window >> (64 - FAST_BITS)) as usize];
        if symbol == Symbol::LONG {
            std::hint::cold_path();
            let long = table.long.get((window >> 48) as usize - table.first_long);
            symbol = long.copied().unwrap_or(Symbol::INVALID);
            if symbol == Symbol::INVALID {
                // Nothing after it can be trusted.
                self.next = self.next.max(self.data.len() + 8);
            }
        }
        self.window = window << symbol.bits();
        self.count = self.count.wrapping_sub(symbol.0);
        (symbol, window)
    }

    /// The difference between a block's DC coefficient and that of the block before.
    #[inline(always)]
    pub fn dc(&mut self, table: &Table) -> i16 {
        self.refill();
        let (symbol, window) = self.take(table);
        symbol.value(window)
    }

    #[inline(always)]
    pub fn coded(&mut self, table: &Table) -> Coded {
        self.refill();
        let (symbol, window) = self.take(table);
        if symbol.step() < END_OF_BLOCK.into() {
            let (zeros, value) = (symbol.step() - 1, symbol.value(window));
            return Coded::Value { zeros, value };
        }
        let mask = symbol.0 >> 16;
        let blocks = mask + 1 + ((window >> (64 - symbol.bits())) as u32 & mask);
        Coded::End { blocks }
    }

    #[inline(always)]
    pub fn bit(&mut self) -> bool {
        if self.count & 63 == 0 {
            self.refill();
        }
        let bit = self.window >> 63 == 1;
        self.window <<= 1;
        self.count = self.count.wrapping_sub(1);
        bit
    }

    /// Hands each AC coefficient to `store`, with its place in the zigzag. It follows
    /// [`dc`](Self::dc). Places from 64 to 127 come too, and mean nothing.
    #[inline(always)]
    pub fn ac(&mut self, table: &Table, mut store: impl FnMut(usize, i16)) {
        let mut place = 0;
        let mut is_last = |bits: &mut Self| {
            let (symbol, window) = bits.take(table);
            place += symbol.step();
            store(place % 128, symbol.value(window));
            place >= 63
        };
        while !is_last(self) {
            self.refill();
            if is_last(self) {
                break;
            }
        }
    }
}

#[cold]
fn last_bytes(data: &[u8], next: usize) -> [u8; 8] {
    std::array::from_fn(|byte| data.get(next + byte).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table whose only code is `length` zeros.
    fn table(length: usize, symbol: u8) -> Table {
        let mut bytes = [0; 17];
        (bytes[length - 1], bytes[16]) = (1, symbol);
        let mut table = Table::default();
        table.load(Codes::parse(&bytes).unwrap().0);
        table
    }

    #[test]
    fn a_code_of_any_length_can_end_a_block() {
        for length in 1..=16 {
            let (table, mut bits) = (table(length, 0), Bits::new(&[0; 20]));
            assert_eq!(bits.dc(&table), 0);
            bits.ac(&table, |place, _| assert!(place >= 64));
            assert_eq!(bits.spare_bytes(), Some(20 - (2 * length).div_ceil(8)));
        }
    }

    #[test]
    fn a_code_that_the_table_lacks_marks_the_data_as_damaged() {
        let mut bits = Bits::new(&[0xff; 20]);
        bits.dc(&table(3, 0));
        assert_eq!(bits.spare_bytes(), None);
    }
}
