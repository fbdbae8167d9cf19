// Kernels whose item is a row of `len` values, which a warp works on.

#define EACH_PACK(at) for (unsigned at = lane * V; at < len; at += LANES * V)
#define EACH_VALUE(at) for (unsigned at = lane; at < len; at += LANES)

template <int V>
struct LayerNorm {
  Ref input, weight, bias, output, means, inverse_stds;
  Int len;
  Float epsilon;

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned start = row * len;
    float sum = 0.f, squares = 0.f;
    EACH_PACK(at) {
      Floats<V> x = input.load<V>(start + at);
      EACH(k) sum += x[k];
    }
    float mean = warp_sum(sum) / len;
    EACH_PACK(at) {
      Floats<V> x = input.load<V>(start + at);
      EACH(k) squares += (x[k] - mean) * (x[k] - mean);
    }
    float inverse = 1.f / sqrtf(warp_sum(squares) / len + epsilon);
    EACH_PACK(at) {
      Floats<V> x = input.load<V>(start + at), a = weight.load<V>(at), b = bias.load<V>(at);
      EACH(k) x[k] = fmaf((x[k] - mean) * inverse, a[k], b[k]);
      output.store<V>(start + at, x);
    }
    if (lane == 0) {
      means.set(row, mean);
      inverse_stds.set(row, inverse);
    }
  }
};
EXPORT_WARP_VECTOR(layer_norm, LayerNorm)

template <int V>
struct LayerNormGrad {
  Ref input, weight, means, inverse_stds, grad, output;
  Int len;

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned start = row * len;
    float mean = means[row], inverse = inverse_stds[row], sum = 0.f, product = 0.f;
    EACH_PACK(at) {
      Floats<V> x = input.load<V>(start + at), g = grad.load<V>(start + at), a = weight.load<V>(at);
      EACH(k) {
        sum += g[k] * a[k];
        product += g[k] * a[k] * (x[k] - mean);
      }
    }
    float level = warp_sum(sum) / len, slope = warp_sum(product) * inverse * inverse / len;
    EACH_PACK(at) {
      Floats<V> x = input.load<V>(start + at), g = grad.load<V>(start + at), a = weight.load<V>(at);
      EACH(k) g[k] = (g[k] * a[k] - level - (x[k] - mean) * slope) * inverse;
      output.store<V>(start + at, g);
    }
  }
};
EXPORT_WARP_VECTOR(layer_norm_grad, LayerNormGrad)

// The first stage of the parameters' gradients. Its item is a chunk of columns, not a row.
template <int V>
struct LayerNormSums {
  Ref input, means, inverse_stds, grad, partial_weight, partial_bias;
  Columns shape;

  DEVICE void run(unsigned item) const {
    Chunk<V> part(shape, item);
    Floats<V> of_weight = {}, of_bias = {};
    EACH_ROW(row, part) {
      Floats<V> x = input.load<V>(part.at(row)), g = grad.load<V>(part.at(row));
      float mean = means[row], inverse = inverse_stds[row];
      EACH(k) {
        of_weight[k] = fmaf(g[k], (x[k] - mean) * inverse, of_weight[k]);
        of_bias[k] += g[k];
      }
    }
    part.write(partial_weight, of_weight);
    part.write(partial_bias, of_bias);
  }
};
EXPORT_VECTOR(layer_norm_sums, LayerNormSums)

// Each row's loss, and its gradient for a mean over `rows`. A label beyond the classes gives NaN.
struct CrossEntropy {
  Ref logits, targets, losses, slopes;
  Int len, rows;

  DEVICE float target(unsigned row, unsigned at) const {
    if (targets.type() != I32) return targets[row * len + at];
    unsigned label = targets.index(row);
    return label >= len ? not_a_number() : label == at ? 1.f : 0.f;
  }

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned start = row * len;
    float most = -infinity(), sum = 0.f, mass = 0.f, loss = 0.f;
    EACH_VALUE(at) most = fmaxf(most, logits[start + at]);
    most = warp_max(most);
    EACH_VALUE(at) {
      sum += expf(logits[start + at] - most);
      mass += target(row, at);
    }
    float log_sum = logf(warp_sum(sum));
    mass = warp_sum(mass);
    EACH_VALUE(at) {
      float log_probability = logits[start + at] - most - log_sum, wanted = target(row, at);
      // A class that a logit of minus infinity rules out costs nothing unless it is right.
      if (wanted != 0.f) loss -= wanted * log_probability;
      if (slopes) slopes.set(start + at, (expf(log_probability) * mass - wanted) / rows);
    }
    loss = warp_sum(loss);
    if (lane == 0) losses.set(row, loss);
  }
};
EXPORT_WARP(cross_entropy, CrossEntropy)

// 1 if the label is among the `k` largest logits. Of equal ones the first ranks higher, and a row
// with a NaN is wrong.
struct TopK {
  Ref logits, labels, hits;
  Int len, k;

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned label = labels.index(row);
    float own = label < len ? logits[row * len + label] : not_a_number(), ahead = 0.f;
    EACH_VALUE(at) {
      float other = logits[row * len + at];
      if (other > own || (other == own && at < label)) ahead += 1.f;
      if (other != other || own != own) ahead = infinity();
    }
    ahead = warp_sum(ahead);
    if (lane == 0) hits.set(row, ahead < k ? 1.f : 0.f);
  }
};
EXPORT_WARP(top_k, TopK)
