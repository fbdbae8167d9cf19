//! Cutting a convolution into blocks that fit the caches and keep every thread busy.
//!
//! Only what leaves the order of the sums alone may depend on the machine's caches.

use std::sync::LazyLock;

use crate::Isa;
use crate::tasks::Pieces;

/// Floats in one core's L2 cache.
pub(super) fn cache_floats() -> usize {
    static BYTES: LazyLock<usize> =
        LazyLock::new(|| l2_bytes().unwrap_or(1 << 20).clamp(256 << 10, 2 << 20));
    *BYTES / size_of::<f32>()
}

#[cfg(target_arch = "x86_64")]
fn l2_bytes() -> Option<usize> {
    let cache = raw_cpuid::CpuId::new()
        .get_cache_parameters()?
        .find(|cache| cache.level() == 2)?;
    Some(
        cache.associativity()
            * cache.physical_line_partitions()
            * cache.coherency_line_size()
            * cache.sets(),
    )
}

#[cfg(not(target_arch = "x86_64"))]
fn l2_bytes() -> Option<usize> {
    None
}

/// A matrix of outputs, cut into tasks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub rows: Pieces,
    pub columns: Pieces,
}

impl Grid {
    /// Reading a task's weights takes as long as multiplying this many more rows.
    const WEIGHTS_AS_ROWS: usize = 12;
    /// And reading its rows as long as this many more columns.
    const ROWS_AS_COLUMNS: usize = 16;

    /// The cut that finishes first, with `rows` cut at least as finely as they are, for each of
    /// `groups` such matrices.
    pub(super) fn new(isa: Isa, rows: Pieces, columns: usize, groups: usize) -> Self {
        let threads = rayon::current_num_threads();
        let of_shares = |shares: usize| {
            let is_narrow = shares > columns.div_ceil(isa.panel_width());
            let unit = if is_narrow {
                isa.lanes()
            } else {
                isa.panel_width()
            };
            let columns = Pieces::new(columns, unit, shares);
            let across = columns.count() * groups;
            let filled = (rows.count() * across).next_multiple_of(threads) / across;
            Self {
                rows: rows.recut(filled),
                columns,
            }
        };
        if rows.count() * groups >= 8 * threads {
            return of_shares(1);
        }
        let time = |grid: &Self| {
            let waves = (grid.tasks() * groups).div_ceil(threads);
            waves
                * (grid.rows.longest() + Self::WEIGHTS_AS_ROWS)
                * (grid.columns.longest() + Self::ROWS_AS_COLUMNS)
        };
        let grids = (1..=threads.min(columns.div_ceil(isa.lanes()))).map(of_shares);
        grids.min_by_key(time).expect("there is a column")
    }

    pub(super) fn tasks(&self) -> usize {
        self.rows.count() * self.columns.count()
    }
}

/// Into how many shares to cut the pixels of a weight gradient, so that with `blocks` blocks of
/// weights every thread has about as much to do.
pub(super) fn pixel_shares(blocks: usize) -> usize {
    let threads = rayon::current_num_threads();
    let is_even = |shares: &usize| {
        let tasks = blocks * shares;
        tasks.next_multiple_of(threads) * 9 <= tasks * 10
    };
    (1..threads).find(is_even).unwrap_or(threads)
}
