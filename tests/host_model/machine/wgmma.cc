// wgmma, a warp at a time. A product reads its operands when it is issued and poisons its
// accumulators; the wait that covers it checks that nothing has changed, and delivers the sums.
#include "ptx/wgmma.cuh"

#include <algorithm>
#include <cstring>

#include "machine/fragment.h"

namespace model {
namespace {

struct Issue {
  float* d;
  const uint32_t* a_registers;
  uint64_t a, b;
  bool accumulate;
};

[[noreturn, gnu::noinline]] void fail_descriptor(uint64_t descriptor) {
  fail(format("descriptor %#lx is not of the plain 128-byte-swizzle kind", descriptor));
}

// Calls visit(eight elements in shared memory, their place in `seen`), which is laid out as
// [row][16], or as [16][row] if the operand is transposed.
template <class Visit>
[[gnu::flatten]] void for_each_piece(Product::Operand& operand, Visit visit) {
  const uint64_t descriptor = operand.descriptor;
  const uint64_t kind = descriptor & 0xffffc000c000c000;
  const bool swizzled = kind == uint64_t{1} << 62;
  if (!swizzled && (kind != 0 || !operand.transposed)) fail_descriptor(descriptor);
  const auto field = [=](int shift) -> uint32_t { return (descriptor >> shift & 0x3fff) * 16; };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  const SharedMemory shared;
  uint16_t* seen = operand.seen;
  const auto piece = [&](uint32_t offset) {
    visit(shared.at(swizzled ? swizzle128(start + offset) : start + offset, 16, 16), seen);
    seen += 8;
  };
  const uint32_t first = operand.first_row, end = first + operand.rows;
  if (!swizzled) {
    for (uint32_t k = 0; k < 16; ++k)
      for (uint32_t row = first; row < end; row += 8)
        piece(k / 8 * leading + k % 8 * 16 + row / 8 * stride);
  } else if (operand.transposed) {
    for (uint32_t k = 0; k < 16; ++k)
      for (uint32_t row = first; row < end; row += 8)
        piece(k / 8 * stride + k % 8 * 128 + row / 64 * leading + row % 64 * 2);
  } else {
    for (uint32_t row = first; row < end; ++row)
      for (uint32_t k = 0; k < 16; k += 8) piece(row / 8 * stride + row % 8 * 128 + k * 2);
  }
}

[[noreturn, gnu::noinline]] void fail_operand(const uint8_t* shared, const char* what) {
  fail(format("the wgmma operand at shared offset %td %s", shared - this_block().shared, what));
}

void read_operand(Product::Operand& operand, uint64_t descriptor, int first_row, int rows,
                  bool transposed) {
  operand.descriptor = descriptor;
  operand.first_row = first_row;
  operand.rows = rows;
  operand.transposed = transposed;
  const uint8_t *base = this_block().shared, *fenced = this_block().fenced_shared;
  for_each_piece(operand, [=](const uint8_t* shared, uint16_t* seen) {
    if (std::memcmp(shared, fenced + (shared - base), 16))
      fail_operand(shared, "is read with no fence_async_proxy since it was written");
    std::memcpy(seen, shared, 16);
  });
}

void check_unchanged(Product::Operand& operand) {
  for_each_piece(operand, [](const uint8_t* shared, const uint16_t* seen) {
    if (std::memcmp(shared, seen, 16)) fail_operand(shared, "was written while in flight");
  });
}

// Retired products. The latest is used first, since the processor's cache may still hold it.
std::vector<std::unique_ptr<Product>> spare_products;

Product& add_product(Warp& warp) {
  if (spare_products.empty()) return *warp.products.emplace_back(new Product);
  warp.products.push_back(std::move(spare_products.back()));
  spare_products.pop_back();
  return *warp.products.back();
}

// Starts from the sums of a product in flight on the same registers, or else from the registers.
void take_sums(Product& product, bool accumulate) {
  const uint32_t columns = product.columns;
  auto& products = this_warp().products;
  const auto earlier = std::find_if(products.rbegin() + 1, products.rend(), [&](const auto& p) {
    return p->d[0] == product.d[0] && p->columns == product.columns;
  });
  if (earlier != products.rend()) {
    (*earlier)->continued = true;
    std::copy_n((*earlier)->sums, 16 * columns, product.sums);
  } else {
    for (int lane = 0; lane < kLanes; ++lane) {
      float* d = product.d[lane];
      for (uint32_t i = 0; accumulate && i < columns / 2; i += 4) {
        std::memcpy(&product.sums[sum_index(lane, 0, columns) + 2 * i], d + i, 8);
        std::memcpy(&product.sums[sum_index(lane, 2, columns) + 2 * i], d + i + 2, 8);
      }
      std::memset(d, kPoison, columns / 2 * sizeof(float));
    }
  }
  if (!accumulate) std::fill_n(product.sums, 16 * columns, 0.f);
}

// The part of an issue that is the same for every type and shape. It leaves A in `a`.
[[gnu::noinline]] Product& begin_product(PackedA& a, int columns, bool transpose_b) {
  Warp& warp = this_warp();
  const Issue issue = operands_of<Issue>(0);
  Product& product = add_product(warp);
  product.group = warp.committed_groups;
  product.columns = columns;
  product.a_in_registers = issue.a_registers;
  product.continued = false;

  for (int lane = 0; lane < kLanes; ++lane) {
    const Issue& own = operands_of<Issue>(lane, warp);
    if (own.a != issue.a || own.b != issue.b || own.accumulate != issue.accumulate)
      fail("lanes give wgmma different descriptors");
    product.d[lane] = own.d;
    if (!issue.a_registers) continue;
    product.a_registers[lane] = own.a_registers;
    std::memcpy(product.a_seen[lane], own.a_registers, 16);
    a.read(lane, own.a_registers);
  }
  if (!issue.a_registers) {
    read_operand(product.a, issue.a, warp.index % 4 * 16, 16, false);
    std::memcpy(a.at, product.a.seen, sizeof a);
  }
  read_operand(product.b, issue.b, 0, columns, transpose_b);
  take_sums(product, issue.accumulate);
  return product;
}

template <class T, bool kTransposeB, int kColumns>
void issue_product() {
  PackedA packed_a;
  Product& product = begin_product(packed_a, kColumns, kTransposeB);
  alignas(64) float a[16][16], b[16][kColumns];
  decode<T>(a, packed_a.at);
  if constexpr (kTransposeB) {
    decode<T>(b, product.b.seen);
  } else {
    const auto* seen = reinterpret_cast<const uint32_t*>(product.b.seen);
    alignas(64) uint32_t pairs[8][kColumns];
#pragma omp simd
    for (int column = 0; column < kColumns; ++column)
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k) pairs[k][column] = seen[column * 8 + k];
    decode_pairs<T>(b, pairs);
  }
  multiply(product.sums, a, b);
}

void retire(Product& product) {
  const uint32_t columns = product.columns;
  check_unchanged(product.b);
  if (!product.a_in_registers) check_unchanged(product.a);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (product.a_in_registers && std::memcmp(product.a_registers[lane], product.a_seen[lane], 16))
      fail("the A registers of a wgmma were written while in flight");
    if (product.continued) continue;
    float* d = product.d[lane];
    if (!is_poisoned(d, columns / 2 * sizeof(float)))
      fail("the accumulators of a wgmma were written while in flight");
    for (uint32_t i = 0; i < columns / 2; i += 4) {
      std::memcpy(d + i, &product.sums[sum_index(lane, 0, columns) + 2 * i], 8);
      std::memcpy(d + i + 2, &product.sums[sum_index(lane, 2, columns) + 2 * i], 8);
    }
  }
}

}  // namespace

template <class T, bool kTransposeB, int kColumns>
void wgmma(float* d, const uint32_t* a_registers, uint64_t a, uint64_t b, bool accumulate) {
  static_assert(kColumns <= Product::kMaxColumns);
  Issue own = {d, a_registers, a, b, accumulate};
  collective(issue_product<T, kTransposeB, kColumns>, &own);
}

void wgmma_wait(int pending) {
  collective(
      [] {
        auto& products = this_warp().products;
        const int first_pending = this_warp().committed_groups - operands_of<int>(0);
        auto product = products.begin();
        for (; product != products.end() && (*product)->group < first_pending; ++product) {
          retire(**product);
          spare_products.push_back(std::move(*product));
        }
        products.erase(products.begin(), product);
      },
      &pending);
}

// The shapes of tools/generator/wgmma.py.
template void wgmma<ptx::Bf16, false, 32>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, false, 32>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, true, 32>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, true, 32>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, false, 64>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, false, 64>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, true, 128>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, true, 128>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, false, 80>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, false, 80>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, false, 128>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, false, 128>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, true, 64>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, true, 64>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, true, 256>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, true, 256>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, false, 192>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, false, 192>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, true, 192>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, true, 192>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Bf16, false, 16>(float*, const uint32_t*, uint64_t, uint64_t, bool);
template void wgmma<ptx::Fp16, false, 16>(float*, const uint32_t*, uint64_t, uint64_t, bool);

}  // namespace model

void ptx::wgmma_commit() {
  model::collective([] { ++model::this_warp().committed_groups; });
}
