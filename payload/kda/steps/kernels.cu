// Generated from tools/kernels/kda/steps/kernels.cu. Do not edit.
// Several tokens of KDA a step, or one.
#include "delta/steps/staging.cuh"
#include "generated/kda_steps_args.h"
#include "generated/kda_steps_variant_types.h"
#include "kda/gates.cuh"

namespace kda::steps {

using namespace delta::steps;

// A decay for each column. A lane has the same columns of it as of the state.
template <class Tile>
class ChannelGate {
 public:
  using Staged = SharedRow<Tile>;

  DEVICE ChannelGate(const Args& args, int batch, int token, int head) {
    Tile tile;
    tile.lane = ptx::thread_index() % kRowLanes;
    const int64_t first = offset_of(args.a, batch, token, head);
    auto column = [&](int i) {
      return Tile::kColumns > kLaneColumns ? lesser<int>(tile.column(i), args.key_dim - 1)
                                           : tile.column(i);
    };
    load_float_bits(gates_, args.a.data, args.a.dtype, [&](int i) { return first + column(i); });
    fetch_biases(biases_, args.dt_bias, head, column);
    a_log_ = fetch_a_log(args, head);
  }

  static DEVICE float beta(const Args& args, float given) {
    return args.beta_is_logit ? sigmoid(given) : given;
  }

  DEVICE bool stage(Staged& decays, const Args& args, int lane) const {
    typename Tile::Row row;
    float biases[Tile::kColumns];
#pragma unroll
    for (int i = 0; i < Tile::kColumns; ++i) {
      row.at[i] = decode(gates_[i], args.a.dtype);
      biases[i] = decode(biases_[i], args.dt_bias.dtype);
    }
    const GateForm form(args, a_log_);
    form.to_logs(row.at, biases);
    for (float& log : row.at) log = ptx::exp2(log * form.unit);
    decays.write(row, lane);
    return false;
  }

  template <class Row, int kRows>
  static DEVICE void decay(Row (&rows)[kRows], const Staged& staged, int lane) {
    const Row decays = staged.read(lane);
    for (Row& row : rows) {
#pragma unroll
      for (int i = 0; i < Tile::kColumns; ++i) row.at[i] *= decays.at[i];
    }
  }

 private:
  uint32_t gates_[Tile::kColumns], biases_[Tile::kColumns], a_log_;
};

}  // namespace kda::steps

struct Rule {
  using Args = kda::steps::Args;
  using Element = kda::steps::variant::Element;
  template <class Tile>
  using Gate = kda::steps::ChannelGate<Tile>;
  static constexpr int kNarrowBlocks = 4, kOtherBlocks = PTX_ARCH < 1000 ? 3 : 2;
};

#include "delta/steps/kernels.cuh"
