// The element type, its conversions to and from fp32, and vector access to global memory.
//
// The host compiles each kernel with its parameters in the namespace `given`. Every file declares the ones that it
// uses at its top.
#pragma once

#include "given.cuh"

enum { F16, BF16, F32, TF32 };
constexpr int DTYPE = given::DTYPE;
static_assert(DTYPE >= F16 && DTYPE <= TF32);

using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

template <bool CONDITION, class IfTrue, class IfFalse>
struct Select {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Select<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

constexpr bool IS_16_BIT = DTYPE == F16 || DTYPE == BF16;
using Element = Select<IS_16_BIT, unsigned short, u32>::Type;  // raw bits, so that no CUDA header is needed
constexpr int ELEMENT_BYTES = sizeof(Element);
constexpr int PER_WORD = 4 / ELEMENT_BYTES;
constexpr int PER_CHUNK = 16 / ELEMENT_BYTES;  // a chunk is 16 bytes: the widest access, and a row of an 8x8 matrix

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int least(int a, int b) { return a < b ? a : b; }

// An array of floats of any shape, as one row.
template <class Array>
__device__ inline auto& flat(Array& array) {
  return reinterpret_cast<float (&)[sizeof(Array) / sizeof(float)]>(array);
}

template <class Array>
__device__ inline void clear(Array& array) {
#pragma unroll
  for (int i = 0; i < sizeof(Array) / sizeof(float); ++i) flat(array)[i] = 0;
}

__device__ inline bool is_finite(float value) { return fabsf(value) < __uint_as_float(0x7f800000); }

// Element `index` of a 32-bit word.
__device__ inline float unpack(u32 word, int index) {
  if constexpr (DTYPE == F16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(word >> 16 * index)));
    return value;
  }
  if constexpr (DTYPE == BF16) return __uint_as_float(index ? word & 0xffff0000 : word << 16);
  return __uint_as_float(word);
}

// Two 16-bit elements in a word, rounded to nearest.
__device__ inline u32 pack(float low, float high) {
  u32 word;
  if constexpr (DTYPE == F16) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  }
  return word;
}

// Tensor cores ignore the low 13 bits of a tf32 operand, so without this they would round towards zero.
__device__ inline u32 round_to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 900  // one instruction, where the other takes three
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

// An fp32 value times TF32_PARTS_SCALE, as high + low, each a tf32 operand. The scale keeps both parts of the smallest
// values normal, and so at their full precision. The parts of the largest values are not finite.
constexpr float TF32_PARTS_SCALE = 0x1p24f;
struct Tf32Parts {
  u32 high, low;
};
__device__ inline Tf32Parts tf32_parts(u32 bits) {
  const float value = __fmul_rn(__uint_as_float(bits), TF32_PARTS_SCALE);
  const u32 high = (__float_as_uint(value) + 0x1000) & 0xffffe000;
  return {high, __float_as_uint(value - __uint_as_float(high))};
}

// COUNT neighbouring elements, held in whole registers and moved by one instruction.
template <int COUNT>
struct alignas(4 * ceil_div(COUNT, PER_WORD)) Vector {
  static constexpr int BYTES = COUNT * ELEMENT_BYTES;
  u32 words[ceil_div(BYTES, 4)];

  __device__ float operator[](int i) const { return unpack(words[i / PER_WORD], i % PER_WORD); }

  // Rounds to nearest.
  __device__ static Vector of(const float* values) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < COUNT; i += PER_WORD) {
      if constexpr (IS_16_BIT) {
        vector.words[i / 2] = pack(values[i], COUNT > 1 ? values[i + 1] : 0.f);
      } else {
        vector.words[i] = __float_as_uint(values[i]);
      }
    }
    return vector;
  }

  // Zeros where not `wanted`, and then `from` is not read. These are ordinary loads: a read-only one may be moved
  // above the wait for the previous kernel.
  __device__ static Vector load(const Element* from, bool wanted = true) {
    Vector vector{};
    if constexpr (BYTES == 2) {
      if (wanted) vector.words[0] = *from;
    } else {
      if (wanted) vector = *reinterpret_cast<const Vector*>(from);
    }
    return vector;
  }

  __device__ void store(Element* to) const {
    if constexpr (BYTES == 2) {
      *to = words[0];
    } else {
      *reinterpret_cast<Vector*>(to) = *this;
    }
  }

  // One predicated instruction. Written with `if`, a row of stores becomes a row of branches.
  __device__ void store_global(Element* to, bool wanted) const {
#define STORE(TYPE, VALUE, ...)                                                                          \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st.global." TYPE " [%0], " VALUE ";}" ::"l"(to), \
               "r"(int(wanted)), __VA_ARGS__)
    if constexpr (BYTES == 2) STORE("b16", "%2", "h"(short(words[0])));
    if constexpr (BYTES == 4) STORE("b32", "%2", "r"(words[0]));
    if constexpr (BYTES == 8) STORE("v2.b32", "{%2, %3}", "r"(words[0]), "r"(words[1]));
    if constexpr (BYTES == 16)
      STORE("v4.b32", "{%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
#undef STORE
  }
};
using Chunk = Vector<PER_CHUNK>;

// Sums that are moved by one instruction.
template <int COUNT>
struct alignas(4 * COUNT) Floats {
  float of[COUNT];
};

// Two elements that go to different places. They are still converted as a pair: ptxas joins single conversions
// itself, and NVRTC 13.0 then moves them ahead of the wait for the products that they read.
__device__ inline void store_apart(const float* values, Element* first, bool first_wanted, Element* second,
                                   bool second_wanted) {
  const Vector<2> pair = Vector<2>::of(values);
  Vector<1>{pair.words[0]}.store_global(first, first_wanted);
  Vector<1>{IS_16_BIT ? pair.words[0] >> 16 : pair.words[1 / PER_WORD]}.store_global(second, second_wanted);
}

// A chunk put together from vectors of COUNT elements; `vector(i)` gives the one that starts at its element i.
template <int COUNT, class Source>
__device__ inline Chunk gather_chunk(Source vector) {
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < PER_CHUNK; i += COUNT) {
    const Vector<COUNT> part = vector(i);
    u32* words = chunk.words + i / PER_WORD;
#pragma unroll
    for (int j = 0; j < ceil_div(COUNT, PER_WORD); ++j)
      words[j] = i % PER_WORD == 0 ? part.words[j] : words[j] | part.words[j] << 16;
  }
  return chunk;
}
