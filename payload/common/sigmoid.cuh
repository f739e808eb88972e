// Generated from tools/kernels/common/sigmoid.cuh. Do not edit.
// The logistic function, on the hardware's approximate instructions.
#pragma once

#include "ptx/number.cuh"

constexpr float kLog2E = 1.4426950408889634f;

DEVICE float sigmoid(float x) { return ptx::reciprocal(1.0f + ptx::exp2(-x * kLog2E)); }
