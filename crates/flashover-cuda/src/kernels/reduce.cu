// Sums down the columns of `[outer, rows, columns]`, in two stages and in a fixed order.
//
// In the first, an item sums every `chunks`-th row of `V` columns, so that neighbouring threads
// read neighbouring values. It writes `[outer, columns, chunks]`, whose rows `Total` then sums.

struct Columns {
  Int rows, columns, chunks;
};

// One item's share of them.
template <int V>
struct Chunk {
  Columns of;
  unsigned outer, chunk, column;

  DEVICE Chunk(Columns of, unsigned item) : of(of) {
    unsigned across = of.columns / V;
    column = item % across * V;
    chunk = item / across % of.chunks;
    outer = item / across / of.chunks;
  }

  DEVICE unsigned at(unsigned row) const { return (outer * of.rows + row) * of.columns + column; }
  // The place of its columns in `[outer, columns]`.
  DEVICE unsigned own() const { return outer * of.columns + column; }

  DEVICE void write(Ref partial, Floats<V> sums) const {
    EACH(k) partial.set((own() + k) * of.chunks + chunk, sums[k]);
  }
};

#define EACH_ROW(row, part) \
  UNROLL_4 for (unsigned row = part.chunk; row < part.of.rows; row += part.of.chunks)

template <int V>
struct ColumnSums {
  Ref input, factor, partial;
  Columns shape;

  DEVICE void run(unsigned item) const {
    Chunk<V> part(shape, item);
    Floats<V> sums = {};
    EACH_ROW(row, part) {
      Floats<V> x = input.load<V>(part.at(row)), y = factor.load_or<V>(1.f, part.at(row));
      EACH(k) sums[k] = fmaf(x[k], y[k], sums[k]);
    }
    part.write(partial, sums);
  }
};
EXPORT_VECTOR(column_sums, ColumnSums)

// Its item is a row of `len` values, in `input` and perhaps in a `second` one.
struct Total {
  Ref input, output, second_input, second_output;
  Int len;
  Float factor;

  DEVICE void sum(Ref from, Ref to, unsigned row, unsigned lane) const {
    float total = 0.f;
    UNROLL_4 for (unsigned at = lane; at < len; at += LANES) total += from[row * len + at];
    total = warp_sum(total);
    if (lane == 0) to.set(row, total * factor);
  }

  DEVICE void run(unsigned row, unsigned lane) const {
    sum(input, output, row, lane);
    if (second_input) sum(second_input, second_output, row, lane);
  }
};
EXPORT_WARP(total, Total)
