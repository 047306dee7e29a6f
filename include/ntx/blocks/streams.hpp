// Hyper-connections: the residual has several streams, and a block reads a learnt mix of them in place of a norm.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/blocks/block.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::detail {

struct StreamMixerSpec {
  std::string_view prefix;  ///< Of its tensors' names.
  std::uint32_t rank = 0;
  float epsilon = 0;
};

class StreamMixer {
 public:
  /// One that `injects` also finds how much of a block's result each stream gets.
  StreamMixer(Tensors& tensors, const StreamMixerSpec& spec, bool injects)
      : spec_{spec}, streams_{tensors.streams()}, wide_{streams_ * tensors.width()}, ones_{tensors.ones(spec.rank)} {
    const auto name = [&](std::string_view part) { return concat(spec.prefix, "_", part); };
    const std::array names{name("down"), name("inject"), name("up")};
    const float scale = 1.0F / static_cast<float>(streams_);
    const std::array<MatrixSpec, 2> inputs{{{.part = names[0], .columns = wide_, .rows = spec.rank, .scale = scale},
                                            {.part = names[1], .columns = wide_, .rows = streams_, .scale = scale}}};
    norm_ = tensors.norm(name("norm"), wide_);
    if (injects) tensors.allow_joined(name("down_inject"), inputs);
    down_ = tensors.linear(inputs[0]);
    if (injects) inject_ = tensors.linear(inputs[1]);
    up_ = tensors.linear({names[2], spec.rank, wide_});
  }

  /// Of the activations that mix() is lent, which end with a logit for each stream.
  std::uint32_t low_width() const { return spec_.rank + streams_; }
  Activations logits(const Activations& low) const { return low.columns(spec_.rank, streams_); }

  Scratch scratch(const DeviceInfo& device, std::uint32_t rows) const {
    const std::uint64_t floats = std::uint64_t{rows} * wide_;
    return {device.operand_bytes(rows, std::max(wide_, spec_.rank)),
            std::max<std::uint64_t>(floats, rows * low_width()), floats * sizeof(float)};
  }

  void mix(const Pass& pass, const Activations& low, const Activations& out, const StreamInjection& before = {}) const {
    const Activations normed{reinterpret_cast<float*>(pass.scratch), pass.rows(), wide_, wide_};
    pass.device.apply({StreamNorm{pass.residual, streams_, pass.vector(norm_), spec_.epsilon, normed, before}});
    Matrices& matrices = pass.weights.matrices();
    const Projection down = pass.into(low.columns(0, spec_.rank), down_);
    if (inject_) {
      matrices.multiply(pass.operand_of(normed), std::array{down, pass.into(logits(low), *inject_)});
    } else {
      matrices.multiply(pass.operand_of(normed), std::array{down});
    }
    // SiLU is SwiGLU with ones for `up`.
    const Gating silu{down.out, {const_cast<float*>(pass.vector(ones_)), pass.rows(), spec_.rank, 0}};
    const Activations gates = pass.results(pass.rows(), wide_);
    matrices.multiply({pass.operand_storage, pass.rows(), spec_.rank, Recipe::of(silu)},
                      std::array{pass.into(gates, up_)});
    pass.device.apply({StreamMean{normed, gates, out}});
  }

 private:
  StreamMixerSpec spec_;
  std::uint32_t streams_;
  std::uint32_t wide_;
  VectorId ones_;
  VectorId norm_ = 0;
  Linear down_, up_;
  std::optional<Linear> inject_;
};

/// A layer has two such blocks in a row. The first leaves its result where the second holds its own, and the second
/// adds both to the streams.
enum class InLayer : std::uint8_t { first, second };

/// The inner block has no norm of its own.
template <std::derived_from<Block> Inner>
class BetweenStreams final : public Block {
 public:
  template <class Spec>
  BetweenStreams(Tensors& tensors, InLayer place, const StreamMixerSpec& mixer, const Spec& inner)
      : place_{place}, width_{tensors.width()}, mixer_{tensors, mixer, true}, inner_{tensors, inner} {}

  Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const override {
    const Scratch either = mixer_.scratch(device, rows).or_else(inner_.scratch(device, capacity, rows));
    return either.holding(rows, mixer_.low_width()).holding(rows, width_).holding(rows, width_);
  }
  std::uint64_t state_bytes(const Capacity& capacity) const override { return inner_.state_bytes(capacity); }
  std::vector<StateArray> state_arrays(const Capacity& capacity) const override {
    return inner_.state_arrays(capacity);
  }
  std::uint64_t state_matrix_bytes() const override { return inner_.state_matrix_bytes(); }
  std::uint32_t launches() const override { return inner_.launches() + 4; }
  std::string gpu_obstacle() const override { return inner_.gpu_obstacle(); }

  void run(const Pass& pass, const BlockState& state) const override {
    Pass inner = pass;
    const Activations low = inner.hold(mixer_.low_width());
    inner.input = inner.hold(width_);
    const Activations branch = inner.hold(width_);
    const StreamInjection injection{pass.residual, branch, mixer_.logits(low)};
    mixer_.mix(pass, low, inner.input, place_ == InLayer::second ? injection : StreamInjection{});
    inner_.run(inner.writing(branch), state);
    if (place_ == InLayer::second) pass.device.apply({injection});
  }

 private:
  InLayer place_;
  std::uint32_t width_;
  StreamMixer mixer_;
  Inner inner_;
};

/// Leaves the streams' mix in the first of them, for the output matrix.
class MergeStreamsBlock final : public Block {
 public:
  MergeStreamsBlock(Tensors& tensors, const StreamMixerSpec& spec) : mixer_{tensors, spec, false} {}

  Scratch scratch(const DeviceInfo& device, const Capacity& /*capacity*/, std::uint32_t rows) const override {
    return mixer_.scratch(device, rows).holding(rows, mixer_.low_width());
  }

  void run(const Pass& pass, const BlockState& /*state*/) const override {
    Pass inner = pass;
    mixer_.mix(pass, inner.hold(mixer_.low_width()), pass.input);
  }

 private:
  StreamMixer mixer_;
};

}  // namespace ntx::detail
