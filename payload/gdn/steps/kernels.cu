// Generated from tools/kernels/gdn/steps/kernels.cu. Do not edit.
// Several tokens of GDN a step.
#include "delta/steps/staging.cuh"
#include "generated/gdn_steps_args.h"
#include "generated/gdn_steps_variant_types.h"

namespace gdn::steps {

using namespace delta;
using namespace delta::steps;

// One decay for the whole state.
class HeadGate {
 public:
  using Staged = float;

  DEVICE HeadGate(const Args& args, int batch, int token, int head)
      : a_(fetch_gate(args.a, batch, token, head)),
        a_log_(load_float_bits(args.a_log, head)),
        dt_bias_(load_float_bits(args.dt_bias, head)) {}

  static DEVICE float beta(const Args&, float given) { return sigmoid(given); }

  DEVICE bool stage(float& alpha, const Args& args, int lane) const {
    const HeadDecay head =
        head_decay(decode(a_log_, args.a_log.dtype), decode(dt_bias_, args.dt_bias.dtype));
    const float found = ptx::exp2(log2_of_raw_gate(decode(a_, args.a.dtype), head));
    if (lane == 0) alpha = found;
    return found == 0.0f;
  }

  template <class Row, int kRows>
  static DEVICE void decay(Row (&rows)[kRows], float alpha, int) {
    for (Row& row : rows) {
      for (float& x : row.at) x *= alpha;
    }
  }

 private:
  uint32_t a_, a_log_, dt_bias_;
};

}  // namespace gdn::steps

struct Rule {
  using Args = gdn::steps::Args;
  using Element = gdn::steps::variant::Element;
  template <class>
  using Gate = gdn::steps::HeadGate;
  static constexpr int kNarrowBlocks = PTX_ARCH < 1000 ? 6 : 5, kOtherBlocks = 4;
};

#include "delta/steps/kernels.cuh"
