// Instructions of sm_80 that C++ has no words for.
//
// In the matrix instructions a lane is (quad, member) = (lane / 4, lane % 4). Its four sums are rows quad and quad + 8
// of the result, each at columns 2 * member and the next.
#pragma once

#include <cuda_runtime.h>

namespace ntx::detail::cuda {

inline __device__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// `from` is global memory that the kernel does not change.
inline __device__ float load_if(bool wanted, const float* from, float otherwise) {
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.f32 %0, [%1];}"
      : "+f"(otherwise)
      : "l"(from), "r"(unsigned{wanted}));
  return otherwise;
}

/// `to` is global memory that the kernel does not read.
inline __device__ void store_or_add(bool stores, bool adds, float* to, float value) {
  asm volatile(
      "{.reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0; @p st.global.f32 [%0], %1; "
      "@q red.global.add.f32 [%0], %1;}" ::"l"(to),
      "f"(value), "r"(unsigned{stores}), "r"(unsigned{adds}));
}

/// Starts a copy of 16 aligned bytes into shared memory.
inline __device__ void copy_async(unsigned to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}
inline __device__ void copy_async(void* to, const void* from) { copy_async(shared_address(to), from); }

inline __device__ void copy_async_if(bool wanted, void* to, const void* from) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(shared_address(to)),
      "l"(from), "r"(unsigned{wanted})
      : "memory");
}

/// As the next, for the start of a long run: the L2 cache fetches 256 bytes.
inline __device__ void copy_async_ahead(void* to, const void* from, unsigned count) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(count)
               : "memory");
}

/// Reads only the first `count` bytes, and fills up with zeros.
template <unsigned Bytes = 16>
__device__ void copy_async(void* to, const void* from, unsigned count) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(count)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)), "l"(from), "r"(count),
                 "n"(Bytes)
                 : "memory");
  }
}

/// A block's `Threads` threads call it.
template <unsigned Threads, class T, unsigned Count>
__device__ void fetch_array(T (&to)[Count], const T* from) {
  constexpr unsigned pieces = sizeof to / 16;
#pragma unroll
  for (unsigned first = 0; first < pieces; first += Threads) {
    const unsigned piece = first + threadIdx.x;
    if (first + Threads <= pieces || piece < pieces)
      copy_async(reinterpret_cast<uint4*>(to) + piece, reinterpret_cast<const uint4*>(from) + piece);
  }
}

/// Closes a batch of this thread's copies, which may be empty.
inline __device__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's last `Pending` batches.
template <unsigned Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Four 8 x 8 matrices of halves. Each lane points to one row.
inline __device__ void load_matrices(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

inline __device__ void load_matrices_transposed(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

/// dots (16 x 8) = a (16 x 32) * b (32 x 8) + start
inline __device__ void mma_int8(int (&dots)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, int start) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%10, %10, %10, %10};"
      : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(start));
}

/// dots (16 x 8) = a (16 x 16) * b (16 x 8) + start
inline __device__ void mma_int8(int (&dots)[4], unsigned a0, unsigned a1, unsigned b, int start) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
      : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
      : "r"(a0), "r"(a1), "r"(b), "r"(start));
}

/// sums (16 x 8) += a (16 x 16) * b (16 x 8)
inline __device__ void mma_f16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// TF32 has F16's precision and a float's range.
inline __device__ unsigned to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

/// sums (16 x 8) += a (16 x 8) * b (8 x 8)
inline __device__ void mma_tf32(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// sums (16 x 8) += a (16 x 4) * b (4 x 8)
inline __device__ void mma_tf32(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

/// These two keep subnormal numbers, whatever the compiler is told.
inline __device__ float fma_subnormal(float a, float b, float c) {
  float result;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
}

inline __device__ float multiply_subnormal(float a, float b) {
  float result;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

inline __device__ unsigned pack_halves(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

inline __device__ float fast_exp2(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

}  // namespace ntx::detail::cuda
