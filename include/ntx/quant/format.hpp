// What a block format is.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "ntx/core/half.hpp"
#include "ntx/core/host_device.hpp"

namespace ntx::quant {

/// A row of weights is an array of `Block`s, each of which holds `block_values` numbers. `decode` gives one of them,
/// and must be NTX_HOST_DEVICE to run on the GPU. `id` is the tensor type in GGUF files.
template <class F>
concept Format = requires(const typename F::Block& block, int index) {
  { F::id } -> std::convertible_to<std::uint32_t>;
  { F::name } -> std::convertible_to<std::string_view>;
  { F::block_values } -> std::convertible_to<int>;
  { F::decode(block, index) } -> std::same_as<float>;
} && std::is_trivially_copyable_v<typename F::Block>;

/// A format that ntx can write: `encode` makes a block of `block_values` numbers.
template <class F>
concept Encodable = Format<F> && requires(std::span<const float, F::block_values> values) {
  { F::encode(values) } -> std::same_as<typename F::Block>;
};

/// A format with its own product of a row and a vector, which the CPU then uses instead of `decode`.
template <class F>
concept HasDot = Format<F> && requires(std::span<const typename F::Block> row, std::span<const float> vector) {
  { F::dot(row, vector) } -> std::same_as<float>;
};

/// A format that sets `cpu_only` needs no `.cu` file, and is refused on the GPU.
template <class F>
concept CpuOnly = Format<F> && requires { requires F::cpu_only; };

/// Decodes whole blocks from `blocks` until `values` is full.
template <Format F>
void decode_row(const std::byte* blocks, std::span<float> values) {
  const auto* block = reinterpret_cast<const typename F::Block*>(blocks);
  for (std::size_t first = 0; first < values.size(); first += F::block_values, ++block) {
    for (int index = 0; index < F::block_values; ++index) values[first + index] = F::decode(*block, index);
  }
}

/// Encodes `values`, a whole number of blocks, into `blocks`.
template <Encodable F>
void encode_row(std::span<const float> values, std::byte* blocks) {
  auto* block = reinterpret_cast<typename F::Block*>(blocks);
  for (std::size_t first = 0; first < values.size(); first += F::block_values, ++block) {
    *block = F::encode(values.subspan(first).template first<F::block_values>());
  }
}

}  // namespace ntx::quant
