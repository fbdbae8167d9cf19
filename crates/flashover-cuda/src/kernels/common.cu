// The kernels' parameters, loads and stores of any type, and the activations.

typedef unsigned long long Word;

// Most kernels take `V` neighbouring values at a time: 8 where the shapes allow it, and else 1.
#define EXPORT_VECTOR(name, Kernel) EXPORT(name##_1, Kernel<1>) EXPORT(name##_8, Kernel<8>)
#define EXPORT_WARP_VECTOR(name, Kernel) \
  EXPORT_WARP(name##_1, Kernel<1>) EXPORT_WARP(name##_8, Kernel<8>)
#define EACH(k) UNROLL for (int k = 0; k < V; k++)

struct alignas(8) Int {
  unsigned value;
  DEVICE operator unsigned() const { return value; }
};

struct alignas(8) Float {
  float value;
  DEVICE operator float() const { return value; }
};

// Aligned, so that it moves in the widest loads and stores.
template <typename T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T values[V];
  DEVICE T& operator[](int k) { return values[k]; }
  DEVICE T operator[](int k) const { return values[k]; }
};

template <int V>
using Floats = Pack<float, V>;

DEVICE float not_a_number() { return from_bits(0x7fc00000); }
DEVICE float infinity() { return from_bits(0x7f800000); }

// To the nearest, and a tie to the even one.
DEVICE unsigned short to_bf16(float value) {
  unsigned bits = to_bits(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

enum Type { F32, F16, BF16, I32 };

// Some values, or none. The top byte of the address has their type, and a flag if the address is
// that of their address: a recorded graph so reaches memory that changes from run to run.
struct Ref {
  Word word;

  DEVICE explicit operator bool() const { return word != 0; }
  DEVICE unsigned type() const { return word >> 56 & 3; }

  template <typename T>
  DEVICE T* as() const {
    Word address = word << 8 >> 8;
    return (T*)(word >> 60 ? *(const Word*)address : address);
  }

  // `at` is a multiple of `V`.
  template <int V>
  DEVICE Floats<V> load(unsigned at) const {
    if (type() == F32) return as<Floats<V>>()[at / V];
    Pack<unsigned short, V> bits = as<Pack<unsigned short, V>>()[at / V];
    Floats<V> values;
    if (type() == F16) {
      EACH(k) values[k] = from_f16(bits[k]);
    } else {
      EACH(k) values[k] = from_bits((unsigned)bits[k] << 16);
    }
    return values;
  }

  template <int V>
  DEVICE Floats<V> load_or(float missing, unsigned at) const {
    if (word) return load<V>(at);
    Floats<V> values;
    EACH(k) values[k] = missing;
    return values;
  }

  template <int V>
  DEVICE void store(unsigned at, Floats<V> values) const {
    if (type() == F32) {
      as<Floats<V>>()[at / V] = values;
      return;
    }
    Pack<unsigned short, V> bits;
    if (type() == F16) {
      EACH(k) bits[k] = to_f16(values[k]);
    } else {
      EACH(k) bits[k] = to_bf16(values[k]);
    }
    as<Pack<unsigned short, V>>()[at / V] = bits;
  }

  DEVICE float operator[](unsigned at) const { return load<1>(at)[0]; }
  DEVICE void set(unsigned at, float value) const { store<1>(at, {{value}}); }
  DEVICE unsigned index(unsigned at) const { return as<unsigned>()[at]; }
};

constexpr unsigned AXES = 8;

// From a value's number to its place in memory. The axes go from the innermost outwards.
struct Layout {
  Int start, rank, lens[AXES], strides[AXES];

  DEVICE unsigned place(unsigned number) const {
    unsigned at = start;
    UNROLL for (unsigned axis = 0; axis < AXES; axis++) {
      if (axis + 1 >= rank) return at + number * strides[axis];
      at += number % lens[axis] * strides[axis];
      number /= lens[axis];
    }
    return at;
  }
};

enum Activation { IDENTITY, RELU, RELU6, SIGMOID, SILU, HARDSIGMOID, HARDSWISH, GELU, TANH };

// Unlike `fminf` and `fmaxf` it keeps a NaN, which shows that a run has diverged.
DEVICE float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
DEVICE float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }
DEVICE float normal_cdf(float x) { return 0.5f * (1.f + erff(x * 0.70710678f)); }

template <int V>
DEVICE Floats<V> activate(unsigned activation, Floats<V> x) {
  switch (activation) {
    case RELU: EACH(k) x[k] = x[k] < 0.f ? 0.f : x[k]; break;
    case RELU6: EACH(k) x[k] = clamp(x[k], 0.f, 6.f); break;
    case SIGMOID: EACH(k) x[k] = sigmoid(x[k]); break;
    case SILU: EACH(k) x[k] *= sigmoid(x[k]); break;
    case HARDSIGMOID: EACH(k) x[k] = clamp(x[k] + 3.f, 0.f, 6.f) * (1.f / 6.f); break;
    case HARDSWISH: EACH(k) x[k] *= clamp(x[k] + 3.f, 0.f, 6.f) * (1.f / 6.f); break;
    case GELU: EACH(k) x[k] *= normal_cdf(x[k]); break;
    case TANH: EACH(k) x[k] = tanhf(x[k]); break;
  }
  return x;
}

// The gradient of the input `x`. For the ReLUs, `x` may be the output too.
template <int V>
DEVICE Floats<V> activate_backward(unsigned activation, Floats<V> x, Floats<V> grad) {
  switch (activation) {
    case RELU: EACH(k) grad[k] = x[k] <= 0.f ? 0.f : grad[k]; break;
    case RELU6: EACH(k) grad[k] = x[k] <= 0.f || x[k] >= 6.f ? 0.f : grad[k]; break;
    case SIGMOID:
      EACH(k) {
        float gate = sigmoid(x[k]);
        grad[k] *= gate * (1.f - gate);
      }
      break;
    case SILU:
      EACH(k) {
        float gate = sigmoid(x[k]);
        grad[k] *= gate * (1.f + x[k] * (1.f - gate));
      }
      break;
    case HARDSIGMOID: EACH(k) grad[k] *= x[k] <= -3.f || x[k] >= 3.f ? 0.f : 1.f / 6.f; break;
    case HARDSWISH:
      EACH(k) grad[k] *= x[k] <= -3.f ? 0.f : x[k] >= 3.f ? 1.f : x[k] * (1.f / 3.f) + 0.5f;
      break;
    case GELU:
      EACH(k) grad[k] *= normal_cdf(x[k]) + x[k] * expf(-0.5f * x[k] * x[k]) * 0.39894228f;
      break;
    case TANH:
      EACH(k) {
        float output = tanhf(x[k]);
        grad[k] *= 1.f - output * output;
      }
      break;
  }
  return grad;
}
