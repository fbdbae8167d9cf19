// The host's version of `device.cu`. A warp has one lane here, and items run one after the other.

#include <math.h>
#include <string.h>

#include <map>
#include <string>

#define DEVICE inline
#define UNROLL
#define UNROLL_4

constexpr unsigned LANES = 1;

inline float warp_sum(float value) { return value; }
inline float warp_max(float value) { return value; }
inline void atomic_add(float* sum, float term) { *sum += term; }

inline float from_bits(unsigned bits) {
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

inline unsigned to_bits(float value) {
  unsigned bits;
  memcpy(&bits, &value, 4);
  return bits;
}

extern "C" float from_f16(unsigned short bits);
extern "C" unsigned short to_f16(float value);

struct Exported {
  size_t bytes;
  bool has_warps;
  void (*run)(const void* kernel, unsigned item);
};

static std::map<std::string, Exported> exported;

#define REGISTER(name, Kernel, has_warps, ...)                                          \
  static auto name##_entry = exported[#name] = {                                        \
      sizeof(Kernel), has_warps,                                                        \
      [](const void* kernel, unsigned item) { ((const Kernel*)kernel)->run(__VA_ARGS__); }};
#define EXPORT(name, Kernel) REGISTER(name, Kernel, false, item)
#define EXPORT_WARP(name, Kernel) REGISTER(name, Kernel, true, item, 0)

#include "common.cu"
#include "elementwise.cu"
#include "reduce.cu"
#include "norm.cu"
#include "rows.cu"
#include "attention.cu"
#include "pool.cu"
#include "many.cu"

// Whether there is such a kernel, with so many fields and of this kind. If so, it has run.
extern "C" bool launch(const char* name, const Word* words, size_t count, unsigned items, bool has_warps) {
  auto found = exported.find(name);
  if (found == exported.end()) return false;
  Exported kernel = found->second;
  if (kernel.bytes != count * sizeof(Word) || kernel.has_warps != has_warps) return false;
  // From the last, so that a kernel which relies on the order of its items goes wrong.
  while (items-- > 0) kernel.run(words, items);
  return true;
}
