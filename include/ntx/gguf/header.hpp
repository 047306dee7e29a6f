// What a model's files say about themselves: everything but the weights.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "ntx/gguf/metadata.hpp"
#include "ntx/io/backend.hpp"
#include "ntx/quant/layout.hpp"

namespace ntx {
namespace gguf {

/// What every file starts with.
inline constexpr std::string_view magic = "GGUF";

struct TensorInfo {
  std::string name;
  std::vector<std::uint64_t> shape;  ///< The first dimension is the contiguous one.
  quant::Layout layout;
  io::FileId file = 0;
  std::uint64_t offset = 0;  ///< From the start of its file.

  std::uint64_t columns() const { return shape.empty() ? 1 : shape.front(); }
  /// The product of the other dimensions.
  std::uint64_t rows() const {
    std::uint64_t product = 1;
    for (std::size_t axis = 1; axis < shape.size(); ++axis) product *= shape[axis];
    return product;
  }
  std::uint64_t row_bytes() const { return layout.bytes(columns()); }
  std::uint64_t bytes() const { return rows() * row_bytes(); }
};

struct Header {
  Metadata metadata;                         ///< That of the first shard.
  std::vector<TensorInfo> tensors;           ///< Those of all shards, in the order listed.
  std::vector<std::filesystem::path> files;  ///< By FileId.
  std::vector<std::uint64_t> file_sizes;
  std::uint64_t header_bytes = 0;  ///< Summed over the files.

  std::uint64_t file_bytes() const { return std::reduce(file_sizes.begin(), file_sizes.end()); }

  /// Null if there is no such tensor.
  const TensorInfo* find(std::string_view name) const {
    const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
    return found == tensors.end() ? nullptr : &*found;
  }

  [[noreturn]] void fail(const TensorInfo& tensor, std::string_view cause) const {
    const std::string file = tensor.file < files.size() ? files[tensor.file].string() : metadata.source();
    throw FormatError{util::concat(file, ": tensor '", util::printable(tensor.name), "': ", cause)};
  }
};

}  // namespace gguf

namespace detail {

inline constexpr std::size_t gguf_longest_name = 63;
inline constexpr std::uint32_t gguf_highest_rank = 4;

/// What the start of the data and of each tensor is a multiple of.
inline std::uint32_t gguf_alignment(const gguf::Metadata& metadata) {
  const auto alignment = metadata.find<std::uint32_t>("general.alignment").value_or(32);
  if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
    metadata.fail("general.alignment", concat(alignment, " is not a power of two"));
  }
  return alignment;
}

/// Why no GGUF file can hold this tensor, or nothing if one can. In that case its sizes do not overflow.
inline std::string gguf_tensor_fault(const gguf::TensorInfo& tensor) {
  if (tensor.name.size() > gguf_longest_name) return concat("its name is longer than ", gguf_longest_name, " bytes");
  if (tensor.shape.size() > gguf_highest_rank) return concat("has more than ", gguf_highest_rank, " dimensions");
  // Zeros count as ones, so that no partial product overflows either.
  std::uint64_t room = (std::uint64_t{1} << 62) / std::max(tensor.layout.block_bytes, 1U);
  for (const std::uint64_t size : tensor.shape) room /= std::max<std::uint64_t>(size, 1);
  if (room == 0) return "its dimensions are impossibly large";
  if (tensor.columns() % tensor.layout.block_values != 0) {
    return concat("its rows of ", tensor.columns(), " values are not whole ", tensor.layout.name, " blocks of ",
                  tensor.layout.block_values);
  }
  return {};
}

}  // namespace detail
}  // namespace ntx
