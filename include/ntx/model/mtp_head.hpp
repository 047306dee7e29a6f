// A model's block for multi-token prediction (MTP), with its weights and its memory.
//
// Its keys and values for a token depend only on the text up to that token. So they lie in the model's own cells, and
// every pass of the model fills them: sharing, trees and the prompt cache then need nothing more.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ntx/core/thread_pool.hpp"
#include "ntx/device/row_operation.hpp"
#include "ntx/model/pass_outputs.hpp"
#include "ntx/model/recordings.hpp"
#include "ntx/model/shortlist.hpp"

namespace ntx::detail {

/// All of these must outlive the head.
struct MtpSource {
  const Description& block;
  const Placement& placement;  ///< With every weight resident.
  AnyBackend& backend;
};

struct EmbeddingTable {
  const std::byte* data = nullptr;  ///< Null if the device cannot read it.
  std::size_t row_bytes = 0;
};

class MtpHead {
 public:
  MtpHead(const MtpSource& source, Device& device, const DeviceInfo& cpu, const LoadReport& report)
      : block_{source.block},
        placement_{source.placement},
        device_{device},
        memory_{block_, {block_, device.info(), cpu, placement_.capacity}, source.backend, device},
        weights_{block_.matrices,
                 block_.used_matrices(),
                 block_.experts,
                 placement_,
                 memory_.for_experts(placement_.batch),
                 {.backend = source.backend, .device = device, .report = report, .only_loads = true}},
        started_{device.make_event()} {}

  const Description& block() const { return block_; }
  const Placement& placement() const { return placement_; }
  const PassMemory& memory() const { return memory_; }

  /// Follows the loading of the model's output matrix, which the device has at `output`.
  void make_shortlist(const Description& model, const std::byte* output) {
    const WorkspaceLayout& workspace = memory_.layout();
    if (const std::optional<ShortlistLayout> layout = ShortlistLayout::of(model))
      shortlist_.emplace(*layout, model, output,
                         std::span{memory_.on_device<float>(workspace.results), workspace.result_floats}, device_);
  }

  /// Stores the keys and values for the rows of the model's pass.
  void follow(const Pass& model, const HiddenRows& hidden) {
    for (std::uint32_t first = 0; first < model.rows(); first += placement_.batch) {
      Pass pass = join(model, hidden, first, std::min(placement_.batch, model.rows() - first));
      pass.only_stores = true;
      run_block(pass, 0);
    }
  }

  /// Starts a level of a draft, among the vocabulary's first `tokens`. `model` has only sent its rows.
  void start(const Pass& model, const HiddenRows& hidden, std::uint32_t count, std::uint32_t tokens) {
    started_->record(Queue::compute);
    tokens_ = tokens;
    best_.resize(std::size_t{model.rows()} * count);
    weights_.start_pass(model.rows(), {.resident_only = true});
    const auto work = [this, hidden](const Pass& own) { run_whole(own, hidden); };
    if (model.rows() == 1) {
      recordings_.run(model, weights_, work);
    } else {
      work(model);
    }
    const Pass pass = own_pass(model, 0, model.rows());
    const bool is_short = shortlist_ && shortlist_->serves(pass.rows(), tokens);
    const Activations logits = pass.results(pass.rows(), is_short ? shortlist_->size() : model.model.shape.vocabulary);
    if (is_short) {
      for (std::uint32_t row = 0; row < pass.rows(); ++row)
        shortlist_->score(pass.of_rows(row, 1).normed(block_.output_norm), tokens, logits, row);
    } else {
      model.weights.matrices().multiply(pass.normed(block_.output_norm),
                                        std::array{model.into(logits, model.model.output)});
    }
    ranking_.emplace(memory_, logits, std::min(tokens, logits.width), best_);
    ranking().start(device_, is_short ? shortlist_->tokens() : nullptr);
  }
  /// Returns each row's best tokens.
  std::vector<ScoredToken> finish() {
    ranking().finish(device_);
    return best_;
  }

  /// Whether go_on() can follow the last start().
  bool can_go_on(const EmbeddingTable& table) const {
    return device_.info().own_memory && memory_.host().reachable() && table.data != nullptr &&
           table.row_bytes % sizeof(std::uint32_t) == 0 &&
           (2 * best_.size() + 1) * sizeof(ScoredToken) <= WorkspaceLayout::ranked_bytes;
  }
  /// Returns once the device has taken the last level's inputs.
  void await_inputs() {
    spin_until([&] { return started_->reached(); });
  }
  /// As finish() for one row and then start(), but the device has the second before it has done the first.
  ContinuedDraft go_on(const Pass& model, const HiddenRows& hidden, const EmbeddingTable& table,
                       const DrawNoise& noise) {
    const auto count = static_cast<std::uint32_t>(best_.size());
    // The next level may write over the ranked tokens before the host looks.
    ScoredToken* const kept = memory_.on_host<ScoredToken>(memory_.layout().ranked) + count;
    const DraftChoice choice{
        .ranked = ranking().ranked(device_),
        .count = count,
        .noise = noise,
        .noisy = memory_.on_device<ScoredToken>(memory_.layout().results),
        .best = reinterpret_cast<ScoredToken*>(device_.reach(reinterpret_cast<std::byte*>(kept))),
        .table = reinterpret_cast<const std::uint32_t*>(table.data),
        .row_words = static_cast<std::uint32_t>(table.row_bytes / sizeof(std::uint32_t)),
        .embedding = reinterpret_cast<std::uint32_t*>(const_cast<std::byte*>(model.inputs.embeddings))};
    device_.apply({choice});
    start(model, hidden, count, tokens_);
    await_inputs();
    return {{kept, kept + count}, kept[count].token};
  }

  /// Must follow a pass that failed.
  void abandon_pass() { weights_.abandon_pass(); }

 private:
  const DeviceRanking& ranking() const {
    if (!ranking_) throw UsageError{"no draft has been started"};
    return *ranking_;
  }

  /// For some of the model's rows.
  Pass own_pass(const Pass& model, std::uint32_t first, std::uint32_t rows) {
    return memory_.pass(block_, placement_.capacity, model.device, weights_, model.inputs.for_attention(first, rows),
                        model.most_visible);
  }

  /// Likewise, with the block's residual filled.
  Pass join(const Pass& model, const HiddenRows& hidden, std::uint32_t first, std::uint32_t rows) {
    const Weight& table = model.model.matrices[model.model.embedding];
    const Pass pass = own_pass(model, first, rows);
    const std::uint32_t width = block_.shape.width;
    const Activations embeddings = Pass{pass}.hold(width);
    pass.device.decode(*table.format, model.inputs.embeddings + first * table.tensor.row_bytes(), embeddings);
    const MtpInput& input = block_.mtp_input;
    const Activations joined = pass.results(rows * block_.streams, 2 * width);
    pass.device.apply({JoinHidden{hidden, first, embeddings, pass.vector(input.embedding_norm),
                                  pass.vector(input.hidden_norm), input.epsilon, joined}});
    weights_.matrices().multiply(pass.operand_of(joined),
                                 std::array{pass.into({pass.residual.data, joined.rows, width, width}, input.matrix)});
    return pass;
  }

  void run_whole(const Pass& model, const HiddenRows& hidden) {
    const Pass pass = join(model, hidden, 0, model.rows());
    for (std::size_t index = 0; index < block_.layers.front().blocks.size(); ++index) run_block(pass, index);
    const Norm& norm = block_.output_norm;
    pass.device.apply(
        {KeepHidden{{pass.residual, pass.vector(norm.weight), norm.epsilon, hidden.links, hidden.store}}});
    if (block_.closing) block_.closing->run(pass, {});
  }

  void run_block(const Pass& pass, std::size_t index) const {
    block_.layers.front().blocks[index]->run(pass, memory_.state(0, index));
  }

  const Description& block_;
  const Placement& placement_;
  Device& device_;
  PassMemory memory_;
  Recordings recordings_;  // Of a chain's levels, which have one row each.
  Weights weights_;
  std::optional<Shortlist> shortlist_;
  // Of the level under way.
  std::unique_ptr<Event> started_;
  std::uint32_t tokens_ = 0;
  std::vector<ScoredToken> best_;
  std::optional<DeviceRanking> ranking_;
};

}  // namespace ntx::detail
