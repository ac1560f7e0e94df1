// The Fourier transform of real signals of any length, eight at a time.
#pragma once

#include <memory>
#include <vector>

#include "runtime/vectors.h"

namespace plait {

// One complex number of each signal.
struct Complex8 {
  Floats8 real, imaginary;
};

// Stockham's mixed-radix algorithm, with Bluestein's for a length that has a large prime factor.
class ComplexFourier {
 public:
  explicit ComplexFourier(size_t length);

  // How many numbers each of the two buffers must have room for.
  size_t room() const { return longer_ ? longer_->room() : length_; }
  // Transforms the first, and returns whichever then holds the result.
  Complex8* run(Complex8* values, Complex8* spare) const;

  struct Root {
    float real, imaginary;
  };

 private:
  size_t length_;
  std::vector<size_t> radices_;
  std::vector<Root> roots_;
  std::unique_ptr<ComplexFourier> longer_;
  std::vector<Root> chirp_, chirp_spectrum_;
};

class PowerSpectrum {
 public:
  explicit PowerSpectrum(size_t length);

  // As `ComplexFourier::room`.
  size_t room() const { return complex_.room() + 1; }
  // `signals` starts with the samples, as `Floats8`. The result has the squared magnitudes of bins 0 to length / 2,
  // and lies in one of the buffers.
  const Floats8* run(Complex8* signals, Complex8* spare) const;

 private:
  size_t length_;
  ComplexFourier complex_;
  std::vector<ComplexFourier::Root> roots_;
};

}  // namespace plait
