// The types and functions that every generated kernel uses.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

template <class To, class From> __device__ inline To bit_cast(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

#include "intrinsics.cuh"

// NaN wins, and -0 is below +0. Equal values differ at most in the sign of zero.
template <class T> struct Word { typedef T Type; };
template <> struct Word<f32> { typedef u32 Type; };
template <> struct Word<f64> { typedef u64 Type; };

template <class T> __device__ inline T maximum(T a, T b) {
  typedef typename Word<T>::Type W;
  return a == b ? bit_cast<T, W>(bit_cast<W>(a) & bit_cast<W>(b)) : a > b || a != a ? a : b;
}

template <class T> __device__ inline T minimum(T a, T b) {
  typedef typename Word<T>::Type W;
  return a == b ? bit_cast<T, W>(bit_cast<W>(a) | bit_cast<W>(b)) : a < b || a != a ? a : b;
}

template <class Unsigned> __device__ inline Unsigned power(Unsigned base, Unsigned exponent) {
  Unsigned result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

// For long code that seldom runs, which an unrolled loop should not repeat.
template <class Function, class... Operands>
__device__ __attribute__((noinline)) f64 out_of_line(Function function, Operands... operands) {
  return function(operands...);
}

// A chunk is the neighbouring elements that one thread takes together.
template <class T, int LANES> struct alignas(sizeof(T) * LANES < 16 ? sizeof(T) * LANES : 16) Chunk {
  T lane[LANES];
};

template <int LANES, class T> __device__ inline Chunk<T, LANES> load(const T* from) {
  return read((const Chunk<T, LANES>*)from);
}

template <int LANES, class T, class Offset>
__device__ inline Chunk<T, LANES> load(const T* from, Offset stride) {
  Chunk<T, LANES> chunk;
#pragma unroll
  for (int k = 0; k < LANES; ++k) chunk.lane[k] = read(from + k * stride);
  return chunk;
}

template <int LANES, class T> __device__ inline void store(T* to, const Chunk<T, LANES>& chunk) {
  write((Chunk<T, LANES>*)to, chunk);
}

template <int LANES, class T, class Offset>
__device__ inline void store(T* to, const Chunk<T, LANES>& chunk, Offset stride) {
#pragma unroll
  for (int k = 0; k < LANES; ++k) write(to + k * stride, chunk.lane[k]);
}

// A team is TEAM neighbouring threads, which sweep one part of one row between them.
struct Extent {
  i64 rows, parts, chunks;
};

// A thread's row and part. It takes the chunks `first`, `first + step`, ... of its row.
template <int TEAM, class Index> struct Place {
  Index row, part, first, step;
  bool leads;

  __device__ Place(const Extent& extent, Index thread) {
    const Index team = thread / TEAM, member = thread % TEAM, rows = (Index)extent.rows;
    part = team < rows ? 0 : team / rows;
    row = team - part * rows;
    // The last block may have unused teams. They get no chunk, but must reach every barrier.
    const bool needed = part < (Index)extent.parts;
    first = needed ? part * TEAM + member : (Index)extent.chunks;
    step = (Index)extent.parts * TEAM;
    leads = needed && member == 0;
  }
};

template <int THREADS, class T, class Combine>
__device__ inline T fold_in_warp(T value, Combine combine) {
#pragma unroll
  for (int apart = 1; apart < THREADS; apart *= 2)
    value = combine(value, (T)__shfl_xor_sync(~0u, +value, apart));
  return value;
}

// Give every thread of a team the fold of all their values. Each call has a `Combine` of its own,
// and so shared memory of its own, which is why one barrier is enough.
template <int TEAM, class T, class Combine>
__device__ inline T fold_team(T value, Combine combine) {
  if constexpr (TEAM <= 32) {
    return fold_in_warp<TEAM>(value, combine);
  } else {
    constexpr int WARPS = TEAM / 32;
    __shared__ T of_warp[32];
    value = fold_in_warp<32>(value, combine);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return fold_in_warp<WARPS>(of_warp[threadIdx.x / TEAM * WARPS + threadIdx.x % WARPS], combine);
  }
}

// The sum of the values of the earlier threads among THREADS. `total` becomes that of them all.
template <int THREADS> __device__ inline f64 scan_in_warp(f64& total) {
  f64 before = 0;
#pragma unroll
  for (int apart = 1; apart < THREADS; apart *= 2) {
    const f64 other = __shfl_xor_sync(~0u, total, apart);
    if (threadIdx.x & apart) before += other;
    total += other;
  }
  return before;
}

// Replace the terms of a row that a team holds with their running sums.
template <int TEAM, int UNROLL, int LANES>
__device__ inline void scan_team(f64 (&terms)[UNROLL][LANES]) {
  f64 carry = 0;
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
#pragma unroll
    for (int k = 1; k < LANES; ++k) terms[u][k] += terms[u][k - 1];
    f64 total = terms[u][LANES - 1];
    f64 before = scan_in_warp<(TEAM < 32 ? TEAM : 32)>(total);
    if constexpr (TEAM > 32) {
      constexpr int WARPS = TEAM / 32;
      __shared__ f64 of_warp[32], before_warp[32];
      const int warp = threadIdx.x / 32, first = threadIdx.x / TEAM * WARPS;
      if (threadIdx.x % 32 == 0) of_warp[warp] = total;
      __syncthreads();
      total = of_warp[first + threadIdx.x % WARPS];
      const f64 earlier = scan_in_warp<WARPS>(total);
      if (threadIdx.x % 32 == warp - first) before_warp[warp] = earlier;
      __syncthreads();
      before += before_warp[warp];
    }
#pragma unroll
    for (int k = 0; k < LANES; ++k) terms[u][k] += carry + before;
    carry += total;
  }
}
