// The arguments of a device's operations. Every pointer is to that device's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "ntx/core/half.hpp"
#include "ntx/device/cache_type.hpp"

namespace ntx::detail {

struct FormatKernels;

/// A matrix of floats with one row for each row of the batch.
struct Activations {
  float* data = nullptr;
  std::uint32_t rows = 0;
  std::uint32_t width = 0;
  std::uint32_t stride = 0;  ///< Floats from one row to the next.

  NTX_HOST_DEVICE float* row(std::size_t index) const { return data + index * stride; }
  Activations columns(std::uint32_t first, std::uint32_t count) const { return {data + first, rows, count, stride}; }
  Activations of_rows(std::uint32_t first, std::uint32_t count) const {
    return {data + std::size_t{first} * stride, count, width, stride};
  }
};

/// out[r] = in[source_rows[r]] * weight / rms(in[source_rows[r]]).
struct Normalization {
  Activations in;
  const std::uint32_t* source_rows = nullptr;  ///< Null takes the rows as they come.
  const float* weight = nullptr;               ///< Null for no norm at all: the rows are only gathered.
  float epsilon = 0;

  NTX_HOST_DEVICE const float* source(std::uint32_t row) const {
    return in.data + std::size_t{source_rows != nullptr ? source_rows[row] : row} * in.stride;
  }
};

/// A gated linear unit: g * sigmoid(slope * g + cubic * g^3) * (u + up_offset), where g is the gate capped at `limit`
/// and u is up clamped to it. One formula without branches serves every kernel. The default is SwiGLU.
struct Glu {
  /// With GELU's tanh form, since (1 + tanh(z)) / 2 is sigmoid(2z).
  static constexpr Glu gelu() { return {.slope = 1.5957691F, .cubic = 0.07135482F}; }

  float slope = 1;
  float cubic = 0;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;

  // Comparisons rather than min and max, which would drop a NaN.
  NTX_HOST_DEVICE float capped(float value) const { return value > limit ? limit : value; }
  NTX_HOST_DEVICE float up(float value) const { return (value < -limit ? -limit : capped(value)) + up_offset; }
  NTX_HOST_DEVICE float logit(float gate) const { return gate * (slope + cubic * gate * gate); }
};

/// out = glu(gate, up)
struct Gating {
  Activations gate;
  Activations up;
  Glu glu{};
};

/// How an operand's values follow from other activations, whose rows are aligned to 16 bytes if its width is a multiple
/// of 32.
struct Recipe {
  enum class Kind : std::uint8_t { none, normalize, gate };

  static Recipe of(const Normalization& normalization) { return {Kind::normalize, normalization, {}}; }
  static Recipe of(const Gating& gating) { return {Kind::gate, {}, gating}; }

  /// By the root mean square.
  NTX_HOST_DEVICE bool divides() const { return kind == Kind::normalize && normalization.weight != nullptr; }

  Kind kind = Kind::none;
  Normalization normalization;
  Gating gating;
};

/// Consecutive rows of an operand, and the matrices of the expert that they go through.
struct alignas(16) RowGroup {
  /// A tile of rows starts at a multiple of this.
  static constexpr std::uint32_t tile_alignment = 8;

  const std::byte* weights[3]{};
  std::uint32_t first_row = 0;
  std::uint16_t rows = 0;
  std::uint16_t expert = 0;  ///< Within its layer.

  NTX_HOST_DEVICE RowGroup of_rows(std::uint32_t first, std::uint32_t count) const {
    return {{weights[0], weights[1], weights[2]}, first, static_cast<std::uint16_t>(count), expert};
  }
};

/// Lets one launch serve many experts. Rows that are in no group get no results. On a device with memory of its own,
/// neither do those of a group whose weights are null.
struct Grouping {
  const RowGroup* groups = nullptr;  ///< Null if all rows go through the same matrices.
  std::uint32_t count = 0;
  /// 1, 16, 32, 64 or 128. Where DeviceInfo::tiles_groups, it chooses the kernels, and each group lies within a tile of
  /// so many rows. With 1, the groups then have the operand's rows in order.
  std::uint32_t tile_rows = 0;
  /// If not null, each group's matrices have only so many rows in place. Device::multiply_gated() leaves the other
  /// results as they are, and from any other product they mean nothing.
  const std::uint32_t* matrix_rows = nullptr;
};

/// The form of a batch's operand that a GPU's kernels for a format read.
enum class OperandForm : std::uint8_t { floats, integers, halves };

/// The activations that weights are multiplied by, in whatever forms the device's kernels want. The storage starts
/// with the values as floats, each row padded with zeros to a multiple of `group`; the rest is the device's own.
struct Operand {
  static constexpr std::uint32_t group = 32;

  std::byte* storage = nullptr;  ///< Device::operand_bytes() of it, aligned to 256.
  std::uint32_t rows = 0;
  std::uint32_t width = 0;
  Recipe recipe{};  ///< If it has one, the storage has not been filled.
  Grouping grouping{};
  // On the host, an operand can be a part of another.
  std::uint32_t rows_before = 0;
  std::uint32_t rows_after = 0;
  /// Set before it is filled, if all who will read it take that form. A GPU can then leave out the others.
  OperandForm only_form = OperandForm::floats;
  /// Set before it is filled, if attention or a delta net will do that: the size of their heads. A GPU may then
  /// keep a further form for a product of all the rows.
  std::uint32_t head_size = 0;

  NTX_HOST_DEVICE bool grouped() const { return grouping.groups != nullptr; }
  /// The rows that go through one matrix together.
  NTX_HOST_DEVICE std::uint32_t rows_a_matrix() const { return grouped() ? grouping.tile_rows : rows; }
  Operand part(const RowGroup& own) const {
    auto* const first = reinterpret_cast<std::byte*>(values(own.first_row));
    return {first, own.rows, width, {}, {}, own.first_row, rows - own.first_row - own.rows};
  }
  NTX_HOST_DEVICE std::uint32_t padded_width() const { return (width + group - 1) / group * group; }
  Activations floats() const { return {values(0), rows, padded_width(), padded_width()}; }
  NTX_HOST_DEVICE float* values(std::uint32_t row) const {
    return reinterpret_cast<float*>(storage) + std::size_t{row} * padded_width();
  }
};

enum class Store : std::uint8_t { replace, add };

/// out[r][i] (= or +=) (weights[i] · operand[r] + bias[i]) * scale, for a range of a matrix's rows.
struct Product {
  const FormatKernels* format = nullptr;
  const std::byte* weights = nullptr;  ///< `out.width` rows, back to back. A host needs only a block's alignment.
  const float* bias = nullptr;         ///< May be null. With a grouped operand, it has a row for each expert.
  Activations out;
  Store store = Store::replace;
  std::uint8_t slice = 0;  ///< With a grouped operand, which of each group's weights stand for `weights`.
  float scale = 1;

  NTX_HOST_DEVICE const float* bias_of(const RowGroup& group) const {
    return bias != nullptr ? bias + std::size_t{group.expert} * out.width : nullptr;
  }
};

/// to[r][i] (= or +=) (from[r][i] + bias[i]) * scale. `from` or `to` may be pinned host memory. A plain copy keeps
/// every bit.
struct Handover {
  Activations from;
  Activations to;
  const float* bias = nullptr;  ///< May be null.
  Store store = Store::replace;
  float scale = 1;
};

/// Where a row of the batch stands in the KV cache. It sees, in order of position, the `trunk_count` cells listed from
/// `trunk_first` and then the `branch_count` listed from `branch_first`. The last of these is its own.
struct RowView {
  std::uint32_t cell = 0;
  std::uint32_t trunk_first = 0;
  std::uint32_t trunk_count = 0;
  std::uint32_t branch_first = 0;
  std::uint32_t branch_count = 0;

  NTX_HOST_DEVICE std::uint32_t visible() const { return trunk_count + branch_count; }
  /// Where the list of cells has the one at `position`.
  NTX_HOST_DEVICE std::uint32_t entry(std::uint32_t position) const {
    return position < trunk_count ? trunk_first + position : branch_first + (position - trunk_count);
  }
};

struct alignas(8) Rotation {
  float cos;
  float sin;
};

enum class RopePairing : std::uint8_t {
  adjacent,  ///< (2i, 2i + 1)
  halves,    ///< (i, i + rotated_pairs)
};

struct AttentionShape {
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t rotated_pairs = 0;  ///< At most head_size / 2; the rest of a head is not rotated.
  RopePairing pairing = RopePairing::adjacent;
  std::uint32_t cells = 0;  ///< The cache's capacity.
  CacheType cache_type = CacheType::f16;

  /// Where a head starts among a layer's keys or values, which are [kv_head][cell][head_size].
  NTX_HOST_DEVICE std::size_t cache_index(std::uint32_t kv_head, std::uint32_t cell) const {
    return (std::size_t{kv_head} * cells + cell) * head_size;
  }
  /// The size of a layer's keys, or of its values.
  std::uint64_t cache_bytes() const {
    const std::uint64_t numbers = cache_index(kv_heads, 0);
    return cache_type == CacheType::f16 ? numbers * sizeof(Half) : numbers + numbers / Operand::group * sizeof(Half);
  }
};

/// A layer's keys, or its values. Numbers beyond the type's range saturate.
struct CachePlane {
  /// 127 times a scale that F16 holds exactly, so that no level decodes to infinity.
  static constexpr float largest_q8_0 = 127 * 512;

  std::byte* data = nullptr;

  NTX_HOST_DEVICE Half* halves() const { return reinterpret_cast<Half*>(data); }
  /// Q8_0 has all its levels and then all its scales, which keeps heads aligned.
  NTX_HOST_DEVICE std::int8_t* levels() const { return reinterpret_cast<std::int8_t*>(data); }
  NTX_HOST_DEVICE Half* scales(const AttentionShape& shape) const {
    return reinterpret_cast<Half*>(data + shape.cache_index(shape.kv_heads, 0));
  }
};

/// An RMS norm of each head of the queries and of the keys. The weights are a head long; both are null for no norm.
struct HeadNorms {
  const float* query = nullptr;
  const float* key = nullptr;
  float epsilon = 0;
  bool values = false;  ///< They are normed too, without weights.
};

/// Norms and rotates queries and keys, stores every row's key and value in its cell, and then lets each row attend to
/// the cells that it sees.
struct Attention {
  AttentionShape shape;
  Activations qkv;                      ///< A row is its queries, keys and values. It may be overwritten.
  const Rotation* rotations = nullptr;  ///< [row][rotated_pairs]
  const RowView* views = nullptr;       ///< [row]
  const std::uint32_t* cell_list = nullptr;
  std::uint32_t most_visible = 0;  ///< At least the largest RowView::visible().
  CachePlane keys;
  CachePlane values;
  std::byte* scratch = nullptr;  ///< Device::attention_scratch_bytes() of it.
  HeadNorms norms;
  float scale = 0;  ///< What scores are multiplied by.
  /// Null, or for each head a score that joins the softmax and has no value.
  const float* sinks = nullptr;
  bool gates = false;            ///< Each query is followed by as many logits, whose sigmoids multiply its result.
  bool keys_are_values = false;  ///< A row ends with its keys, which before their norm and rotation are its values too.
  bool only_stores = false;      ///< No row attends, and the queries are not read.
  bool separate_lists = false;   ///< No two rows see the same stretch of the list.

  NTX_HOST_DEVICE float* query(std::uint32_t row, std::uint32_t head) const {
    return qkv.row(row) + (gates ? 2 * head : head) * shape.head_size;
  }
  NTX_HOST_DEVICE float* key(std::uint32_t row, std::uint32_t kv_head) const {
    return query(row, shape.heads) + kv_head * shape.head_size;
  }
  NTX_HOST_DEVICE float* value(std::uint32_t row, std::uint32_t kv_head) const {
    return key(row, keys_are_values ? kv_head : shape.kv_heads + kv_head);
  }
};

}  // namespace ntx::detail
