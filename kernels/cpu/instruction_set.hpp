// The inner loops that exist once for each instruction set, other than the products.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "ntx/core/half.hpp"
#include "ntx/device/cpu_kernel.hpp"
#include "ntx/device/shortlisting.hpp"
#include "strip.hpp"

namespace ntx::detail::cpu {

inline constexpr std::uint32_t largest_head = 512;
inline constexpr float largest_half = 65504;

/// The cache's keys and values at consecutive positions. Entries from `count` on repeat the last one.
struct Window {
  static constexpr std::uint32_t positions = 32;

  std::array<const Half*, positions> keys;
  std::array<const Half*, positions> values;
  std::uint32_t count;
  std::uint32_t head_size;
};

/// One head's attention so far. Weights are relative to the top score, and shrink when a higher one comes.
struct alignas(32) HeadState {
  std::array<float, largest_head> query;  ///< Scaled, and padded with zeros.
  std::array<float, largest_head> mix;    ///< The weighted sum of the values.
  float top_score;
  float total_weight;
};

/// One token's step of some columns of a delta net's state.
struct DeltaStep {
  static constexpr std::uint32_t columns = 32;

  std::uint32_t size;  ///< Of the query and the key.
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float beta;
  const float* before;  ///< [size][columns]
  float* after;         ///< May be the same.
  float* result;
};

using SignDistances = std::array<std::uint32_t, Signs::members>;

struct InstructionSet {
  std::string_view option;  ///< Its value of NTX_CPU_ISA.
  std::string_view name;
  bool (*supported)();
  CpuKernel::Multiply CpuKernel::* multiply;

  /// `values` are whole groups, at most a strip of them.
  void (*quantize)(std::span<const float> values, Strip& strip);
  void (*normalize)(std::span<const float> in, const float* weight, float epsilon, float* out);
  void (*apply_glu)(const Glu& glu, std::span<const float> gate, const float* up, float* out);
  /// Saturates at F16's largest value, and keeps NaN.
  void (*narrow)(std::span<const float> in, Half* out);
  /// Multiplies each group of levels by its scale.
  void (*widen)(std::span<const std::int8_t> levels, const Half* scales, Half* out);
  /// A head's result does not depend on the other heads.
  void (*attend)(const Window& window, std::span<HeadState> heads);
  void (*delta_step)(const DeltaStep& step);
  /// From each of a group's members to a vector, which is `rounded` chunk by chunk.
  SignDistances (*sign_distances)(const Signs& signs, const BitPlanes* rounded, std::uint32_t group);
  /// Reads `memory`, which is whole pages, as fast as it can. The result only keeps the loads alive.
  std::uint64_t (*read)(std::span<const std::byte> memory);

  /// A set that differs from this one only in its products.
  InstructionSet with_products(std::string_view its_option, std::string_view its_name, bool (*is_supported)(),
                               CpuKernel::Multiply CpuKernel::* products) const {
    InstructionSet set = *this;
    set.option = its_option;
    set.name = its_name;
    set.supported = is_supported;
    set.multiply = products;
    return set;
  }
};

extern const InstructionSet portable_set;
#ifdef __x86_64__
extern const InstructionSet avx2_set;
const InstructionSet& avx_vnni_set();
const InstructionSet& avx512_set();
#endif

/// The set that NTX_CPU_ISA names, or else the best that this CPU has.
const InstructionSet& choose_instruction_set();

}  // namespace ntx::detail::cpu
