// Generated from tools/kernels/gdn/steps/kernels.cu. Do not edit.
// Several tokens of GDN a step: the kernels that launch.h chooses between.
#include "delta/steps/block.cuh"
#include "generated/gdn_steps_args.h"
#include "generated/gdn_steps_variant_types.h"

namespace gdn::steps {

using namespace delta;
using namespace delta::steps;
using Parameters = BasicParameters<Args>;

// One decay for the whole state.
class HeadGate {
 public:
  using Staged = float;

  DEVICE HeadGate(const Args& args, int batch, int token, int head)
      : a_(fetch_gate(args.a, batch, token, head)),
        a_log_(load_float_bits(args.a_log, head)),
        dt_bias_(load_float_bits(args.dt_bias, head)) {}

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

template <class Tile>
DEVICE void run(const Parameters& p) {
  take_steps<variant::Element, Tile, HeadGate>(p);
}

// Arithmetic bounds a 16-bit pool, so each SM takes as many blocks as fit with no spill.
constexpr int kNarrowBlocks = PTX_ARCH < 1000 ? 6 : 5;

KERNEL(kBlockThreads, 4) gdn_steps_fp32(GRID_CONSTANT Parameters p) {
  run<DenseTile<Fp32, kDenseRows>>(p);
}

KERNEL(kBlockThreads, kNarrowBlocks) gdn_steps_bf16(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Bf16, kDenseRows>>(p);
}

KERNEL(kBlockThreads, kNarrowBlocks) gdn_steps_fp16(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Fp16, kDenseRows>>(p);
}

KERNEL(kBlockThreads, 4) gdn_steps_bf16_stochastic(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Bf16, kDenseRows, true>>(p);
}

KERNEL(kBlockThreads, 4) gdn_steps_fp16_stochastic(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Fp16, kDenseRows, true>>(p);
}

KERNEL(kBlockThreads, 4) gdn_steps_strided(GRID_CONSTANT Parameters p) {
  run<StridedTile<kStridedRows>>(p);
}

KERNEL(kBlockThreads, 3) gdn_steps_any_size(GRID_CONSTANT Parameters p) {
  run<AnySizeTile<kAnySizeRows>>(p);
}

}  // namespace gdn::steps
