// Generated from tools/kernels/residuals/portable/team.cuh. Do not edit.
// A team is a few warps that take one token at a time. Each warp has a slice of every row, which it
// alone copies to shared memory and reads, so warps meet only to add up their sums.
#pragma once

#include "common/access.cuh"
#include "ptx/copy.cuh"
#include "residuals/portable/views.cuh"

namespace residuals {

// A warp's slice of some rows, in shared or global memory.
struct Slices {
  const char* first;
  int64_t pitch;
  int count;

  // The rows that a tile has past the last repeat it, and get a weight of zero.
  DEVICE const char* row(int index) const {
    return first + lesser<uint32_t>(index, count - 1) * pitch;
  }
};

template <int kLowest = 1, int kEnd = 32>
DEVICE float sum_lanes(float value) {
  return across_lanes<kLowest, kEnd>(value, [](float a, float b) { return a + b; });
}

DEVICE char* block_memory() { return reinterpret_cast<char*>(&ptx::shared_memory<Piece<float>>()); }

class Team {
 public:
  // NVRTC 13.0 spills in the backward pass unless it sums addresses `narrowly`, and in the forward
  // pass if it does.
  explicit DEVICE Team(const Parameters& p, bool narrowly = false) : p_(p), narrowly_(narrowly) {
    const uint32_t warp = warp_index(), steps = divide_up(p.row_bytes, kStepBytes);
    index_ = warp / p.team_warps;
    member = warp % p.team_warps;
    number = ptx::block_index() * p.teams + index_;
    begin = steps * member / p.team_warps * kStepBytes;
    bytes = lesser<int>(steps * (member + 1) / p.team_warps * kStepBytes, p.row_bytes) - begin;
    memory_ = p.shared.first_team + index_ * p.shared.team_bytes;
  }

  DEVICE bool has_work() const { return index_ < p_.teams && number < p_.all_teams; }

  // One warp of each team, chosen so that they run on different schedulers.
  DEVICE bool leads() const { return member == (index_ & (p_.team_warps - 1)); }

  DEVICE void sync() const {
    if (p_.team_warps == 1) ptx::sync_warp();
    else ptx::sync_threads(1 + index_, 32 * p_.team_warps);
  }

  template <class Part>
  DEVICE Part* shared(int offset) const {
    const int narrow = ptx::kWideSharedPointers && narrowly_ ? offset : 0;
    char* first = &ptx::shared_element(block_memory(), memory_ + narrow);
    return reinterpret_cast<Part*>(first + (offset - narrow));
  }

  // Starts copying a token's rows to those of a stage from `first` on.
  DEVICE void fetch(const View& view, int count, int64_t token, int stage, int first) const {
    copy(address_in(view, 0, token), view.row_stride, count, staged(stage, first));
  }

  // Where `fetch` put them or, if the plan has no stages, where they lie.
  DEVICE Slices slices(const View& view, int count, int64_t token, int stage, int first) const {
    if (p_.stages == 0) return {address_in(view, 0, token) + begin, view.row_stride, count};
    return staged_slices(count, stage, first);
  }

  DEVICE Slices staged_slices(int count, int stage, int first) const {
    return {staged(stage, first), p_.shared.pitch, count};
  }

  DEVICE char* staged(int stage, int row) const {
    return shared<char>(stage * p_.shared.stage_bytes + row * p_.shared.pitch + begin);
  }

  // Every thread of the block must call this.
  DEVICE Slices load_queries() const {
    if (!p_.keep_queries) return {p_.queries.data + begin, p_.queries.row_stride, p_.query_count};
    char* resident = block_memory() + begin;
    if (index_ == 0) copy(p_.queries.data, p_.queries.row_stride, p_.query_count, resident);
    ptx::commit_copies();
    ptx::wait_copies<0>();
    ptx::sync_block();
    return kept_queries();
  }

  DEVICE Slices kept_queries() const {
    return {block_memory() + begin, p_.shared.pitch, p_.query_count};
  }

  // Calls visit(index, offset in the slice) for each piece that this lane has.
  template <int kPieces, int kBytes = kPieceBytes, class Visit>
  DEVICE void for_each_piece(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int offset = (32 * i + lane_index()) * kBytes;
      if (offset < bytes) visit(i, offset);
    }
  }

  // One piece of the team's sum of a query's gradient, to the workspace.
  template <class Element, int kColumns>
  DEVICE void store_query_sums(const float (&sums)[kColumns], int query, int offset) const {
    float* to = p_.query_sums + (int64_t{number} * p_.query_count + query) * p_.width +
                (begin + offset) / sizeof(Element);
#pragma unroll
    for (int first = 0; first < kColumns; first += 4) {
      const auto piece = Piece<float>::of([&](int j) { return sums[first + j]; });
      piece.store(reinterpret_cast<char*>(to + first));
    }
  }

  // Calls process(token, stage) for each of the team's tokens, once what start(token, stage)
  // fetched has arrived. The fetches for the other stages are in flight meanwhile.
  template <class Start, class Process>
  DEVICE void for_each_token(Start start, Process process) const {
    const int64_t lead = int64_t{greater(p_.stages - 1, 0)} * p_.all_teams;
    int stage = 0;
#pragma unroll 1
    for (int64_t token = number - lead; token < p_.tokens; token += p_.all_teams) {
      if (p_.stages > 0 && token + lead < p_.tokens) start(token + lead, stage);
      ptx::commit_copies();
      stage = stage + 1 < p_.stages ? stage + 1 : 0;
      if (token < 0) continue;
      static_assert(kMostStages == 4);
      if (p_.stages == 4) ptx::wait_copies<3>();
      else if (p_.stages == 3) ptx::wait_copies<2>();
      else if (p_.stages == 2) ptx::wait_copies<1>();
      else ptx::wait_copies<0>();
      ptx::sync_warp();
      process(token, stage);
      ptx::sync_warp();
    }
  }

  int number;        // in the grid, which is also its first token
  int member;        // this warp's index in the team
  int begin, bytes;  // of this warp's slice

 private:
  DEVICE void copy(const char* rows, int64_t stride, int count, char* to) const {
#pragma unroll 1
    for (int offset = lane_index() * kPieceBytes; offset < bytes; offset += 32 * kPieceBytes) {
      const char* source = rows + begin + offset;
      uint32_t target = ptx::shared_address(to) + offset;
#pragma unroll 4
      for (int row = 0; row < count; ++row, source += stride, target += p_.shared.pitch) {
        ptx::copy_async(target, source, true);
      }
    }
  }

  const Parameters& p_;
  const bool narrowly_;
  int index_, memory_;
};

}  // namespace residuals
