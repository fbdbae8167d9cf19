// Kernels whose item is `V` values of their output.

template <int V>
struct Fill {
  Ref output;
  Float value;

  DEVICE void run(unsigned item) const {
    Floats<V> values;
    EACH(k) values[k] = value;
    output.store<V>(item * V, values);
  }
};
EXPORT_VECTOR(fill, Fill)

template <int V>
struct Copy {
  Ref input, output;
  Layout from, to;

  DEVICE void run(unsigned item) const {
    output.store<V>(to.place(item * V), input.load<V>(from.place(item * V)));
  }
};
EXPORT_VECTOR(copy, Copy)

template <int V>
struct Affine {
  Ref input, factor, term, residual, output;
  Layout broadcast;
  Int activation;

  DEVICE void run(unsigned item) const {
    unsigned at = item * V, small = broadcast.place(at);
    Floats<V> x = input.load<V>(at), rest = residual.load_or<V>(0.f, at);
    Floats<V> a = factor.load_or<V>(1.f, small), b = term.load_or<V>(0.f, small);
    EACH(k) x[k] = fmaf(x[k], a[k], b[k]) + rest[k];
    output.store<V>(at, activate(activation, x));
  }
};
EXPORT_VECTOR(affine, Affine)

template <int V>
struct ActivationGrad {
  Ref known, grad, output;
  Int activation;

  DEVICE void run(unsigned item) const {
    unsigned at = item * V;
    output.store<V>(at, activate_backward(activation, known.load<V>(at), grad.load<V>(at)));
  }
};
EXPORT_VECTOR(activation_grad, ActivationGrad)

template <int V>
struct Pixels {
  Ref bytes, output;
  Float scale[3], shift[3];

  DEVICE void run(unsigned item) const {
    Pack<unsigned char, V> pixels = bytes.as<Pack<unsigned char, V>>()[item];
    Floats<V> values;
    EACH(k) {
      unsigned channel = (item * V + k) % 3;
      float a = channel == 0 ? scale[0] : channel == 1 ? scale[1] : scale[2];
      float b = channel == 0 ? shift[0] : channel == 1 ? shift[1] : shift[2];
      values[k] = fmaf(pixels[k], a, b);
    }
    output.store<V>(item * V, values);
  }
};
EXPORT_VECTOR(pixels, Pixels)

// An index beyond the table gives NaN, since refusing it would mean reading from the card.
template <int V>
struct Embed {
  Ref indices, table, output;
  Int rows, channels;

  DEVICE void run(unsigned item) const {
    unsigned at = item * V, row = indices.index(at / channels);
    Ref found = row < rows ? table : Ref{0};
    output.store<V>(at, found.load_or<V>(not_a_number(), row * channels + at % channels));
  }
};
EXPORT_VECTOR(embed, Embed)

// Its item is one value of `grad`.
struct EmbedGrad {
  Ref indices, grad, table_grad;
  Int rows, channels;

  DEVICE void run(unsigned at) const {
    unsigned row = indices.index(at / channels);
    if (row < rows) atomic_add(table_grad.as<float>() + row * channels + at % channels, grad[at]);
  }
};
EXPORT(embed_grad, EmbedGrad)
