// The tokens that an MTP draft scores. The output matrix is far larger than what a draft reads of the block, so a draft
// takes the most frequent tokens, and of the others the one in each group that the signs of its weights favour.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "ntx/blocks/description.hpp"
#include "ntx/core/carver.hpp"
#include "ntx/device/device.hpp"
#include "ntx/device/row_operation.hpp"
#include "ntx/weights/segment.hpp"

namespace ntx::detail {

/// Offsets into one allocation on the device, which starts with the signs.
struct ShortlistLayout {
  /// Every list has the vocabulary's first tokens, which are its commonest.
  static constexpr std::uint32_t frequent = 8192;
  /// Each row has a list of its own, so for more it is as quick to read the whole matrix once.
  static constexpr std::uint32_t most_rows = 3;

  /// None if the output matrix is too small to gain, or its rows too short to be told apart by their signs.
  static std::optional<ShortlistLayout> of(const Description& model) {
    constexpr std::uint32_t least_width = 1024;
    const gguf::TensorInfo& matrix = model.matrices[model.output.matrix].tensor;
    const std::uint64_t width = matrix.columns();
    if (matrix.rows() < std::uint64_t{8} * frequent || width < least_width || width > Signs::most_width ||
        width % ColumnBits::columns != 0 || matrix.row_bytes() % sizeof(std::uint32_t) != 0 || model.output.bias)
      return std::nullopt;
    ShortlistLayout layout{.groups = static_cast<std::uint32_t>(ceil_div(matrix.rows() - frequent, Signs::members))};
    Carver carver{segment_alignment};
    carver.take(width / 8 * Signs::members * layout.groups);
    layout.copies = carver.take(matrix.row_bytes() * layout.groups);
    layout.tokens = carver.take(sizeof(Token) * most_rows * layout.size());
    layout.bytes = carver.end();
    return layout;
  }

  std::uint32_t size() const { return frequent + groups; }

  std::uint32_t groups = 0;
  std::uint64_t copies = 0, tokens = 0, bytes = 0;
};

class Shortlist {
 public:
  /// `matrix` is where the device has the model's output matrix. The device decodes that through `scratch`.
  Shortlist(const ShortlistLayout& layout, const Description& model, const std::byte* matrix, std::span<float> scratch,
            Device& device)
      : layout_{layout},
        output_{model.matrices[model.output.matrix]},
        scale_{model.output.scale},
        matrix_{matrix},
        device_{device},
        memory_{device.allocate(layout.bytes)},
        signs_{reinterpret_cast<ColumnBits*>(memory_.get()), ShortlistLayout::frequent, layout.groups,
               model.shape.width / ColumnBits::columns} {
    std::vector<Token> first(ShortlistLayout::frequent);
    std::iota(first.begin(), first.end(), 0);
    for (std::uint32_t row = 0; row < ShortlistLayout::most_rows; ++row)
      device.upload(Queue::compute, reinterpret_cast<std::byte*>(tokens_of(row)), std::as_bytes(std::span{first}));
    device.finish(Queue::compute);
    keep_signs(model.shape, scratch);
  }

  /// Whether score() takes so many rows, among the vocabulary's first `tokens`.
  bool serves(std::uint32_t rows, std::uint32_t tokens) const {
    return rows <= ShortlistLayout::most_rows && tokens >= size();
  }
  std::uint32_t size() const { return layout_.size(); }
  /// [row][size()], on the device: what the last logits stand for.
  const Token* tokens() const { return tokens_of(0); }

  /// Fills a row of `logits`. The operand has one row, and a normalization as its recipe.
  void score(const Operand& hidden, std::uint32_t tokens, const Activations& logits, std::uint32_t row) {
    constexpr std::uint32_t frequent = ShortlistLayout::frequent;
    const Normalization& norm = hidden.recipe.normalization;
    std::byte* const copies = memory_.get() + layout_.copies;
    device_.shortlist({signs_, norm.in.data, norm.weight, tokens, matrix_,
                       static_cast<std::uint32_t>(output_.tensor.row_bytes()), tokens_of(row) + frequent, copies});
    const auto product = [&](const std::byte* weights, std::uint32_t first, std::uint32_t count) {
      return Product{output_.format, weights, nullptr, logits.of_rows(row, 1).columns(first, count),
                     Store::replace, 0,       scale_};
    };
    device_.multiply(device_.prepare(hidden),
                     std::array{product(matrix_, 0, frequent), product(copies, frequent, layout_.groups)});
  }

 private:
  Token* tokens_of(std::size_t row) const {
    return reinterpret_cast<Token*>(memory_.get() + layout_.tokens) + row * size();
  }

  void keep_signs(const ModelShape& shape, std::span<float> scratch) {
    const auto most = static_cast<std::uint32_t>(scratch.size() / shape.width);
    for (std::uint32_t first = signs_.first; first < shape.vocabulary; first += most) {
      const Activations weights{scratch.data(), std::min(most, shape.vocabulary - first), shape.width, shape.width};
      device_.decode(*output_.format, matrix_ + first * output_.tensor.row_bytes(), weights);
      device_.apply({KeepSigns{weights, first, signs_}});
    }
    device_.finish(Queue::compute);
  }

  ShortlistLayout layout_;
  const Weight& output_;
  float scale_;
  const std::byte* matrix_;
  Device& device_;
  DeviceMemory memory_;
  Signs signs_;
};

}  // namespace ntx::detail
