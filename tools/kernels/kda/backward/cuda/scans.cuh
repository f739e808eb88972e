// The two scans for per-channel gates: the prefill's block, with other steps for its state warps.
// With A the strictly lower triangle of E K^T, and B = diag(beta):
//
//   replay    R = ((w * v)^T - S E^T) (I + A B)^-T       S = S diag(decay) + R B K
//   reverse   X = (G K^T + dO P) (I + B A)^-1            G = G diag(decay) + dO Q - X B E
#pragma once

#include "delta/backward/scans.cuh"
#include "kda/prefill/block.cuh"
#include "kda/prefill/step_list.cuh"

namespace kda::backward {

using Scan = delta::backward::Scan<Problem>;

struct ScanWarp : StateWarp {
  const Scan& scan;

  DEVICE void keep(const State& s, uint32_t n, uint32_t own) const {
    if (!ptx::ballot(shared.step(n).duties & Step::kKeeps)) return;
    delta::backward::keep_state<Element>(scan.kept, shared.windows[n % kOrders], s,
                                         first_block_row(problem) + 16 * own,
                                         problem.args.value_dim, kKeyBlocks);
  }

  DEVICE static ColumnVector::Fragment own_betas(const Matrices& matrices) {
    const auto* pairs = reinterpret_cast<const ptx::Float2*>(matrices.betas) + lane_index() % 4;
    return {{pairs[0], pairs[4]}};
  }

  // `solved` as it is, and times `sign` and beta.
  DEVICE static void round(Fragment& plain, Fragment& scaled, float (&solved)[8],
                           const ColumnVector::Fragment& betas, float sign) {
    pack_fragment<Element>(plain, solved, 0);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      solved[2 * quarter] *= sign * betas.of_quarter(quarter).x;
      solved[2 * quarter + 1] *= sign * betas.of_quarter(quarter).y;
    }
    pack_fragment<Element>(scaled, solved, 0);
  }
};

struct Replay : ScanWarp {
  DEVICE void advance(State& s, uint32_t n, uint32_t slot_offset) const {
    Tile& slot = shared.at<Tile>(slot_offset);
    const Matrices& matrices = shared.at<Matrices>(slot_offset);
    const uint32_t own = in_this_step(warp);
    keep(s, n, own);
    Fetched fetched;
    ColumnVector::Fragment betas;
    float erased[8] = {}, solved[8];
    read_state(erased, s, slot, matrices, problem, [&] {
      fetched = fetch(slot, matrices, own);
      betas = own_betas(matrices);
    });
    solve(solved, [&](int i) { return fetched.values[i] - erased[i]; }, fetched);
    Fragment r, u;
    round(r, u, solved, betas, 1);
    start_update(s, u, slot);
    put_outputs(r, slot, shared.step(n), own);
    finish_update(s, u);
  }
};

struct Reverse : ScanWarp {
  DEVICE void load(State& g, const Step& step) const {
    StateWarp::load(g, step);
    if (step.length > 0) delta::backward::change_unit(g, step.source, scan.scale);
  }

  DEVICE void store(State& g, const Step& step) const {
    if (step.length > 0) delta::backward::change_unit(g, step.sink, scan.scale);
    StateWarp::store(g, step);
  }

  DEVICE void advance(State& g, uint32_t n, uint32_t slot_offset) const {
    Tile& slot = shared.at<Tile>(slot_offset);
    const Matrices& matrices = shared.at<Matrices>(slot_offset);
    const uint32_t own = in_this_step(warp);
    keep(g, n, own);
    Fetched fetched;
    ColumnVector::Fragment betas;
    Fragment outputs, x, erased;
    float read[8] = {}, solved[8];
    read_state<kKeysPanels>(read, g, slot, matrices, problem, [&] {
      load_fragment<true>(outputs, slot, kValuePanels + own / 4, own % 4);
      fetch_matrices(fetched, matrices);
      betas = own_betas(matrices);
    });
    add_pairs(read, outputs, fetched);
    solve<true>(solved, [&](int i) { return read[i]; }, fetched);
    round(x, erased, solved, betas, -1);
    start_update<kQueryPanels>(g, outputs, slot);
    start_update<kEraserPanels>(g, erased, slot);
    put_outputs(x, slot, shared.step(n), own);
    finish_update(g, erased);
    finish_update(g, outputs);
  }
};

template <Job kJob, class Steps>
DEVICE void run_scan(const Scan& scan) {
  constexpr bool kBack = kJob == Job::kReverse;
  using Traits = delta::backward::ScanTraits<kda::Traits, kBack>;
  const Problem& problem = scan.problem;
  const auto plan = [&](Header& shared) {
    StepList<Traits> steps{shared, problem};
    steps.open();
    delta::backward::in_turn<kBack>([&] {
      const uint32_t block = ptx::block_index();
      const scheduler::Scheduler<Traits> work{problem.args, problem.plan, block, shared.sequences};
      work.for_each_part([&](const auto& sequence, const scheduler::JobPart& part) {
        steps.list(
            scheduler::ChunkPlanner<Traits>{problem.args, problem.plan, block, sequence, part});
      });
      steps.close();
    });
  };
  run_block<kJob>(problem, [&](const StateWarp& warp) { run_states(Steps{{warp, scan}}); }, plan);
}

}  // namespace kda::backward
