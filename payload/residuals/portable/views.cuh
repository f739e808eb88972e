// Generated from tools/kernels/residuals/portable/views.cuh. Do not edit.
// The addresses of rows and floats.
#pragma once

#include "common/piece.cuh"
#include "common/sigmoid.cuh"
#include "residuals/portable/parameters.h"

namespace residuals {

constexpr float kLn2 = 0.6931471805599453f;

DEVICE char* address_in(const View& view, int row, int64_t token) {
  return view.data + row * view.row_stride + token * view.token_stride;
}

DEVICE float& float_in(const View& view, int row, int64_t token) {
  return *ptx::in_global_memory(reinterpret_cast<float*>(address_in(view, row, token)));
}

}  // namespace residuals
