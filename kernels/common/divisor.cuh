// Division by a number that the host knew, as a multiplication and a shift.
#pragma once

#include "common/element.cuh"

struct Divisor {
  u32 value, multiplier, shift;

  // Takes the lowest digit off `number`, which must be under 2^31: returns the remainder and leaves the quotient.
  __device__ int peel(u32& number) const {
    const u32 whole = number;
    number = (__umulhi(whole, multiplier) + whole) >> shift;
    return whole - number * value;
  }

  __device__ u32 quotient(u32 number) const {
    peel(number);
    return number;
  }

  __device__ int peel(u64& number) const {
    const int remainder = number % value;
    number /= value;
    return remainder;
  }
};
