// In place of the package's intrinsics.cuh: the same steps for a host compiler, and what CUDA
// gives every kernel without being asked. threads.c has the rest.

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static

struct Coordinates { u32 x; };

extern "C" {
extern Coordinates threadIdx, blockIdx;
void __syncthreads();
u64 shuffle_xor(u64 bits, int mask);
bool may_access(const void* address, u64 size, u64 alignment, bool writes);
u16 pack_f16(f32 value);
f32 unpack_f16(u16 word);
#if __CUDA_ARCH__ >= 800
f32 round_bf16(f32 value);
#endif

#define EXACT(name) f32 name##f(f32); f64 name(f64);
EXACT(fabs) EXACT(sqrt) EXACT(floor) EXACT(ceil) EXACT(trunc) EXACT(rint)
f32 fmaf(f32, f32, f32);
f64 fma(f64, f64, f64);
f32 fmodf(f32, f32);
f64 fmod(f64, f64);
}

// CUDA promises its other functions only to an ULP or two, even where the true result is an f64.
// So these are glibc's moved by one ULP, but for the special cases that CUDA documents. There are
// no f32 forms, since a kernel must never call one.
inline bool is_special(f64 x) { return x == 0 || x - x != 0; }

inline f64 perturbed(f64 result, f64 x, f64 y = 1) {
  if (is_special(result) || is_special(x) || is_special(y)) return result;
  const u64 bits = bit_cast<u64>(result);
  const bool away = (bit_cast<u64>(x) * 0x9E3779B97F4A7C15ull >> 63) && bits << 1 < 0xFFDull << 52;
  return bit_cast<f64>(away || bits << 1 == 2 ? bits + 1 : bits - 1);
}

#define UNARY(name) \
  f64 glibc_##name(f64) asm(#name); \
  inline f64 name(f64 x) { return perturbed(glibc_##name(x), x); }
#define BINARY(name) \
  f64 glibc_##name(f64, f64) asm(#name); \
  inline f64 name(f64 x, f64 y) { return perturbed(glibc_##name(x, y), x, y); }
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(hypot) BINARY(atan2)

template <class T> T __shfl_xor_sync(u32, T value, int mask) {
  u64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shuffle_xor(bits, mask);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> T read(const T* from) {
  return may_access(from, sizeof(T), alignof(T), false) ? *from : T();
}

template <class T> void write(T* to, T value) {
  if (may_access(to, sizeof(T), alignof(T), true)) *to = value;
}
