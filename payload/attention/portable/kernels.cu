// Generated from tools/kernels/attention/portable/kernels.cu. Do not edit.
// Attention on any card from sm_80 on, and in fp32. A persistent block of four warps takes one job
// at a time. The head sizes are run-time values.
#include "attention/output.cuh"
#include "attention/portable/products.cuh"
#include "attention/query_jobs.cuh"

namespace attention {

template <class Element>
DEVICE void attend(const Call& call, SharedJob& job, int warp) {
  constexpr int kKeys = Products<Element>::kKeys;
  const Products<Element> products{call, job, warp};
  const Band& band = job.bands[warp];
  Softmax softmax;
  float o[32 * kMostPanels] = {}, factors[2];
  if (job.columns > 0) products.begin();
#pragma unroll 1
  for (int key = 0; key < job.columns; key += kKeys) {
    float s[kKeys / 2] = {};
    products.add_scores(s, key);
    mask(s, band.first - key, band.end - key, job.columns - key);
    if (softmax.weigh(s, call.scale_log2, factors)) scale_rows(o, factors);
    products.add_values(o, s, key);
  }
  Total totals[2];
  softmax.close(totals);
  store_band<Element>(o, totals, call, {job, band});
}

template <class Element>
DEVICE void run_jobs(const Call& call) {
  SharedJob& job = ptx::shared_memory<SharedJob>();
  const int warp = warp_index();
  fill_padding<Element>(call, warp, kBands);
  for (QueryJobs<kBands> jobs;;) {
    if (warp == 0) jobs.claim(job, *ptx::in_global_memory(call.schedule), call.batch);
    ptx::sync_block();
    if (job.columns == kNoJob) return;
    attend<Element>(call, job, warp);
    ptx::sync_block();
  }
}

}  // namespace attention

KERNEL(32, 1) attention_schedule(GRID_CONSTANT attention::Call call) {
  using namespace attention;
  make_schedule(*call.schedule, call.batch, QueryDivider<kBands>{call.batch, call.splits});
}

KERNEL(attention::kThreads, 2) attention_fp32(GRID_CONSTANT attention::Call call) {
  attention::run_jobs<float>(call);
}

KERNEL(attention::kThreads, 2) attention_bf16(GRID_CONSTANT attention::Call call) {
  attention::run_jobs<ptx::Bf16>(call);
}

KERNEL(attention::kThreads, 2) attention_fp16(GRID_CONSTANT attention::Call call) {
  attention::run_jobs<ptx::Fp16>(call);
}

KERNEL(32 * attention::kMergeWarps, 4) attention_merge(GRID_CONSTANT attention::Call call) {
  if (call.output.dtype == DType::kFloat32) attention::merge_segments<float>(call);
  else if (call.output.dtype == DType::kBFloat16) attention::merge_segments<ptx::Bf16>(call);
  else attention::merge_segments<ptx::Fp16>(call);
}
