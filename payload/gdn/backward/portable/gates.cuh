// Generated from tools/kernels/gdn/backward/portable/gates.cuh. Do not edit.
// The windows' kernel's part for one gate in a head: see delta/backward/windows/block.cuh.
#pragma once

#include "delta/backward/windows/block.cuh"
#include "gdn/backward/portable/paths.cuh"
#include "gdn/gates.cuh"

namespace gdn::backward {

// In each warp, a lane has the gates of tokens 2 * lane and the next.
class SingleGate : View {
  static constexpr bool kEarly = Windowed::kSlices == 1;  // Otherwise there are no registers.

 public:
  struct Early {
    uint32_t gates[2];

    DEVICE void start(const View& view) {
      *this = {};
      if (kEarly) load(view);
    }

    DEVICE void load(const View& view) {
      const Tensor<2>& g = view.args.g;
      const int last = view.step.window.length - 1;
      if (!g.present || last < 0) return;
      load_float_bits(gates, g.data, g.dtype,
                      [&](int i) { return view.entry(g, lesser<int>(2 * view.lane() + i, last)); });
    }
  };

  DEVICE SingleGate(const View& view, Early early) : View(view), bits_(early) {}

  DEVICE auto weights(int) const {
    return [](int, windows::EightSums&) {};
  }

  DEVICE void load() {
    if (!kEarly) bits_.load(*this);
    if (!is_raw()) return;
    const auto load = [&](uint32_t (&bits)[1], const Tensor<1>& of) {
      load_float_bits(bits, of.data, of.dtype, [&](int) { return step.head * of.stride[0]; });
    };
    load(a_log_, args.a_log), load(bias_, args.dt_bias);
  }

  DEVICE void share(const windows::PairRow&, float) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float gate = args.gate_mode == kLinearGate ? given(i) : ptx::exp2(log(i));
      gates_[i] = args.g.present && token(i) < step.window.length ? gate : 1.0f;
      if (warp == 0) windows::of_token(scratch<Scratch>().gates, token(i)) = gates_[i];
    }
    scratch<Scratch>().decays.make(*this, gates_);
  }

  DEVICE void take_beta(float dot, float, float factor) const {
    store_grad_beta(row_token(), factor * dot);
  }

  DEVICE void follow(windows::Gradients& sums, const windows::PairRow& pairs) const {
    Paths(*this, sums).follow(pairs);
  }

  DEVICE void finish() const {
    const Tensor<2>& grad = args.grad_g;
    if (!grad.present || warp > 0) return;
    Scratch& own = scratch<Scratch>();
    ptx::Float2 sums = derivatives_of(own.parts, gates_, lane());
    ptx::Float2& earlier = own.derivatives[lane()];
    if (first_channel() > 0) sums = {sums.x + earlier.x, sums.y + earlier.y};
    if (!ends_head()) return void(earlier = sums);

    float of_rate = 0, of_bias = 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (token(i) >= step.window.length) continue;
      float by_given = problem.scale * (i ? sums.y : sums.x);
      if (args.gate_mode != kLinearGate) {
        const float by_log = by_given * gates_[i];
        by_given = is_raw() ? by_log * decay().rate * sigmoid(given(i) + decay().bias) : by_log;
        // A closed gate's other factors may be infinite.
        if (gates_[i] == 0) by_given = 0;
        else of_bias += by_given, of_rate += by_log * log(i) * (1 / kLog2E);
      }
      store_float(grad.data, entry(grad, token(i)), grad.dtype, by_given);
    }
    if (!is_raw()) return;
    of_rate = sum_over_lanes(of_rate), of_bias = sum_over_lanes(of_bias);
    if (lane() == 0) decay_sum(-1) = of_rate, decay_sum(0) = of_bias;
  }

 private:
  DEVICE bool is_raw() const { return args.gate_mode == kRawGate; }
  DEVICE int token(int i) const { return 2 * lane() + i; }

  DEVICE HeadDecay decay() const {
    return head_decay(decode(a_log_[0], args.a_log.dtype), decode(bias_[0], args.dt_bias.dtype));
  }
  DEVICE float given(int i) const { return decode(bits_.gates[i], args.g.dtype); }
  DEVICE float log(int i) const {
    return is_raw() ? log2_of_raw_gate(given(i), decay()) : given(i) * kLog2E;
  }

  Early bits_;
  uint32_t a_log_[1] = {}, bias_[1] = {};
  float gates_[2];
};

}  // namespace gdn::backward
