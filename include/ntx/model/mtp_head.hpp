// A model's block for multi-token prediction (MTP), with its weights and its memory.
//
// Its keys and values for a token depend only on the text up to that token. So they lie in the model's own cells, and
// every pass of the model fills them: sharing, trees and the prompt cache then need nothing more.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "ntx/model/pass_outputs.hpp"
#include "ntx/model/recordings.hpp"

namespace ntx::detail {

/// All of these must outlive the head.
struct MtpSource {
  const Description& block;
  const Placement& placement;  ///< With every weight resident.
  AnyBackend& backend;
};

class MtpHead {
 public:
  MtpHead(const MtpSource& source, Device& device, const DeviceInfo& cpu, const LoadReport& report)
      : block_{source.block},
        placement_{source.placement},
        memory_{block_, {block_, device.info(), cpu, placement_.capacity}, source.backend, device},
        weights_{block_.matrices,
                 block_.used_matrices(),
                 block_.experts,
                 placement_,
                 memory_.for_experts(placement_.batch),
                 {.backend = source.backend, .device = device, .report = report, .only_loads = true}} {}

  const Description& block() const { return block_; }
  const Placement& placement() const { return placement_; }
  const PassMemory& memory() const { return memory_; }

  /// Stores the keys and values for the rows of the model's pass. That needs no FFN.
  void follow(const Pass& model, const HiddenRows& hidden) {
    for (std::uint32_t first = 0; first < model.rows(); first += placement_.batch)
      run_block(start(model, hidden, first, std::min(placement_.batch, model.rows() - first)), 0);
  }

  /// `model` has only sent its rows. Fills `best` from the logits of the `scored` tokens, which ascend.
  void draft(const Pass& model, const HiddenRows& hidden, std::span<const TokenRange> scored,
             std::span<ScoredToken> best) {
    weights_.start_pass(model.rows(), {.resident_only = true});
    const auto work = [this, hidden](const Pass& own) { run_whole(own, hidden); };
    model.rows() == 1 ? recordings_.run(model, weights_, work) : work(model);
    std::uint32_t tokens = 0;
    for (const TokenRange& range : scored) tokens += range.end - range.first;
    const Pass pass = own_pass(model, 0, model.rows());
    const DeviceRanking ranking{memory_, pass.results(pass.rows(), tokens), tokens, best};
    model.weights.matrices().multiply_rows(pass.normed(block_.output_norm),
                                           model.into(ranking.logits(), model.model.output), scored);
    ranking.finish(pass.device);
    for (ScoredToken& one : best) one.token = token_at(scored, one.token);
  }

  /// Must follow a pass that failed.
  void abandon_pass() { weights_.abandon_pass(); }

 private:
  static Token token_at(std::span<const TokenRange> ranges, std::uint32_t place) {
    auto range = ranges.begin();
    for (; place >= range->end - range->first; ++range) place -= range->end - range->first;
    return static_cast<Token>(range->first + place);
  }

  /// For some of the model's rows.
  Pass own_pass(const Pass& model, std::uint32_t first, std::uint32_t rows) {
    return memory_.pass(block_, placement_.capacity, model.device, weights_, model.inputs.for_attention(first, rows),
                        model.most_visible);
  }

  /// Likewise, with the block's residual filled.
  Pass start(const Pass& model, const HiddenRows& hidden, std::uint32_t first, std::uint32_t rows) {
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
    const Pass pass = start(model, hidden, 0, model.rows());
    for (std::size_t index = 0; index < block_.layers.front().blocks.size(); ++index) run_block(pass, index);
    const Norm& norm = block_.output_norm;
    pass.device.apply(
        {KeepHidden{{pass.residual, pass.vector(norm.weight), norm.epsilon, hidden.links, hidden.store}}});
    if (block_.closing) block_.closing->run(pass, nullptr);
  }

  void run_block(const Pass& pass, std::size_t index) const {
    block_.layers.front().blocks[index]->run(pass, memory_.state(0, index));
  }

  const Description& block_;
  const Placement& placement_;
  PassMemory memory_;
  Recordings recordings_;  // Of a chain's levels, which have one row each.
  Weights weights_;
};

}  // namespace ntx::detail
