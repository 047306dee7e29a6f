// The last product of a pass, and the way of its logits to the host.
#pragma once

#include <algorithm>
#include <span>

#include "ntx/model/model.hpp"
#include "ntx/model/pass_memory.hpp"

namespace ntx::detail {

/// Ranks the first `tokens` of each row of logits, which lie at the start of a pass's results, in the room after them.
class DeviceRanking {
 public:
  DeviceRanking(const PassMemory& memory, const Activations& logits, std::uint32_t tokens, std::span<ScoredToken> best,
                bool masked = false)
      : memory_{memory}, logits_{logits}, best_{best} {
    const auto count = static_cast<std::uint32_t>(best.size() / logits.rows);
    const WorkspaceLayout& layout = memory.layout();
    Carver room{segment_alignment};
    room.take(sizeof(float) * logits.rows * logits.width);
    const std::uint64_t ranked = layout.results + room.take(best.size_bytes());
    const std::uint64_t scratch =
        layout.results + room.take(sizeof(Token) * logits.rows * Ranking::scratch_size(tokens, count));
    const std::uint64_t masks =
        masked ? layout.results + room.take(sizeof(std::uint32_t) * logits.rows * Ranking::mask_size(tokens)) : 0;
    fits_ = count <= Ranking::most_on_device && room.end() <= layout.result_floats * sizeof(float);
    if (!fits_) return;
    if (masked) masks_ = memory.on_device<std::uint32_t>(masks);
    ranking_ = {logits.columns(0, tokens), count, memory.on_device<ScoredToken>(ranked),
                memory.on_device<Token>(scratch), masks_};
  }

  bool fits() const { return fits_; }
  const Activations& logits() const { return logits_; }

  /// If it is `masked`, this comes before finish(). The masks go through PassMemory::logits().
  void send_masks(Device& device, const RowMasks& allowed) const {
    const std::size_t words = Ranking::mask_size(ranking_.logits.width);
    const std::uint64_t offset = memory_.layout().logits;
    for (std::size_t row = 0; row < logits_.rows; ++row) {
      const std::span<const std::uint32_t> mask = allowed(row);
      std::uint32_t* const to = memory_.on_host<std::uint32_t>(offset) + row * words;
      mask.empty() ? std::fill_n(to, words, ~0U) : std::copy_n(mask.data(), words, to);
    }
    memory_.host().send(device, offset, reinterpret_cast<std::byte*>(masks_),
                        logits_.rows * words * sizeof(std::uint32_t));
  }

  /// Where the device will have the best.
  ScoredToken* ranked(Device& device) const {
    return is_direct() ? reinterpret_cast<ScoredToken*>(device.reach(pinned())) : ranking_.best;
  }

  /// `names` are as in a Ranking.
  void start(Device& device, const Token* names = nullptr) const {
    Ranking own = ranking_;
    own.names = names;
    own.best = ranked(device);
    device.rank(own);
  }

  /// Returns once `best` is filled.
  void finish(Device& device) const {
    const std::span bytes = std::as_writable_bytes(best_);
    if (!is_direct())
      device.download(bytes.data(), bytes.size(), reinterpret_cast<std::byte*>(ranking_.best), bytes.size(),
                      bytes.size(), 1);
    device.finish(Queue::compute);
    if (is_direct()) std::copy_n(pinned(), bytes.size(), bytes.data());
  }

 private:
  /// For a draft, a copy would take as long as the ranking.
  bool is_direct() const { return memory_.host().reachable() && best_.size_bytes() <= WorkspaceLayout::ranked_bytes; }
  std::byte* pinned() const { return memory_.on_host<std::byte>(memory_.layout().ranked); }

  const PassMemory& memory_;
  Activations logits_;
  std::span<ScoredToken> best_;
  Ranking ranking_;
  std::uint32_t* masks_ = nullptr;
  bool fits_ = false;
};

/// Where the logits that were ranked lie, until the next pass.
struct RankedLogits {
  /// Model::recall_logits()
  std::span<const float> recall(std::size_t row, Device& device, const PassMemory& memory) const {
    if (row < first || row - first >= all.rows) return {};
    const float* const from = all.data + (row - first) * all.stride;
    if (!on_device) return {from, all.width};
    const std::span to = memory.logits().first(all.width);
    device.download(reinterpret_cast<std::byte*>(to.data()), to.size_bytes(), reinterpret_cast<const std::byte*>(from),
                    to.size_bytes(), to.size_bytes(), 1);
    device.finish(Queue::compute);
    return to;
  }

  Activations all;
  std::size_t first = 0;  ///< How many rows wanted logits in the batch's earlier passes.
  bool on_device = false;
};

/// `final` is the normed rows that want logits.
struct PassOutputs {
  void send_all(const Operand& final, std::span<float> logits) const {
    const WorkspaceLayout& layout = memory.layout();
    const Linear& output = pass.model.output;
    const std::uint32_t vocabulary = pass.model.shape.vocabulary;
    pass.weights.matrices().multiply_to_host(
        final, pass.into({logits.data(), final.rows, vocabulary, vocabulary}, output), pass.host_vector(output.bias),
        pass.model.logit_cap, {pass.result_storage, layout.result_floats});
  }

  /// Fills `best` from each row's first `tokens` logits. The device ranks them if it has them all at once; otherwise
  /// they go through PassMemory::logits(). `masks` counts `first` rows before these.
  RankedLogits send_best(const Operand& final, std::uint32_t tokens, std::span<ScoredToken> best, const RowMasks& masks,
                         std::size_t first) const {
    const auto allowed = [&](std::size_t row) { return masks ? masks(first + row) : std::span<const std::uint32_t>{}; };
    Matrices& matrices = pass.weights.matrices();
    const auto count = static_cast<std::uint32_t>(best.size() / final.rows);
    const Activations all = pass.results(final.rows, pass.model.shape.vocabulary);
    const DeviceRanking ranking{memory, all, tokens, best, static_cast<bool>(masks)};
    if (!ranking.fits() || matrices.cpu_has_part_of(pass.model.output.matrix)) {
      send_all(final, memory.logits());
      allowed(0);  // While the device works.
      pass.device.finish(Queue::compute);
      for (std::size_t row = 0; row < all.rows; ++row) {
        const std::span<const std::uint32_t> mask = allowed(row);
        rank_row(memory.logits().subspan(row * all.stride, tokens), mask.empty() ? nullptr : mask.data(),
                 best.subspan(row * count, count));
      }
      return {{memory.logits().data(), all.rows, all.width, all.stride}, first, false};
    }
    matrices.multiply(final, std::array{pass.into(all, pass.model.output)});
    if (pass.model.logit_cap > 0) pass.device.apply({Capping{all, pass.model.logit_cap}});
    if (masks) ranking.send_masks(pass.device, std::cref(allowed));
    ranking.start(pass.device);
    ranking.finish(pass.device);
    return {all, first, true};
  }

  const Pass& pass;
  const PassMemory& memory;
};

}  // namespace ntx::detail
