// What a gated delta net's kernels for a few steps and for many have in common.
#pragma once

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/delta_net.hpp"

namespace ntx::detail::cuda {

inline constexpr unsigned delta_size = DeltaShape::gpu_size;
static_assert(delta_size == 4 * warp_size && delta_size == Panel::columns);

inline __device__ float dot(const float4& a, const float4& b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline __device__ float4 times(float factor, const float4& a) {
  return {factor * a.x, factor * a.y, factor * a.z, factor * a.w};
}
inline __device__ float4 add_times(const float4& sum, float factor, const float4& a) {
  return {fmaf(factor, a.x, sum.x), fmaf(factor, a.y, sum.y), fmaf(factor, a.z, sum.z), fmaf(factor, a.w, sum.w)};
}

/// What finishes a lane's four results of a head. It is loaded early, since it does not depend on them.
class DeltaOutput {
 public:
  DeltaOutput() = default;
  __device__ DeltaOutput(const DeltaNet& net, unsigned row, unsigned head)
      : row_{row},
        column_{head * delta_size + 4 * lane_index()},
        gates_{load_four(net.gates.row(row), column_, net.gates.width)},
        weights_{load_four(net.norm_weight, 4 * lane_index(), delta_size)} {}

  /// A whole warp calls it.
  __device__ void store(const DeltaNet& net, const Operand& out, const float4& result) const {
    const auto [x, y, z, w] = times(rsqrtf(sum_over_lanes(dot(result, result)) / delta_size + net.epsilon), result);
    store_operand(out, row_, column_,
                  {x * weights_.x * net.gate(gates_.x), y * weights_.y * net.gate(gates_.y),
                   z * weights_.z * net.gate(gates_.z), w * weights_.w * net.gate(gates_.w)});
  }

 private:
  unsigned row_;
  unsigned column_;
  float4 gates_;
  float4 weights_;
};

/// A head's part of a log. The step multiplied the state by `decay`, and added the outer product of the other two.
struct alignas(16) StepLog {
  float key[delta_size];
  float delta[delta_size];
  float decay;

  static __device__ StepLog& of(const DeltaNet& net, unsigned index, unsigned head) {
    return *reinterpret_cast<StepLog*>(net.log(index, head));
  }
};
static_assert(sizeof(StepLog) == DeltaShape{1, 1, delta_size}.log_floats() * sizeof(float));

}  // namespace ntx::detail::cuda
