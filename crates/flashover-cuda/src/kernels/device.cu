// What the kernels need of a card. Tests give the host's own version of this file.
//
// A kernel is a struct of 8-byte fields with a method `run`. It works on one item with one thread,
// or with the lanes of a warp. It shares no memory and waits for no other item.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")

constexpr unsigned LANES = 32;

DEVICE float warp_sum(float value) {
  UNROLL for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

DEVICE float warp_max(float value) {
  UNROLL for (int step = 16; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
  }
  return value;
}

DEVICE void atomic_add(float* sum, float term) { atomicAdd(sum, term); }
DEVICE float from_bits(unsigned bits) { return __uint_as_float(bits); }
DEVICE unsigned to_bits(float value) { return __float_as_uint(value); }

// In PTX, since NVRTC comes without the toolkit's `cuda_fp16.h`.
DEVICE float from_f16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned short to_f16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#define EXPORT(name, Kernel)                                              \
  extern "C" __global__ void name(const Kernel kernel, unsigned items) {  \
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x;                \
    if (item < items) kernel.run(item);                                   \
  }

// A block holds whole warps, so all lanes of one take the same branch here.
#define EXPORT_WARP(name, Kernel)                                                \
  extern "C" __global__ void name(const Kernel kernel, unsigned items) {         \
    unsigned item = blockIdx.x * (blockDim.x / LANES) + threadIdx.x / LANES;     \
    if (item < items) kernel.run(item, threadIdx.x % LANES);                     \
  }
