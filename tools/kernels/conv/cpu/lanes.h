// A CPU thread's channels: enough of a row to fill whole cache lines.
#pragma once

#include <algorithm>

#include "conv/filter.h"
#include "cpu/math.h"
#include "cpu/rows.h"
#include "cpu/threads.h"

namespace conv {

struct CpuLanes {
  static constexpr int kChannels = 128;
  static constexpr int kTokensAhead = 8;  // The hardware does not prefetch across so wide a stride.
  using Value = Channels<cpu::Floats, kChannels / cpu::kLanes>;

  struct Rows {
    const CpuLanes& lanes;
    const Tensor<2>& tensor;

    cpu::Row row(int token) const { return cpu::row_of(tensor, {token, lanes.first}, lanes.count); }
    static const Value& widen(const Value& fetched) { return fetched; }

    Value fetch(int token) const {
      row(token + kTokensAhead).prefetch();
      return load(row(token));
    }

    void store(int token, const Value& value) const {
      row(token + kTokensAhead).prefetch();
      row(token).store(value.of);
    }
  };

  int64_t first;
  int count;

  Rows rows(const Tensor<2>& tensor) const { return {*this, tensor}; }

  Value read(void* data, DType dtype, int64_t offset, int64_t stride) const {
    return load(column(data, dtype, offset, stride));
  }

  void write(void* data, DType dtype, int64_t offset, int64_t stride, const Value& value) const {
    column(data, dtype, offset, stride).store(value.of);
  }

  static Value sigmoid(const Value& x) {
    return Value::each([&](int i) { return cpu::sigmoid(x.of[i]); });
  }

 private:
  static Value load(const cpu::Row& row) {
    Value value;
    row.load(value.of);
    return value;
  }

  cpu::Row column(void* data, DType dtype, int64_t offset, int64_t stride) const {
    const int64_t byte = (offset + first * stride) * cpu::float_bytes(dtype);
    return {static_cast<char*>(data) + byte, stride, count, dtype};
  }
};

// Calls body(lanes, index) for each group of channels and each index below `count`.
template <class Args, class Body>
void for_each_group(const Args& args, int64_t count, const Body& body) {
  constexpr int64_t kChannels = CpuLanes::kChannels;
  const int64_t groups = (args.channels + kChannels - 1) / kChannels;
  cpu::parallel_for(count * groups, std::min(args.threads, count * groups), [&](int64_t task) {
    const int64_t first = task % groups * kChannels;
    body(CpuLanes{first, static_cast<int>(std::min(kChannels, args.channels - first))},
         task / groups);
  });
}

}  // namespace conv
