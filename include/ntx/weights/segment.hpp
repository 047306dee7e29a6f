// Weights as the pipeline sees them.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "ntx/device/format_kernels.hpp"
#include "ntx/gguf/header.hpp"
#include "ntx/io/read_range.hpp"

namespace ntx::detail {

/// A tensor, bound to its format's kernels.
struct Weight {
  gguf::TensorInfo tensor;
  const FormatKernels* format = nullptr;
};

/// One of an expert's matrices: a whole tensor, or a part of one that holds all of a layer's experts.
struct Slice {
  Extent extent;
  const FormatKernels* format = nullptr;
};

/// Its gate, up and down matrices.
using Expert = std::array<Slice, 3>;

/// An index into the model's matrices, which are in the order of use.
using MatrixId = std::uint32_t;

/// How weights reach the device, best first.
enum class Path {
  resident,  ///< They are where it computes.
  pinned,    ///< It copies them from pinned RAM.
  mapped,    ///< It copies them from a registered mapping of the file.
  direct,    ///< They are read from disk into a ring that it computes on.
  staged,    ///< It copies them from the staging ring, where they came from disk or from RAM that could not be pinned.
};

/// Whether they go through the staging ring.
constexpr bool is_read(Path path) { return path == Path::direct || path == Path::staged; }

/// Consecutive rows of a matrix that lie in one place.
struct Segment {
  MatrixId matrix = 0;
  std::uint32_t first_row = 0;
  std::uint32_t rows = 0;
  Path path = Path::staged;
  const std::byte* data = nullptr;  ///< Null on disk.
  Extent extent;                    ///< Where the file has them.

  std::uint64_t row_bytes() const { return extent.bytes / rows; }

  /// `count` of its rows, after the first `skip`.
  Segment part(std::uint32_t skip, std::uint32_t count) const {
    const std::uint64_t skipped = skip * row_bytes();
    return {matrix,
            first_row + skip,
            count,
            path,
            data != nullptr ? data + skipped : nullptr,
            {extent.file, extent.offset + skipped, count * row_bytes()}};
  }
};

inline std::uint32_t share_of_rows(std::uint32_t rows, double share) {
  return static_cast<std::uint32_t>(std::lround(share * rows));
}

/// Where segments start in a device's memory.
inline constexpr std::size_t segment_alignment = 256;

}  // namespace ntx::detail
