// One launch over many arrays of f32, each with an entry in a table. An item is a piece of one.

constexpr unsigned PIECE = 1024;

template <typename Rule>
struct Many {
  struct Entry {
    Int first_item, len;
    Rule rule;
  };
  const Entry* entries;
  Int count;
  // Gets the sum of what the rule returns for each piece.
  float* sums;

  DEVICE void run(unsigned item, unsigned lane) const {
    unsigned low = 0, high = count;
    while (high - low > 1) {
      unsigned middle = (low + high) / 2;
      (entries[middle].first_item <= item ? low : high) = middle;
    }
    const Entry own = entries[low];
    unsigned start = (item - own.first_item) * PIECE;
    unsigned end = own.len - start < PIECE ? (unsigned)own.len : start + PIECE;
    float sum = 0.f;
    UNROLL_4 for (unsigned at = start + lane; at < end; at += LANES) sum += own.rule.apply(at);
    if (!sums) return;
    sum = warp_sum(sum);
    if (lane == 0) sums[item] = sum;
  }
};

struct Squares {
  const float* values;

  DEVICE float apply(unsigned at) const { return values[at] * values[at]; }
};
EXPORT_WARP(squares, Many<Squares>)

// `a x + b y`, within `bound` of 0. Given the squared norm `squares`, it is clipped to `max_norm`.
struct Mix {
  const float *x, *y, *squares;
  float* output;
  Float a, b, bound, max_norm;

  DEVICE float apply(unsigned at) const {
    float value = (x ? a * x[at] : 0.f) + (y ? b * y[at] : 0.f);
    float factor = squares ? max_norm / (sqrtf(*squares) + 1e-6f) : 1.f;
    output[at] = clamp(factor < 1.f ? value * factor : value, -bound, bound);
    return 0.f;
  }
};
EXPORT_WARP(mix, Many<Mix>)

enum Method { SGD, ADAM, RMS_PROP };

// An optimizer's step, into new arrays. A buffer that is not there yet is zeros.
struct Update {
  const float *weights, *grads, *buffers[2];
  float *new_weights, *new_buffers[2];
  Int method;
  // Decay goes into the gradient, or is a factor that `keeps` so much of each weight.
  Float lr, decay, keeps, momentum, settings[4];

  DEVICE float apply(unsigned at) const {
    float grad = grads[at] + weights[at] * decay, direction = grad;
    float first = buffers[0] ? buffers[0][at] : 0.f, second = buffers[1] ? buffers[1][at] : 0.f;
    if (method == SGD && new_buffers[0]) {
      float dampening = settings[0], is_nesterov = settings[1];
      first = first * momentum + grad * (1.f - dampening);
      direction = is_nesterov != 0.f ? grad + first * momentum : first;
    } else if (method == ADAM) {
      float new_share = settings[0], new_square_share = settings[1];
      float root_of_correction = settings[2], epsilon = settings[3];
      first += (grad - first) * new_share;
      second += (grad * grad - second) * new_square_share;
      direction = first / (sqrtf(second) / root_of_correction + epsilon);
    } else if (method == RMS_PROP) {
      float new_square_share = settings[0], epsilon = settings[1];
      first += (grad * grad - first) * new_square_share;
      direction = grad / (sqrtf(first) + epsilon);
      if (new_buffers[1]) direction = second = second * momentum + direction;
    }
    new_weights[at] = weights[at] * keeps - direction * lr;
    if (new_buffers[0]) new_buffers[0][at] = first;
    if (new_buffers[1]) new_buffers[1][at] = second;
    return 0.f;
  }
};
EXPORT_WARP(update, Many<Update>)
