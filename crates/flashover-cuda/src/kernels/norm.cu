// Batch norm and group norm of `[outer, rows, channels]`. For a batch norm, `outer` is 1.

// Sums and sums of squares. About each channel's first value, they lose nothing to a large mean.
template <int V>
struct Moments {
  Ref input, partial_sums, partial_squares;
  Columns shape;
  Int is_centred;

  DEVICE void run(unsigned item) const {
    Chunk<V> part(shape, item);
    Floats<V> sums = {}, squares = {}, centre = {};
    if (is_centred) centre = input.load<V>(part.at(0));
    EACH_ROW(row, part) {
      Floats<V> x = input.load<V>(part.at(row));
      EACH(k) {
        float distance = x[k] - centre[k];
        sums[k] += distance;
        squares[k] = fmaf(distance, distance, squares[k]);
      }
    }
    part.write(partial_sums, sums);
    part.write(partial_squares, squares);
  }
};
EXPORT_VECTOR(moments, Moments)

// What a norm does to each channel.
struct Coefficients {
  Ref mean, inverse_std, scale, shift;

  DEVICE void set(unsigned at, float centre, float variance, float weight, float bias) const {
    float inverse = 1.f / sqrtf(variance);
    mean.set(at, centre);
    inverse_std.set(at, inverse);
    scale.set(at, weight * inverse);
    shift.set(at, bias - centre * weight * inverse);
  }
};

// Its item is a channel. Without `sums` it takes the running statistics, and else moves those on.
struct BatchNorm {
  Ref sums, squares, centre, joint_pixels, weight, bias;
  Ref old_mean, old_variance, new_mean, new_variance;
  Coefficients output;
  Float pixels, momentum, epsilon;

  DEVICE void run(unsigned at) const {
    float mean = old_mean[at], variance = old_variance[at];
    if (sums) {
      float count = joint_pixels ? joint_pixels[0] : (float)pixels, offset = sums[at] / count;
      mean = offset + (centre ? centre[at] : 0.f);
      variance = clamp(squares[at] / count - offset * offset, 0.f, infinity());
      float unbiased = variance * count / fmaxf(count - 1.f, 1.f);
      new_mean.set(at, old_mean[at] * (1.f - momentum) + mean * momentum);
      new_variance.set(at, old_variance[at] * (1.f - momentum) + unbiased * momentum);
    }
    output.set(at, mean, variance + epsilon, weight[at], bias[at]);
  }
};
EXPORT(batch_norm, BatchNorm)

// Its item is one channel of one image.
struct GroupNorm {
  Ref input, sums, squares, weight, bias;
  Coefficients output;
  Int pixels, channels, group_len;
  Float epsilon;

  DEVICE float channel_mean(unsigned at) const {
    return input[at / channels * pixels * channels + at % channels] + sums[at] / pixels;
  }

  DEVICE void run(unsigned at) const {
    unsigned first = at - at % group_len, end = first + group_len;
    float mean = 0.f, variance = 0.f;
    for (unsigned other = first; other < end; other++) mean += channel_mean(other) / group_len;
    for (unsigned other = first; other < end; other++) {
      float offset = sums[other] / pixels, distance = channel_mean(other) - mean;
      variance += (squares[other] / pixels - offset * offset + distance * distance) / group_len;
    }
    variance = clamp(variance, 0.f, infinity()) + epsilon;
    output.set(at, mean, variance, weight[at % channels], bias[at % channels]);
  }
};
EXPORT(group_norm, GroupNorm)

// The gradient before a norm's activation, from one or two terms of the gradient after it.
struct Upstream {
  // The activation's input is worked out again, unless its `output` is given.
  Ref grad, second_grad, output;
  Int activation;

  template <int V>
  DEVICE Floats<V> load(unsigned at, Floats<V> x, Floats<V> scale, Floats<V> shift) const {
    Floats<V> sum = grad.load<V>(at), more = second_grad.load_or<V>(0.f, at);
    EACH(k) {
      sum[k] += more[k];
      x[k] = fmaf(x[k], scale[k], shift[k]);
    }
    return activate_backward(activation, output ? output.load<V>(at) : x, sum);
  }
};

// The sums of that gradient, and of its products with the centred input. It may be `kept` too.
template <int V>
struct NormSums {
  Ref input;
  Coefficients norm;
  Upstream upstream;
  Ref kept, partial_sums, partial_products;
  Columns shape;

  DEVICE void run(unsigned item) const {
    Chunk<V> part(shape, item);
    Floats<V> mean = norm.mean.load<V>(part.own()), sums = {}, products = {};
    Floats<V> scale = norm.scale.load<V>(part.own()), shift = norm.shift.load<V>(part.own());
    EACH_ROW(row, part) {
      Floats<V> x = input.load<V>(part.at(row));
      Floats<V> grad = upstream.load<V>(part.at(row), x, scale, shift);
      if (kept) kept.store<V>(part.at(row), grad);
      EACH(k) {
        sums[k] += grad[k];
        products[k] = fmaf(grad[k], x[k] - mean[k], products[k]);
      }
    }
    part.write(partial_sums, sums);
    part.write(partial_products, products);
  }
};
EXPORT_VECTOR(norm_sums, NormSums)

// The part of the input's gradient that comes through the mean and the variance, as a `level` and
// a `slope` on the centred input. Its item is one of `[outer, channels]`.
struct NormSlopes {
  Ref sums, products, weight, inverse_std, joint_pixels, level, slope;
  Int channels, group_len;
  // `share` is 0 on a replica whose batch is no part of the joint one.
  Float count, share;

  DEVICE void run(unsigned at) const {
    unsigned first = at - at % group_len;
    float sum = 0.f, product = 0.f, inverse = inverse_std[at];
    for (unsigned other = first; other < first + group_len; other++) {
      sum += sums[other] * weight[other % channels];
      product += products[other] * weight[other % channels];
    }
    float factor = -share * inverse / (joint_pixels ? joint_pixels[0] : (float)count);
    level.set(at, sum * factor);
    slope.set(at, product * inverse * inverse * factor);
  }
};
EXPORT(norm_slopes, NormSlopes)

template <int V>
struct NormGrad {
  Ref input;
  Coefficients norm;
  Upstream upstream;
  Ref level, slope, output;
  Int image_len, channels;

  DEVICE void run(unsigned item) const {
    unsigned at = item * V, own = at / image_len * channels + at % channels;
    Floats<V> x = input.load<V>(at), mean = norm.mean.load<V>(own), scale = norm.scale.load<V>(own);
    Floats<V> grad = upstream.load<V>(at, x, scale, norm.shift.load<V>(own));
    Floats<V> a = slope.load_or<V>(0.f, own), b = level.load_or<V>(0.f, own);
    EACH(k) grad[k] = fmaf(grad[k], scale[k], fmaf(x[k] - mean[k], a[k], b[k]));
    output.store<V>(at, grad);
  }
};
EXPORT_VECTOR(norm_grad, NormGrad)
