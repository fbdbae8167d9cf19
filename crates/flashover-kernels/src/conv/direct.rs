//! The output and the input's gradient as products of patches and weights.

use super::classes::Class;
use super::{Filter, Pairing, Source, patches};
use crate::Isa;
use crate::gemm::{Kind, Left, Offsets, Product};
use crate::lookahead::Span;
use crate::memory::{Scratch, Shared};
use crate::sink::Sink;
use crate::tasks::{self, shifted};

/// # Safety
/// `sink` has the shape that the class's lattices lie in, and `filter` was packed for the class.
pub(super) unsafe fn multiply(
    isa: Isa,
    class: &Class,
    source: &Source,
    filter: &Filter,
    sink: Sink,
) {
    let (patches, passes) = (&class.patches, filter.passes);
    if patches.rows() == 0 {
        return;
    }
    let (ins, outs) = (
        patches.channels / patches.groups,
        filter.width * patches.groups,
    );
    let source = &source.paired((filter.kind == Kind::Pairs).then_some(Pairing::Channels));
    let in_place = source.in_place().filter(|_| patches.is_source());
    let floats = |channels: usize| channels / filter.kind.values();
    let in_order: Vec<_> = (0..passes.longest()).collect();

    let counts = [filter.shares.count(), filter.rows.count(), patches.groups];
    tasks::for_each(counts, &|[share, row_block, group]| {
        let (rows, blocks) = (filter.rows.get(row_block), filter.shares.get(share));
        let offsets = class.places(rows.clone(), outs);
        let columns_of = |group: usize, first: usize, last: usize| {
            let start = group * filter.width;
            start + filter.columns.get(first).start..start + filter.columns.get(last).end
        };
        let (next_rows, next_group) = match group + 1 < patches.groups {
            true => (rows.clone(), group + 1),
            false => (filter.rows.get(row_block + 1), 0),
        };
        let next_block = [
            next_rows.clone(),
            columns_of(next_group, blocks.start, blocks.end - 1),
        ];
        let next_output = if class.is_dense() {
            sink.spans(outs, next_block)
        } else {
            Default::default()
        };
        let products = passes.count() * blocks.len();
        let (mut next_input, mut upcoming) = (Vec::new(), Vec::new());
        patches.add_spans(
            source,
            [next_rows, shifted(0..ins, next_group * ins)],
            &mut next_input,
        );

        // Sums that take several passes are kept in f32 until they are whole.
        let own = columns_of(group, blocks.start, blocks.end - 1);
        let is_staged = sink.is_narrow && passes.count() > 1;
        let mut staged = Scratch::new(usize::from(is_staged) * rows.len() * own.len());

        for pass in 0..passes.count() {
            let channels = shifted(passes.get(pass), group * ins);
            let depth = filter.depth(channels.len());
            let (band, depths);
            let left = if let Some((values, pitch)) = in_place {
                Left {
                    kind: filter.kind,
                    values: &values[rows.start * pitch + floats(channels.start)..],
                    rows: Offsets::Strided(pitch),
                    depths: Offsets::Listed(&in_order),
                }
            } else {
                let pitch = patches::pitch(floats(channels.len()));
                band = patches.band(isa, source, [rows.clone(), channels], pitch);
                depths = band.columns(depth / patches.taps().max(1));
                Left {
                    kind: filter.kind,
                    values: &band.values,
                    rows: Offsets::Listed(&band.origins),
                    depths: Offsets::Listed(&depths),
                }
            };
            let (mut pass_sink, mut placement) = (sink, Offsets::Listed(&offsets));
            if is_staged {
                pass_sink = Sink::plain(Shared::new(&mut staged), false);
                placement = Offsets::Strided(own.len());
            } else if pass + 1 < passes.count() {
                pass_sink = sink.unfinished();
            }
            pass_sink.accumulate |= pass > 0;
            for (nth, block) in blocks.clone().enumerate() {
                let index = pass * blocks.len() + nth;
                upcoming.clear();
                if products * patches.groups > 1 {
                    let (next, group) = if index + 1 < products {
                        (index + 1, group)
                    } else {
                        (0, next_group)
                    };
                    let next = [
                        group,
                        next / blocks.len(),
                        blocks.start + next % blocks.len(),
                    ];
                    upcoming.push(Span::new(filter.packed.as_ptr(), filter.place(next)));
                }
                upcoming.extend(next_input.iter().map(|span| span.part(index, products)));
                upcoming.extend(next_output.map(|span: Span| span.part(index, products)));
                let (columns, first) = (
                    columns_of(group, block, block),
                    usize::from(is_staged) * own.start,
                );
                let product = Product {
                    left,
                    panels: &filter.packed[filter.place([group, pass, block])],
                    rows: rows.len(),
                    depth,
                    columns: columns.start - first..columns.end - first,
                    placement,
                    upcoming: &upcoming,
                };
                // SAFETY: each task has its own rows and columns of the sink, or its own `staged`.
                // A band's lists ascend, and only later passes add to what is there.
                unsafe { product.write(isa, &pass_sink) };
            }
        }
        // SAFETY: the rows and columns are this task's own, and all are put before `finish`.
        unsafe {
            if is_staged {
                sink.put_all(isa, &offsets, own.clone(), &staged);
            }
            sink.finish(isa, &offsets, own);
        }
    });
}
