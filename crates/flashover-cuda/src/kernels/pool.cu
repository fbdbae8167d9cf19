// Pools and resizing. An item is `V` channels of a pixel that is written. It only gathers, so a
// backward pass is given the transposed taps.

// Along one axis, the taps of place `i` are those from `starts[i]` up to `starts[i + 1]`.
struct Taps {
  Ref starts, places, weights;
  Int from_len, to_len;
};

struct Gather {
  Taps down, across;
  Int channels;

  DEVICE unsigned pixel(unsigned at) const { return at / channels % (down.to_len * across.to_len); }

  // Calls `visit` with each tap's place in memory, its pixel in its image, and its weight.
  template <typename Visit>
  DEVICE void each_tap(unsigned at, Visit visit) const {
    unsigned y = pixel(at) / across.to_len, x = pixel(at) % across.to_len;
    unsigned first = at / channels / (down.to_len * across.to_len) * down.from_len * across.from_len;
    for (unsigned row = down.starts.index(y); row < down.starts.index(y + 1); row++) {
      for (unsigned tap = across.starts.index(x); tap < across.starts.index(x + 1); tap++) {
        unsigned source = down.places.index(row) * across.from_len + across.places.index(tap);
        float weight = down.weights[row] * across.weights[tap];
        visit((first + source) * channels + at % channels, source, weight);
      }
    }
  }
};

template <int V>
struct Resample {
  Ref input, output;
  Gather gather;

  DEVICE void run(unsigned item) const {
    Floats<V> sums = {};
    gather.each_tap(item * V, [&](unsigned at, unsigned, float weight) {
      Floats<V> x = input.load<V>(at);
      EACH(k) sums[k] = fmaf(x[k], weight, sums[k]);
    });
    output.store<V>(item * V, sums);
  }
};
EXPORT_VECTOR(resample, Resample)

// With the pixel where each largest value first stands. NaN counts as the largest.
template <int V>
struct MaxPool {
  Ref input, output, sources;
  Gather gather;

  DEVICE void run(unsigned item) const {
    Floats<V> most;
    Pack<unsigned, V> where;
    EACH(k) {
      most[k] = -infinity();
      where[k] = ~0u;
    }
    gather.each_tap(item * V, [&](unsigned at, unsigned source, float) {
      Floats<V> x = input.load<V>(at);
      EACH(k) {
        if (x[k] > most[k] || x[k] != x[k] || where[k] == ~0u) {
          most[k] = x[k];
          where[k] = source;
        }
      }
    });
    output.store<V>(item * V, most);
    if (sources) sources.as<Pack<unsigned, V>>()[item] = where;
  }
};
EXPORT_VECTOR(max_pool, MaxPool)

template <int V>
struct MaxPoolGrad {
  Ref grad, sources, output;
  Gather gather;

  DEVICE void run(unsigned item) const {
    Floats<V> sums = {};
    unsigned own = gather.pixel(item * V);
    gather.each_tap(item * V, [&](unsigned at, unsigned, float) {
      Floats<V> g = grad.load<V>(at);
      Pack<unsigned, V> where = sources.as<Pack<unsigned, V>>()[at / V];
      EACH(k) sums[k] += where[k] == own ? g[k] : 0.f;
    });
    output.store<V>(item * V, sums);
  }
};
EXPORT_VECTOR(max_pool_grad, MaxPoolGrad)
