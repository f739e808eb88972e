// Generated from tools/kernels/delta/steps/row.cuh. Do not edit.
// One lane's eight columns of a row of 128, as they are stored, and a token's arithmetic on them.
#pragma once

#include "delta/gate_math.cuh"
#include "delta/steps/layout.h"

namespace delta::steps {

constexpr int kLaneColumns = kHeadSize / kRowLanes;

using Columns = float[kLaneColumns];

// The lanes take turns at runs of kRun columns, so that each access of theirs covers whole lines.
template <class Format, int kRun>
class RowPart {
 public:
  static DEVICE int column(int i, int lane) {
    return (i / kRun * kRowLanes + lane) * kRun + i % kRun;
  }

  // For a dense row, aligned to 16 bytes.
  DEVICE void load(const char* row, int lane) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      runs_[i] = reinterpret_cast<const Run*>(row)[i * kRowLanes + lane];
    }
  }

  DEVICE void store(char* row, int lane) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) reinterpret_cast<Run*>(row)[i * kRowLanes + lane] = runs_[i];
  }

  // For any row.
  DEVICE void gather(const char* row, int lane, int64_t stride) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      const Format element = *reinterpret_cast<const Format*>(row + column(i, lane) * stride);
      word(i) = shift(i) == 0 ? element.bits : word(i) | uint32_t{element.bits} << shift(i);
    }
  }

  DEVICE void scatter(char* row, int lane, int64_t stride) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      reinterpret_cast<Format*>(row + column(i, lane) * stride)->bits = word(i) >> shift(i);
    }
  }

  DEVICE void widen(Columns& values) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; i += 2) {
      ptx::Float2 pair;
      if constexpr (sizeof(Format) == 4)
        pair = {ptx::from_bits(word(i)), ptx::from_bits(word(i + 1))};
      else pair = ptx::unpack<Format>(word(i) >> shift(i));
      values[i] = pair.x;
      values[i + 1] = pair.y;
    }
  }

  DEVICE void narrow(const Columns& values) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      if constexpr (sizeof(Format) == 4) {
        word(i) = ptx::to_bits(values[i]);
      } else if (i % 2 == 0) {
        const uint32_t pair = ptx::pack<Format>(values[i], values[i + 1]);
        word(i) = shift(i) == 0 ? pair : word(i) | pair << shift(i);
      }
    }
  }

 private:
  static constexpr int kRuns = kLaneColumns / kRun;

  struct alignas(kRun * sizeof(Format)) Run {
    uint32_t words[kRun * sizeof(Format) / 4];
  };

  static DEVICE int shift(int i) { return i * sizeof(Format) % 4 * 8; }
  DEVICE uint32_t& word(int i) { return runs_[i / kRun].words[i % kRun * sizeof(Format) / 4]; }

  Run runs_[kRuns] = {};
};

// Like the narrow formats of ptx/number.cuh.
struct Fp32 {
  uint32_t bits;
};

template <class Visit>
DEVICE void visit_state_format(DType dtype, Visit visit) {
  if (dtype == DType::kFloat32) visit(Fp32{});
  else if (dtype == DType::kBFloat16) visit(ptx::Bf16{});
  else if (dtype == DType::kFloat16) visit(ptx::Fp16{});
  else if (dtype == DType::kFloat8E4M3) visit(ptx::E4m3{});
  else visit(ptx::E5m2{});
}

// A lane's share. Sums of products are fused by hand, here and below: left to choose which one to
// round, the compiler could give each kernel its own bits.
DEVICE float partial_dot(const Columns& a, const Columns& b) {
  float sum = a[0] * b[0];
#pragma unroll
  for (int i = 1; i < kLaneColumns; ++i) sum = ptx::multiply_add(a[i], b[i], sum);
  return sum;
}

DEVICE float dot(const Columns& a, const Columns& b) {
  return sum_over_lanes<kRowLanes>(partial_dot(a, b));
}

DEVICE float normaliser(const Columns& row, bool l2norm) {
  const float inverse_norm = reciprocal_norm(dot(row, row));
  return l2norm ? inverse_norm : 1.0f;
}

// The multiple of k, as given, that a row gains. `recalled` is the decayed row's product with it.
DEVICE float update_for(float value, float recalled, float k_scale, float beta) {
  return beta * k_scale * ptx::multiply_add(-k_scale, recalled, value);
}

}  // namespace delta::steps
