// The gated delta rule on a strip of one head's state: up to 64 value channels, in fp32.
//
//     u = beta (v - alpha S k);    S = alpha S + u k^T;    o = S q
//
// A CPU has no tensor cores to reward the chunked form, which needs as many multiplications as this
// recurrence. So tokens go one by one, each in a single sweep over a strip that stays in the L1
// cache: the sweep updates S, reads it with q, and reads it with the next token's k.
#pragma once

#include "delta/cpu/tasks.h"

namespace delta::cpu {

class Strip {
 public:
  // Starts as zeros.
  explicit Strip(const StripPlace& place)
      : place_(place),
        key_dim_(place.key_dim),
        panels_((vectors_for(place.channels) + kPanelVectors - 1) / kPanelVectors) {
    clear();
  }

  void load(const Tensor<4>& pool, int64_t slot) {
    for (int channel = 0; channel < place_.channels; ++channel) {
      place_.state_row(pool, slot, std::min(channel + kPrefetchRows, place_.channels - 1))
          .prefetch();
      KeyVector values;
      place_.state_row(pool, slot, channel).load(values);
      float* column = channel_start(channel);
      for (int i = 0; i < key_dim_; ++i) column[i * kPanelChannels] = scalars(values)[i];
    }
  }

  void store(const Tensor<4>& pool, int64_t slot) {
    store(pool, slot, [](int, float*) {});
  }

  // round(a channel of the strip, its row) may change a copy of each row before it is narrowed.
  template <class Round>
  void store(const Tensor<4>& pool, int64_t slot, Round round) {
    for (int channel = 0; channel < place_.channels; ++channel) {
      KeyVector values;
      values[vectors_for(key_dim_) - 1] = Floats{};
      const float* column = channel_start(channel);
      for (int i = 0; i < key_dim_; ++i) scalars(values)[i] = column[i * kPanelChannels];
      round(channel, scalars(values));
      place_.state_row(pool, slot, channel).store(values);
    }
  }

  // By a factor for each key channel. A `recall` must follow.
  void decay(const KeyVector& factors) {
    Floats* state = state_;
    for (int panel = 0; panel < panels_; ++panel) {
      for (int i = 0; i < key_dim_; ++i) {
        for (int j = 0; j < kPanelVectors; ++j) *state++ *= scalars(factors)[i];
      }
    }
  }

  // Must precede the first step, with that step's key.
  void recall(const KeyVector& key) {
    for (int panel = 0; panel < panels_; ++panel) {
      const Floats* state = state_ + panel * key_dim_ * kPanelVectors;
      Floats sums[kPanelVectors] = {};
      for (int i = 0; i < key_dim_; ++i, state += kPanelVectors) {
#pragma GCC unroll 4
        for (int j = 0; j < kPanelVectors; ++j) sums[j] += scalars(key)[i] * state[j];
      }
      std::memcpy(recalled_ + panel * kPanelVectors, sums, sizeof(sums));
    }
  }

  void step(float alpha, float beta, const KeyVector& query, const KeyVector& key,
            const KeyVector& next_key, const StripVector& value, StripVector& output) {
    // Multiplying by zero would not erase an infinity.
    if (alpha == 0) clear();
    for (int panel = 0; panel < panels_; ++panel) {
      const int first = panel * kPanelVectors;
      Floats update[kPanelVectors], read[kPanelVectors] = {}, recalled[kPanelVectors] = {};
#pragma GCC unroll 4
      for (int j = 0; j < kPanelVectors; ++j) {
        update[j] = beta * (value[first + j] - alpha * recalled_[first + j]);
      }
      Floats* state = state_ + first * key_dim_;
      for (int i = 0, rows = key_dim_; i < rows; ++i, state += kPanelVectors) {
        const float k = scalars(key)[i], q = scalars(query)[i], next_k = scalars(next_key)[i];
#pragma GCC unroll 4
        for (int j = 0; j < kPanelVectors; ++j) {
          const Floats updated = alpha * state[j] + k * update[j];
          state[j] = updated;
          read[j] += q * updated;
          recalled[j] += next_k * updated;
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kPanelVectors; ++j) {
        output[first + j] = read[j];
        recalled_[first + j] = recalled[j];
      }
    }
  }

 private:
  // A sweep holds three vectors per column of vectors in registers, so it takes a panel at a time.
  static constexpr int kPanelVectors = kVectorRegisters / 8;
  static constexpr int kPanelChannels = kPanelVectors * kLanes;

  void clear() {
    std::memset(state_, 0, sizeof(Floats) * panels_ * key_dim_ * kPanelVectors);
    std::memset(recalled_, 0, sizeof(recalled_));
  }

  float* channel_start(int channel) {
    const int panel = channel / kPanelChannels;
    return scalars(state_) + panel * key_dim_ * kPanelChannels + channel % kPanelChannels;
  }

  Floats state_[kMaxHeadSize * kStripVectors];  // [panel][key channel][value channel]
  StripVector recalled_;                        // S k for the coming token
  StripPlace place_;
  int key_dim_;
  int panels_;
};

}  // namespace delta::cpu
