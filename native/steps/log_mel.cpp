// The log-mel spectrogram, eight frames at a time.
#include <algorithm>

#include "kernels/fourier.h"
#include "steps/steps.h"

namespace plait::augment {
namespace {

constexpr size_t kLanes = 8;
// So many filters are applied side by side, and so many frames have their logarithms taken together.
constexpr size_t kGroup = 4, kStretch = 32 * kLanes;

// The natural logarithm to within a unit or two of the last place, in a form that is vectorised. `value` is not negative.
PLAIT_INLINE float logarithm(float value) {
  bool tiny = value < 0x1p-126f;
  float normal = tiny ? value * 0x1p32f : value;
  // It is 2^exponent · mantissa, with a mantissa from √½ to √2.
  u32 bits = load<u32>(reinterpret_cast<const u8*>(&normal)) + (0x3f800000 - 0x3f3504f3), fraction = (bits & 0x7fffff) + 0x3f3504f3;
  float exponent = float(int(bits >> 23) - (tiny ? 127 + 32 : 127)), mantissa = load<float>(reinterpret_cast<const u8*>(&fraction));
  float ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
  float result = exponent * 0.6931472f + ratio * (2 + square * (2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7 + square * (2.0f / 9)))));
  return value == 0 ? -HUGE_VALF : value <= 0x1.fffffep127f ? result : value;
}

#ifdef PLAIT_X86
// Returns how many samples of each frame it has done.
PLAIT_AVX2 size_t stand_frames_up(const float* signal, size_t hop, const float* window, size_t length, Floats8* to) {
  size_t done = 0;
  for (; done + 4 <= length; done += 4) {
    __m256 rows[4];
    for (size_t i = 0; i < 4; i++) rows[i] = _mm256_loadu2_m128(signal + (i + 4) * hop + done, signal + i * hop + done);
    __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 c = _mm256_unpacklo_ps(rows[2], rows[3]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    __m256 columns[] = {_mm256_shuffle_ps(a, c, 0x44), _mm256_shuffle_ps(a, c, 0xee), _mm256_shuffle_ps(b, d, 0x44), _mm256_shuffle_ps(b, d, 0xee)};
    for (size_t i = 0; i < 4; i++) _mm256_storeu_ps(reinterpret_cast<float*>(to + done + i), _mm256_mul_ps(columns[i], _mm256_set1_ps(window[done + i])));
  }
  return done;
}
#endif

class Spectrogram {
 public:
  explicit Spectrogram(MelSettings given) : settings_(std::move(given)), length_(settings_.window.size()), mels_(settings_.filters.size()), spectrum_(length_) {
    auto counts = [](float weight) { return weight != 0; };
    size_t bins = length_ / 2 + 1;
    for (size_t first = 0; first < mels_; first += kGroup) {
      Group& group = groups_.emplace_back();
      auto filter = [&](size_t i) -> std::vector<float>& { return settings_.filters[std::min(first + i, mels_ - 1)]; };
      for (size_t i = 0; i < kGroup; i++) {
        auto end = std::find_if(filter(i).rbegin(), filter(i).rend(), counts).base(), begin = std::find_if(filter(i).begin(), end, counts);
        group.firsts[i] = size_t(begin - filter(i).begin()), group.bins = std::max(group.bins, size_t(end - begin));
      }
      for (size_t& start : group.firsts) start = std::min(start, bins - group.bins);
      for (size_t at = 0; at < group.bins * kGroup; at++) weights_.push_back(filter(at % kGroup).at(group.firsts[at % kGroup] + at / kGroup));
    }
    settings_.filters = {};
  }

  void apply(Sound& sound) const {
    Workspace& space = sound.space;
    if (u32 rate = space.now.sample_rate; rate && rate != settings_.sample_rate) {
      std::string wanted = std::to_string(settings_.sample_rate);
      throw misfit("was decoded at " + (rate == kMixedRates ? "two rates and blended" : std::to_string(rate) + " Hz") + ", but LogMel is for " + wanted + " Hz. Decode it with AudioFeature(sample_rate=" + wanted + ").");
    }
    sound.settle();
    const u8* from = space.values();
    Format format = space.now.format, result{Type::F32, 4};
    if (format.type != Type::F32 && format.type != Type::F64) throw misfit("must be float32 or float64 for LogMel.");
    size_t axis = sound.time_axis(), stems = axis ? size_t(format.shape[0]) : 1, samples = size_t(format.shape[axis]), channels = size_t(format.shape[axis + 1]);
    size_t margin = settings_.centred ? length_ / 2 : 0, padded = samples + 2 * margin, mels = mels_;
    size_t frames = padded < length_ ? 0 : 1 + (padded - length_) / settings_.hop;
    if (axis) result.shape[result.rank++] = i64(stems);
    if (channels != 1) result.shape[result.rank++] = i64(channels);
    result.shape[result.rank++] = i64(mels), result.shape[result.rank++] = i64(frames);
    float* to = reinterpret_cast<float*>(space.next(result));
    space.now.sample_rate = 0;
    // An odd number of vectors to a row keeps the rows out of each other's cache sets.
    size_t pitch = kStretch + kLanes, table = groups_.size() * kGroup * pitch;
    Buffer scratch(2 * spectrum_.room() * sizeof(Complex8) + (table + padded) * sizeof(float));
    Complex8* buffers = reinterpret_cast<Complex8*>(scratch.data());
    float *powers = reinterpret_cast<float*>(buffers + 2 * spectrum_.room()), *signal = powers + table;
    for (size_t track = 0; frames && track < stems * channels; track++, to += mels * frames) {
      size_t first = track / channels * samples * channels + track % channels;
      if (format.type == Type::F32) lay_out(reinterpret_cast<const float*>(from) + first, samples, channels, margin, signal);
      else lay_out(reinterpret_cast<const double*>(from) + first, samples, channels, margin, signal);
      for (size_t start = 0; start < frames; start += kStretch) {
        size_t count = std::min(kStretch, frames - start);
        for (size_t frame = 0; frame < count; frame += kLanes) {
          cut_frames(signal + (start + frame) * settings_.hop, std::min(kLanes, count - frame), reinterpret_cast<Floats8*>(buffers));
          filter(spectrum_.run(buffers, buffers + spectrum_.room()), pitch, powers + frame);
        }
        vectorised([=, epsilon = settings_.epsilon] {
          for (size_t mel = 0; mel < mels; mel++) {
            float* __restrict out = to + mel * frames + start;
            for (size_t i = 0; i < count; i++) out[i] = logarithm(powers[mel * pitch + i] + epsilon);
          }
        });
      }
    }
  }

 private:
  // Neighbouring filters, made equally wide with zeros.
  struct Group {
    size_t firsts[kGroup] = {}, bins = 0;
  };

  // One channel, with its margins.
  template <class T>
  void lay_out(const T* from, size_t samples, size_t channels, size_t margin, float* to) const {
    if (channels == 1) std::copy_n(from, samples, to + margin);
    for (size_t i = 0; channels > 1 && i < samples; i++) to[margin + i] = float(from[i * channels]);
    for (i64 beyond = 1, length = i64(samples); beyond <= i64(margin); beyond++) {
      for (i64 at : {-beyond, length - 1 + beyond}) {
        i64 source = padded_place(at, length, settings_.padding);
        to[i64(margin) + at] = source < 0 ? 0 : to[i64(margin) + source];
      }
    }
  }

  // Each frame, windowed, in a lane.
  void cut_frames(const float* signal, size_t count, Floats8* to) const {
    const float* window = settings_.window.data();
    size_t done = 0, hop = settings_.hop;
#ifdef PLAIT_X86
    if (use_avx2() && count == kLanes) done = stand_frames_up(signal, hop, window, length_, to);
#endif
    std::memset(to + done, 0, (length_ - done) * sizeof *to);
    for (size_t lane = 0; lane < count; lane++) {
      for (size_t i = done; i < length_; i++) to[i][lane] = signal[lane * hop + i] * window[i];
    }
  }

  void filter(const Floats8* powers, size_t pitch, float* to) const {
    vectorised([=, &groups = groups_, weights = weights_.data()] {
      const float* weight = weights;
      float* out = to;
      for (const Group& group : groups) {
        Floats8 sums[kGroup] = {};
        for (size_t bin = 0; bin < group.bins; bin++) {
          for (size_t i = 0; i < kGroup; i++) sums[i] = sums[i] + powers[group.firsts[i] + bin] * *weight++;
        }
        for (size_t i = 0; i < kGroup; i++, out += pitch) *reinterpret_cast<Floats8*>(out) = sums[i];
      }
    });
  }

  MelSettings settings_;
  size_t length_, mels_;
  PowerSpectrum spectrum_;
  std::vector<Group> groups_;
  std::vector<float> weights_;  // by group, bin and filter
};

}  // namespace

Step log_mel(MelSettings settings) {
  return step_of<Sound>([spectrogram = std::make_shared<const Spectrogram>(std::move(settings))](Sound& sound, Draws) { spectrogram->apply(sound); });
}

}  // namespace plait::augment
