// Adds to the residual's streams what a table holds for each token's last n-grams.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "ntx/blocks/block.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::detail {

struct NgramSpec {
  NgramHash hash;
  std::uint32_t row_size = 0;
  float epsilon = 0;
};

class NgramEmbeddingBlock final : public Block {
 public:
  NgramEmbeddingBlock(Tensors& tensors, const NgramSpec& spec)
      : heads_{static_cast<std::uint32_t>(spec.hash.heads.size())},
        row_size_{spec.row_size},
        dilation_{static_cast<std::uint32_t>(spec.hash.multipliers.size())},
        epsilon_{spec.epsilon},
        width_{tensors.width()},
        wide_{tensors.streams() * width_},
        scale_{tensors.ngram_table("per_layer_token_embd", spec.hash, spec.row_size)},
        key_{tensors.linear({"ple_key", heads_ * row_size_, wide_})},
        value_{tensors.linear({"ple_value", heads_ * row_size_, width_})},
        key_norm_{tensors.norm("ple_norm_key", wide_)},
        query_norm_{tensors.norm("ple_norm_query", wide_)},
        gain_norm_{tensors.norm("ple_norm_conv", wide_)},
        taps_{tensors.parameter("ple_conv1d", ".weight", {Convolution::taps, wide_})} {
    tensors.kinds().recurrent = true;
  }

  Scratch scratch(const DeviceInfo& device, const Capacity& /*capacity*/, std::uint32_t rows) const override {
    return {device.operand_bytes(rows, heads_ * row_size_), std::uint64_t{rows} * (wide_ + width_),
            std::uint64_t{rows} * heads_ * row_size_ * sizeof(float)};
  }

  std::uint64_t state_bytes(const Capacity& capacity) const override {
    return capacity.slots_and_logs() * history_bytes();
  }
  std::vector<StateArray> state_arrays(const Capacity& /*capacity*/) const override {
    return {{StateArray::By::slot, 0, history_bytes()}};
  }

  void run(const Pass& pass, const BlockState& state) const override {
    const std::uint32_t joined = heads_ * row_size_;
    const Activations found{reinterpret_cast<float*>(pass.scratch), pass.rows(), joined, joined};
    if (const FormatKernels* const format = pass.model.ngrams.weight.format) {
      pass.device.decode(*format, pass.inputs.ngram_rows, found);
    } else {
      pass.device.apply({Widening{reinterpret_cast<const quant::F8_E4M3::Block*>(pass.inputs.ngram_rows), found}});
    }
    const Activations both = pass.results(pass.rows(), wide_ + width_);
    const Activations keys = both.columns(0, wide_);
    const Activations value = both.columns(wide_, width_);
    pass.weights.matrices().multiply(pass.operand_of(found),
                                     std::array{pass.into(keys, key_), pass.into(value, value_)});
    pass.device.apply({StreamLookup{pass.residual, keys, value, pass.vector(scale_), pass.vector(key_norm_),
                                    pass.vector(query_norm_), pass.vector(gain_norm_), epsilon_}});
    const Convolution convolution{.recurrence = pass.inputs.recurrence,
                                  .in = keys,
                                  .weights = pass.vector(taps_),
                                  .dilation = dilation_,
                                  .histories = reinterpret_cast<float*>(state.own),
                                  .out = pass.residual,
                                  .store = Store::add};
    pass.device.apply({convolution});
    pass.device.apply({HistoryUpdate{convolution}});
  }

 private:
  std::uint64_t history_bytes() const { return sizeof(float) * Convolution::ring_length(dilation_) * wide_; }

  std::uint32_t heads_, row_size_, dilation_;
  float epsilon_;
  std::uint32_t width_, wide_;
  std::optional<VectorId> scale_;
  Linear key_, value_;
  VectorId key_norm_, query_norm_, gain_norm_, taps_;
};

}  // namespace ntx::detail
