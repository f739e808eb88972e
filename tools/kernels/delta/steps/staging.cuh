// One step's inputs, from global to shared memory. A group of 16 lanes stages it for its block.
//
// `Gate` is the decay. It fetches a token's inputs, turns them into a `Staged` of up to a float for
// each column, and applies that to the rows. `stage` returns whether it erases the whole state.
// It also turns `b` into beta.
#pragma once

#include "delta/steps/parameters.h"
#include "delta/steps/sequence.h"
#include "delta/steps/tiles.cuh"

namespace delta::steps {

template <int kRank>
DEVICE int64_t offset_of(const Tensor<kRank>& tensor, int batch, int token, int head) {
  return batch * tensor.stride[0] + token * tensor.stride[1] + head * tensor.stride[2];
}

// The bits for `decode`.
DEVICE uint32_t fetch_gate(const Tensor<3>& gates, int batch, int token, int head) {
  return load_float_bits(gates.data, gates.dtype, offset_of(gates, batch, token, head));
}

// A row in shared memory, in which a group's accesses are contiguous.
template <class Tile>
struct SharedRow {
  Float4 quads[Tile::kColumns / 4][kRowLanes];

  DEVICE void write(const typename Tile::Row& row, int lane) {
#pragma unroll
    for (int i = 0; i < Tile::kColumns; i += 4) {
      quads[i / 4][lane] = {row.at[i], row.at[i + 1], row.at[i + 2], row.at[i + 3]};
    }
  }

  DEVICE typename Tile::Row read(int lane) const {
    typename Tile::Row row;
#pragma unroll
    for (int i = 0; i < Tile::kColumns; i += 4) {
      const Float4 quad = quads[i / 4][lane];
      for (int j = 0; j < 4; ++j) row.at[i + j] = quad.of[j];
    }
    return row;
  }
};

// The bits for what a step does. It resets the state to the initial one, or if it erases, to zeros:
// multiplying by zero would not erase an infinity.
enum Duty { kResets, kTakes, kKeeps, kOutputs, kErases };

struct alignas(16) StepFactors {
  float q_scale, k_scale, beta;
  uint32_t duties;
};

// Both point at the head's first row.
struct alignas(16) StepTargets {
  char *output, *kept;
};

template <class Tile, class Gate>
struct StagedStep {
  SharedRow<Tile> q, k;
  StepFactors factors;
  StepTargets targets;
  float values[Tile::kColumns * kRowLanes];
  typename Gate::Staged gate;
  int position;
};

// What a block works on.
template <class Element, class Tile, class Args>
struct Work {
  const BasicParameters<Args>& p;
  Tile tile;
  int head;

  DEVICE char* rows_in(const Pool& pool) const { return pool.data + head * pool.head_stride; }

  DEVICE bool has_wide_output() const { return p.args.output.dtype == DType::kFloat32; }

  DEVICE char* output_of(int batch, int token) const {
    const int64_t offset = offset_of(p.args.output, batch, token, head);
    return static_cast<char*>(p.args.output.data) + (offset << (1 + has_wide_output()));
  }

  DEVICE void write_output(char* output, int row, float value) const {
    output = ptx::in_global_memory(output);
    if (has_wide_output()) reinterpret_cast<float*>(output)[row] = value;
    else reinterpret_cast<Element*>(output)[row].bits = ptx::pack<Element>(value, 0.0f);
  }

  // By all 32 lanes.
  template <class Gate>
  DEVICE void stage(StagedStep<Tile, Gate>& staged, const Place<Args>& place,
                    const Step& step) const {
    const Args& args = p.args;
    const int token = place.first + greater(step.token, 0), key_head = divide(head, p.by_group);
    const auto row = [&](const Tensor<4>& tensor, int of_head) {
      return ptx::in_global_memory(static_cast<const Element*>(tensor.data)) +
             offset_of(tensor, place.batch, token, of_head);
    };
    auto query = tile.fetch_input(row(args.q, key_head), args.key_dim);
    auto key = tile.fetch_input(row(args.k, key_head), args.key_dim);
    auto value = tile.fetch_input(row(args.v, head), args.value_dim);
    const Gate gate(args, place.batch, token, head);
    const uint32_t b = fetch_gate(args.b, place.batch, token, head);
    const int slot = place.slot_after(step);

    const typename Tile::Row q = query(), k = key(), v = value();
    const float q_scale = p.scale * q.normaliser(args.l2norm);
    const float k_scale = k.normaliser(args.l2norm),
                beta = Gate::beta(args, decode(b, args.b.dtype));
    staged.q.write(q, tile.lane);
    staged.k.write(k, tile.lane);
#pragma unroll
    for (int i = 0; i < Tile::kColumns; ++i) staged.values[tile.column(i)] = v.at[i];
    const bool erases = gate.stage(staged.gate, args, tile.lane);
    if (tile.lane != 0) return;
    char* const kept =
        rows_in(p.kept) + slot * p.kept.slot_stride + step.position * p.kept_step_stride;
    char* const output = output_of(place.batch, place.first + step.position);
    const bool takes = step.token >= 0, outputs = step.position >= 0 && args.output.present;
    const uint32_t duties = (takes && (erases || step.restarts)) << kResets | takes << kTakes |
                            (slot >= 0) << kKeeps | outputs << kOutputs | erases << kErases;
    staged.factors = {q_scale, k_scale, beta, duties};
    staged.targets = {output, kept};
    staged.position = step.position;
  }
};

}  // namespace delta::steps
