// The tensor cores' product, as Fasi, Higham, Mikaitis and Pranesh measured it on an A100 (PeerJ Computer
// Science 7:e330, 2021). Eight exact products and the sum so far are cut off 24 bits below the largest
// exponent among them, and their total is truncated to float32. An H100 cuts one bit lower, and half as
// often.
//
// It is part of scheduler.cpp, which is optimised, as kernels are not.

#include <algorithm>
#include <bit>
#include <cmath>

namespace twin {
namespace {
struct Number {
  double value;
  int exponent;  // as it is stored: subnormal numbers are not normalised
};

Number decoded(unsigned short bits, bool is_bfloat) {
  if (is_bfloat) return {std::bit_cast<float>(unsigned(bits) << 16), std::max(bits >> 7 & 0xff, 1) - 127};
  return {float(std::bit_cast<_Float16>(bits)), std::max(bits >> 10 & 0x1f, 1) - 15};
}

float truncated(double value) {
  const float nearest = value;
  return std::abs(nearest) > std::abs(value) && std::abs(value) < 0x1p128 ? std::nextafter(nearest, 0.f)
                                                                          : nearest;
}

float add_products(float sum, const Number* a, const Number* b) {
  double products[8], plain = sum;
  int top = sum == 0 ? -300 : std::max<int>(std::bit_cast<unsigned>(sum) >> 23 & 0xff, 1) - 127;
  for (int k = 0; k < 8; ++k) {
    plain += products[k] = a[k].value * b[k].value;
    if (products[k] != 0) top = std::max(top, a[k].exponent + b[k].exponent);
  }
  if (!std::isfinite(plain)) return plain;
  const double units = std::bit_cast<double>(1023ll + 24 - top << 52);
  double total = std::trunc(sum * units);
  for (const double product : products) total += std::trunc(product * units);
  return truncated(total / units);
}
}  // namespace

void multiply_matrices(float* c, const unsigned* a, unsigned b, bool is_bfloat) {
  // One warp runs at a time. Each lane has read these before any gets past the next exchange.
  static Number left[2][16][8], right[2][8][8];
  const int set = exchanges_so_far() % 2, row = lane() / 4, pair = lane() % 4;
  for (int i = 0; i < 2; ++i) {
    for (int half = 0; half < 2; ++half)
      left[set][8 * half + row][2 * pair + i] = decoded(a[half] >> 16 * i, is_bfloat);
    right[set][row][2 * pair + i] = decoded(b >> 16 * i, is_bfloat);
  }
  warp_exchange(0);
  for (int n = 0; n < 4; ++n)
    c[n] = add_products(c[n], left[set][n / 2 * 8 + row], right[set][2 * pair + n % 2]);
}
}  // namespace twin
