// One step of a layer, and what it has to work with.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ntx/blocks/tensors.hpp"
#include "ntx/device/recurrence.hpp"
#include "ntx/weights/weights.hpp"

namespace ntx::detail {

/// How a pass can be cut in two, so that the device computes one part while the host sees to the other's experts.
struct MicroBatches {
  MicroBatchRows rows{};  ///< Zeros if it is to stay whole.
  std::array<Recurrence, 2> recurrences{};

  explicit operator bool() const { return rows[0] > 0; }
};

/// What the host has sent. The pointers are to the device's memory, and for one row they are always the same.
struct PassInputs {
  std::uint32_t rows = 0;
  const std::byte* embeddings = nullptr;  ///< As the file has them, like the next.
  const std::byte* ngram_rows = nullptr;
  const Rotation* rotations = nullptr;  ///< [table][row][pair]
  const RowView* views = nullptr;
  const RowView* window_views = nullptr;
  const std::uint32_t* logit_rows = nullptr;  ///< Those that want logits.
  const std::uint32_t* cell_list = nullptr;
  Recurrence recurrence;
  // The rows of the pass that these leave out.
  std::uint32_t rows_before = 0;
  std::uint32_t rows_after = 0;
  MicroBatches micro_batches{};

  /// What full attention needs for some of the rows.
  PassInputs for_attention(std::uint32_t first, std::uint32_t count) const {
    return {.rows = count,
            .rotations = rotations,
            .views = views + first,
            .cell_list = cell_list,
            .rows_before = first,
            .rows_after = rows - first - count};
  }
};

/// The floats from one row of what a block holds to the next.
inline std::uint32_t held_stride(std::uint32_t width) { return round_up(width, Operand::group); }

/// A batch on its way through the layers. The pointers are to the device's memory.
struct Pass {
  const Description& model;
  const Capacity& capacity;
  Device& device;
  Weights& weights;
  std::span<const float* const> vectors;
  std::span<const float* const> host_vectors;  ///< Null unless the CPU needs a copy.
  PassInputs inputs;

  Activations residual;  ///< A row for each row of the batch, with all its streams.
  // A block reads its input, and writes its output. Both are the residual, unless another block runs it.
  Activations input;
  Activations output;
  Store store = Store::add;
  // Each block may overwrite these four.
  std::byte* operand_storage;
  float* result_storage;
  std::byte* scratch;
  float* held;

  std::uint32_t most_visible;
  bool every_layer = true;  ///< No layer is left out.
  /// Only a block's state is wanted, and not its output. Its weights are resident, so it may leave some out.
  bool only_stores = false;

  std::uint32_t rows() const { return residual.rows; }
  const float* vector(std::optional<VectorId> id) const { return id ? vectors[*id] : nullptr; }
  const float* host_vector(std::optional<VectorId> id) const { return id ? host_vectors[*id] : nullptr; }
  const Rotation* rotations(const RopeTable& table) const {
    const std::size_t before = inputs.rows_before;
    return inputs.rotations + (before + rows() + inputs.rows_after) * table.pairs_before + before * table.spec.pairs;
  }
  Activations results(std::uint32_t count, std::uint32_t width) const { return {result_storage, count, width, width}; }
  /// For the device to fill, and then to multiply by that matrix.
  Operand operand_of_heads(std::uint32_t heads, std::uint32_t size, const Linear& next) const {
    Operand blank{.storage = operand_storage, .rows = rows(), .width = heads * size, .head_size = size};
    // Unlike integers, halves leave the floats that a CPU's share needs.
    if (model.matrices[next.matrix].format->cuda.form == OperandForm::halves) blank.only_form = OperandForm::halves;
    return blank;
  }
  Operand operand_of(const Activations& values) const {
    return {operand_storage, values.rows, values.width, Recipe::of(Normalization{.in = values})};
  }

  /// The input's rows, normed when they are multiplied.
  Operand normed(const Norm& norm) const { return normed(norm, rows(), nullptr); }
  /// Likewise, but only the `count` that `chosen` lists.
  Operand normed(const Norm& norm, std::uint32_t count, const std::uint32_t* chosen) const {
    const Normalization recipe{input, chosen, vector(norm.weight), norm.epsilon};
    return {operand_storage, count, input.width, Recipe::of(recipe)};
  }
  Projection into(const Activations& out, const Linear& linear, Store how = Store::replace) const {
    return {linear.matrix, vector(linear.bias), out, how, linear.scale};
  }
  Projection into_output(const Linear& linear) const { return into(output, linear, store); }

  /// Activations that no block overwrites which is given this pass afterwards.
  Activations hold(std::uint32_t width) {
    const Activations taken{held, rows(), width, held_stride(width)};
    held = taken.row(rows());
    return taken;
  }
  /// For a block that `needs_only_residual()`.
  Pass of_rows(std::uint32_t first, std::uint32_t count) const {
    Pass some = *this;
    for (Activations* rows : {&some.residual, &some.input, &some.output}) *rows = rows->of_rows(first, count);
    return some;
  }
  /// For a block that is to leave its result there.
  Pass writing(const Activations& out) const {
    Pass inner = *this;
    inner.output = out;
    inner.store = Store::replace;
    return inner;
  }
};

/// What a block takes of a pass's memory. Blocks run one after another, so a model needs the most of each.
struct Scratch {
  std::uint64_t operand_bytes = 0;
  std::uint64_t result_floats = 0;
  std::uint64_t scratch_bytes = 0;
  std::uint64_t held_floats = 0;

  /// Enough for either.
  Scratch or_else(const Scratch& other) const {
    return {std::max(operand_bytes, other.operand_bytes), std::max(result_floats, other.result_floats),
            std::max(scratch_bytes, other.scratch_bytes), std::max(held_floats, other.held_floats)};
  }
  /// With room for one more Pass::hold().
  Scratch holding(std::uint64_t rows, std::uint32_t width) const {
    return {operand_bytes, result_floats, scratch_bytes, held_floats + rows * held_stride(width)};
  }
};

/// A part of a block's state, with an entry for each cell, each cell of the windows, or each slot.
struct StateArray {
  enum class By : std::uint8_t { cell, window_cell, slot };

  By by;
  std::uint64_t offset;
  std::uint64_t entry_bytes;
};

/// Where a block has what it keeps, on the device.
struct BlockState {
  std::byte* own = nullptr;
  /// The first slot's. All the matrices of a slot lie together, so that experts fit there while it is idle.
  std::byte* matrices = nullptr;
  std::uint64_t slot_stride = 0;
};

/// Its constructor takes a Tensors and a spec, and declares its tensors.
class Block {
 public:
  virtual ~Block() = default;

  /// For passes of up to `rows` on that device.
  virtual Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const = 0;
  /// What it keeps of the sequences between passes. Throws a UsageError if it cannot have that capacity.
  virtual std::uint64_t state_bytes(const Capacity& /*capacity*/) const { return 0; }
  /// All of that state, so that a sequence's part can be copied.
  virtual std::vector<StateArray> state_arrays(const Capacity& /*capacity*/) const { return {}; }
  /// What it keeps in each slot besides: the matrices of a recurrent state. A multiple of `segment_alignment`.
  virtual std::uint64_t state_matrix_bytes() const { return 0; }
  /// About how many kernels follow each other for a token, from which its time is predicted.
  virtual std::uint32_t launches() const { return 3; }
  /// Whether it keeps nothing, and takes nothing of a pass but each row's residual, so that rows can be left out.
  virtual bool needs_only_residual() const { return false; }
  /// Why the GPU cannot run it, or nothing.
  virtual std::string gpu_obstacle() const { return {}; }

  /// It only queues work on the device, so that a pass can be recorded.
  virtual void run(const Pass& pass, const BlockState& state) const = 0;
};

}  // namespace ntx::detail
