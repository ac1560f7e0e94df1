#include "kernels/fourier.h"

#include <algorithm>
#include <cmath>

namespace plait {
namespace {

using Root = ComplexFourier::Root;

constexpr size_t kLargestRadix = 31;

// exp(-2πi · numerator / denominator).
Root root(u64 numerator, u64 denominator) {
  double angle = -6.283185307179586 * double(numerator % denominator) / double(denominator);
  return {float(std::cos(angle)), float(std::sin(angle))};
}

PLAIT_INLINE Complex8 operator+(const Complex8& a, const Complex8& b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
PLAIT_INLINE Complex8 operator-(const Complex8& a, const Complex8& b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
PLAIT_INLINE Complex8 operator*(const Complex8& a, float b) { return {a.real * b, a.imaginary * b}; }
PLAIT_INLINE Complex8 operator*(const Complex8& a, Root b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}
PLAIT_INLINE Complex8 conjugate(const Complex8& a) { return {a.real, a.imaginary * -1.0f}; }
// a + i·b, and a - i·b.
PLAIT_INLINE Complex8 plus_turned(const Complex8& a, const Complex8& b) { return {a.real - b.imaginary, a.imaginary + b.real}; }
PLAIT_INLINE Complex8 minus_turned(const Complex8& a, const Complex8& b) { return {a.real + b.imaginary, a.imaginary - b.real}; }

// One pass, which splits `stride` interleaved transforms of `radix · rest` points each into `radix` times as many.
// `Radix` is the radix, or 0 for any odd one. `Twiddles` is false in the last pass, where they are all 1.
template <size_t Radix, bool Twiddles>
PLAIT_INLINE void split(const Complex8* from, Complex8* to, size_t radix, size_t rest, size_t stride, const Root* roots) {
  if (Radix) radix = Radix;
  constexpr size_t kMost = Radix ? Radix : kLargestRadix;
  size_t gap = rest * stride;
  Root units[kMost], twiddles[kMost];
  for (size_t k = 0; k < radix; k++) units[k] = roots[k * gap];
  for (size_t part = 0; part < rest; part++) {
    for (size_t k = 1; Twiddles && k < radix; k++) twiddles[k] = roots[k * part * stride];
    for (size_t signal = 0; signal < stride; signal++) {
      const Complex8* in = from + part * stride + signal;
      Complex8* out = to + radix * part * stride + signal;
      auto put = [&](size_t k, const Complex8& value) { out[k * stride] = Twiddles && k ? value * twiddles[k] : value; };
      Complex8 first = in[0];
      if constexpr (Radix == 2) {
        Complex8 second = in[gap];
        put(0, first + second), put(1, first - second);
      } else if constexpr (Radix == 4) {
        Complex8 even = first + in[2 * gap], even_gap = first - in[2 * gap], odd = in[gap] + in[3 * gap], odd_gap = in[gap] - in[3 * gap];
        put(0, even + odd), put(1, minus_turned(even_gap, odd_gap)), put(2, even - odd), put(3, plus_turned(even_gap, odd_gap));
      } else {
        // Opposite points share their cosines, and their sines but for the sign.
        Complex8 sums[kMost / 2 + 1], gaps[kMost / 2 + 1], total = first;
        for (size_t j = 1; j <= radix / 2; j++) {
          sums[j] = in[j * gap] + in[(radix - j) * gap], gaps[j] = in[j * gap] - in[(radix - j) * gap];
          total = total + sums[j];
        }
        put(0, total);
        for (size_t k = 1; k <= radix / 2; k++) {
          Complex8 cosines = first + sums[1] * units[k].real, sines = gaps[1] * units[k].imaginary;
          for (size_t j = 2; j <= radix / 2; j++) {
            Root unit = units[j * k % radix];
            cosines = cosines + sums[j] * unit.real, sines = sines + gaps[j] * unit.imaginary;
          }
          put(k, plus_turned(cosines, sines)), put(radix - k, minus_turned(cosines, sines));
        }
      }
    }
  }
}

template <size_t Radix>
void pass(const Complex8* from, Complex8* to, size_t radix, size_t rest, size_t stride, const Root* roots) {
  if (rest > 1) vectorised([=] { split<Radix, true>(from, to, radix, rest, stride, roots); });
  else vectorised([=] { split<Radix, false>(from, to, radix, rest, stride, roots); });
}

}  // namespace

ComplexFourier::ComplexFourier(size_t length) : length_(length) {
  size_t left = length;
  for (; left % 4 == 0; left /= 4) radices_.push_back(4);
  for (size_t radix = 2; radix <= kLargestRadix; radix++) {
    for (; left % radix == 0; left /= radix) radices_.push_back(radix);
  }
  if (left == 1) {
    for (size_t k = 0; k < length; k++) roots_.push_back(root(k, length));
    return;
  }
  // The transform is then a convolution with a chirp, which one of a convenient length can make.
  size_t longer = 1;
  while (longer < 2 * length - 1) longer *= 2;
  longer_ = std::make_unique<ComplexFourier>(longer);
  std::vector<Complex8> values(longer), spare(longer);
  for (size_t k = 0; k < length; k++) {
    chirp_.push_back(root(u64(k) * k, 2 * length));
    for (size_t at : {k, (longer - k) % longer}) values[at].real[0] = chirp_[k].real, values[at].imaginary[0] = -chirp_[k].imaginary;
  }
  const Complex8* spectrum = longer_->run(values.data(), spare.data());
  for (size_t k = 0; k < longer; k++) chirp_spectrum_.push_back({spectrum[k].real[0] / float(longer), spectrum[k].imaginary[0] / float(longer)});
}

Complex8* ComplexFourier::run(Complex8* values, Complex8* spare) const {
  if (longer_) {
    vectorised([&] {
      for (size_t k = 0; k < room(); k++) values[k] = k < length_ ? values[k] * chirp_[k] : Complex8{};
    });
    if (longer_->run(values, spare) == spare) std::swap(values, spare);
    // Conjugating before and after makes the transform its inverse.
    vectorised([&] {
      for (size_t k = 0; k < room(); k++) values[k] = conjugate(values[k] * chirp_spectrum_[k]);
    });
    values = longer_->run(values, spare);
    vectorised([&] {
      for (size_t k = 0; k < length_; k++) values[k] = conjugate(values[k]) * chirp_[k];
    });
    return values;
  }
  size_t rest = length_, stride = 1;
  for (size_t radix : radices_) {
    (radix == 2 ? pass<2> : radix == 3 ? pass<3> : radix == 4 ? pass<4> : radix == 5 ? pass<5> : pass<0>)(values, spare, radix, rest /= radix, stride, roots_.data());
    std::swap(values, spare), stride *= radix;
  }
  return values;
}

PowerSpectrum::PowerSpectrum(size_t length) : length_(length), complex_(length % 2 ? length : length / 2) {
  for (size_t k = 0; k <= length / 4; k++) roots_.push_back(root(k, length));
}

const Floats8* PowerSpectrum::run(Complex8* signals, Complex8* spare) const {
  size_t half = length_ / 2;
  bool odd = length_ % 2;
  for (size_t k = 0; odd && k < length_; k++) spare[k] = {reinterpret_cast<const Floats8*>(signals)[k], Floats8{}};
  // An even length is halved by taking neighbouring samples as the parts of a complex one.
  const Complex8* spectrum = odd ? complex_.run(spare, signals) : complex_.run(signals, spare);
  Floats8* powers = reinterpret_cast<Floats8*>(spectrum == signals ? spare : signals);
  vectorised([=, roots = roots_.data()] {
    auto put = [&](size_t k, const Complex8& value, float scale) { powers[k] = (value.real * value.real + value.imaginary * value.imaginary) * scale; };
    for (size_t k = 0; odd && k <= half; k++) put(k, spectrum[k], 1);
    for (size_t k = 0; !odd && 2 * k <= half; k++) {
      Complex8 mirrored = conjugate(spectrum[k ? half - k : 0]), evens = spectrum[k] + mirrored, odds = (spectrum[k] - mirrored) * roots[k];
      put(k, minus_turned(evens, odds), 0.25f), put(half - k, plus_turned(evens, odds), 0.25f);
    }
  });
  return powers;
}

}  // namespace plait
