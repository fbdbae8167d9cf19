// Attention from plain products, for what cuDNN's own does not cover.

// Between one of the `parts` of `[images, tokens, parts, heads, head_len]`, and
// `[windows of all images, heads, window_len, head_len]`. Its item is `V` values of the second.
template <int V>
struct Windows {
  Ref image, windows, order;
  Int tokens, window_len, parts, part, heads, head_len, joins;

  DEVICE void run(unsigned item) const {
    unsigned at = item * V, vector = at / head_len, head = vector / window_len % heads;
    unsigned place = vector / window_len / heads * window_len + vector % window_len;
    unsigned token = place - place % tokens + order.index(place % tokens);
    unsigned in_image = ((token * parts + part) * heads + head) * head_len + at % head_len;
    if (joins) {
      image.store<V>(in_image, windows.load<V>(at));
    } else {
      windows.store<V>(at, image.load<V>(in_image));
    }
  }
};
EXPORT_VECTOR(windows, Windows)

// Rows at length 1, for cosine attention.
struct Directions {
  Ref input, output, inverse_lengths;
  Int len;

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned start = row * len;
    float squares = 0.f;
    EACH_VALUE(at) squares += input[start + at] * input[start + at];
    float inverse = 1.f / clamp(sqrtf(warp_sum(squares)), 1e-12f, infinity());
    EACH_VALUE(at) output.set(start + at, input[start + at] * inverse);
    if (lane == 0) inverse_lengths.set(row, inverse);
  }
};
EXPORT_WARP(directions, Directions)

struct DirectionsGrad {
  Ref directions, inverse_lengths, grad, output;
  Int len;

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned start = row * len;
    float along = 0.f;
    EACH_VALUE(at) along += grad[start + at] * directions[start + at];
    along = warp_sum(along);
    EACH_VALUE(at) {
      float across = grad[start + at] - directions[start + at] * along;
      output.set(start + at, across * inverse_lengths[row]);
    }
  }
};
EXPORT_WARP(directions_grad, DirectionsGrad)

// Its item is a query of `[windows of all images, heads, queries, keys]`.
struct Softmax {
  Ref products, scales, bias, regions, probabilities;
  Int len, heads, windows, is_causal;

  DEVICE float score(unsigned row, unsigned key) const {
    unsigned query = row % len, head = row / len % heads, first = row / len / heads % windows * len;
    if (is_causal && key > query) return -infinity();
    float score = products[row * len + key] * scales[head];
    if (bias) score += bias[(head * len + key) * len + query];
    // Swin keeps the regions of a shifted window apart in this way.
    if (regions && regions.index(first + key) != regions.index(first + query)) score -= 100.f;
    return score;
  }

  DEVICE void run(unsigned row, unsigned lane) const {
    float most = -infinity(), sum = 0.f;
    EACH_VALUE(key) most = fmaxf(most, score(row, key));
    most = warp_max(most);
    EACH_VALUE(key) sum += expf(score(row, key) - most);
    sum = warp_sum(sum);
    EACH_VALUE(key) probabilities.set(row * len + key, expf(score(row, key) - most) / sum);
  }
};
EXPORT_WARP(softmax, Softmax)

struct SoftmaxGrad {
  Ref probabilities, grad, scales, of_scores, of_products;
  Int len, heads;

  DEVICE void run(unsigned row, unsigned lane) const {
    unsigned start = row * len;
    float expected = 0.f, scale = scales[row / len % heads];
    EACH_VALUE(key) expected += probabilities[start + key] * grad[start + key];
    expected = warp_sum(expected);
    EACH_VALUE(key) {
      float slope = probabilities[start + key] * (grad[start + key] - expected);
      if (of_scores) of_scores.set(start + key, slope);
      of_products.set(start + key, slope * scale);
    }
  }
};
EXPORT_WARP(softmax_grad, SoftmaxGrad)
