// The forward pass.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/io/file_watch.hpp"
#include "ntx/model/model.hpp"
#include "ntx/model/pass_inputs.hpp"
#include "ntx/model/pass_outputs.hpp"
#include "ntx/model/recordings.hpp"
#include "ntx/model/scratch_lender.hpp"
#include "ntx/model/speculation.hpp"
#include "ntx/model/state_copier.hpp"

namespace ntx::detail {

class Transformer final : public Model {
 public:
  /// Loads the model. Its arguments must outlive it. `cpu` describes the host, whichever device computes.
  Transformer(const Description& model, const Placement& placement, FileWatch& files, const DeviceInfo& cpu,
              WeightSources sources, std::function<bool(Token)> starts_message, const std::optional<MtpSource>& mtp)
      : model_{model},
        placement_{placement},
        files_{files},
        device_{sources.device},
        memory_{model, {model, device_.info(), cpu, placement.capacity}, sources.backend, device_},
        sender_{model, memory_, placement.batch, sources.backend, device_},
        cache_{model.kinds, placement.capacity, std::move(starts_message)},
        hidden_{cache_.cells(), placement.capacity},
        mtp_{mtp ? std::make_unique<MtpHead>(*mtp, device_, cpu, sources.report) : nullptr},
        weights_{
            model.matrices,    model.used_matrices(), model.experts, placement, memory_.for_experts(placement.batch),
            std::move(sources)},
        scratch_lender_{memory_, weights_},
        state_lender_{placement, memory_, cache_, weights_, device_},
        copier_{model, placement, memory_, mtp_.get(), cache_, state_lender_, device_} {
    if (mtp_) mtp_->make_shortlist(model, weights_.matrices().on_device(model.output.matrix));
    files_.check();
  }

  HybridMemory& cache() override { return cache_; }
  SequenceTransfer* transfer() override { return &copier_; }
  const Placement& placement() const override { return placement_; }
  ExpertTraffic expert_traffic() const override { return weights_.expert_traffic(); }
  std::span<const Segment> segments() const { return weights_.segments(); }
  std::span<float> logits() override { return memory_.logits(); }

  /// A model that was copied whole no longer depends on its files.
  void check_files() override {
    if (placement_.bytes.disk > 0 || model_.has_ngrams() || files_.has_mappings()) files_.check();
  }

  void forward(std::span<const Row> rows, std::span<float> logits, const PassOptions& options) override {
    check(rows);
    const std::size_t floats = std::size_t{count_wanted(rows)} * model_.shape.vocabulary;
    if (logits.size() < floats)
      throw UsageError{concat("the logits take ", floats, " floats, but there is room for ", logits.size())};
    run(rows, options, [&](const PassOutputs& outputs, const Operand& final, std::size_t first) {
      outputs.send_all(final, logits.subspan(first * model_.shape.vocabulary));
    });
  }

  std::vector<ScoredToken> forward_best(std::span<const Row> rows, std::uint32_t count, std::uint32_t tokens,
                                        const PassOptions& options) override {
    check(rows);
    if (count == 0 || count > tokens) throw UsageError{concat("there are no best ", count, " of ", tokens, " tokens")};
    // Under every plan, though only some rank on the host.
    const std::size_t wanted = count_wanted(rows);
    if (wanted > logit_rows())
      throw UsageError{concat(wanted, " rows want logits, but Options::logit_rows is ", logit_rows())};
    std::vector<ScoredToken> best(wanted * count);
    run(rows, options, [&](const PassOutputs& outputs, const Operand& final, std::size_t first) {
      const std::span own = std::span{best}.subspan(first * count, std::size_t{final.rows} * count);
      ranked_ = outputs.send_best(final, tokens, own, options.allowed, first);
    });
    return best;
  }

  double usual_seconds(double seconds) const override { return warm_up_.usual_seconds(seconds); }

  std::span<const float> recall_logits(std::size_t row) override { return ranked_.recall(row, device_, memory_); }

  void start_draft(std::span<const Row> rows, std::uint32_t count, std::uint32_t tokens, Branches branches) override {
    if (!mtp_) return Model::start_draft(rows, count, tokens, branches);
    check(rows);
    if (branches == Branches::dropped) hidden_.forget_drafts();
    run_admitted(rows, branches, [&] {
      const Pass pass = send_draft(InputUse::draft);
      mtp_->start(pass, hidden_rows(pass), count, tokens);
    });
  }
  std::vector<ScoredToken> finish_draft() override { return mtp_->finish(); }

  std::optional<ContinuedDraft> continue_draft(const Row& next, const DrawNoise& noise) override {
    const EmbeddingTable table{weights_.matrices().on_device(model_.embedding),
                               model_.matrices[model_.embedding].tensor.row_bytes()};
    if (!mtp_->can_go_on(table)) return {};
    mtp_->await_inputs();
    ContinuedDraft continued;
    run_admitted({&next, 1}, Branches::kept, [&] {
      const Pass pass = send_draft(InputUse::chained_draft);
      continued = mtp_->go_on(pass, hidden_rows(pass), table, noise);
    });
    return continued;
  }

  bool knows_hidden_state(SequenceId sequence) const override {
    return cache_.length(sequence) > 0 && hidden_.find(cache_.trunk(sequence).back()) != HiddenLink::none;
  }

  std::vector<float> hidden_state(SequenceId sequence) override {
    if (!knows_hidden_state(sequence)) return {};
    const std::size_t width = std::size_t{model_.streams} * model_.shape.width;
    device_.attach();
    return download(
        memory_.on_device<float>(memory_.layout().hidden) + hidden_.find(cache_.trunk(sequence).back()) * width, width);
  }

 private:
  template <class AnyRow>
  static std::uint32_t count_wanted(std::span<const AnyRow> rows) {
    return static_cast<std::uint32_t>(std::ranges::count(rows, true, &AnyRow::wants_logits));
  }

  void check(std::span<const Row> rows) const {
    const std::size_t vocabulary = model_.shape.vocabulary;
    if (rows.size() > placement_.batch)
      throw UsageError{concat(rows.size(), " rows are more than the batch of ", placement_.batch)};
    for (const Row& row : rows) {
      if (row.token < 0 || static_cast<std::size_t>(row.token) >= vocabulary) {
        throw UsageError{concat("token ", row.token, " is outside the vocabulary of ", vocabulary)};
      }
    }
  }

  /// `project` multiplies the normed rows that want logits by the output matrix, and is told how many came before.
  template <class Project>
  void run(std::span<const Row> given, const PassOptions& options, const Project& project) {
    while (!given.empty()) {
      try {
        return attempt(given, options, project);
      } catch (const Stalled&) {
        continue;  // For a while, the host leads the passes, and the device waits for nobody.
      }
    }
  }

  template <class Project>
  void attempt(std::span<const Row> given, const PassOptions& options, const Project& project) {
    hidden_.forget();
    run_admitted(given, options.branches, [&] {
      // Tokens are replayed as they were computed, so a draft's pass cannot take them along.
      const bool mixes = !options.tap && !options.selection.drafts;
      const PassOptions replay{options.selection.drafts ? LayerSelection{} : options.selection};
      std::size_t projected = 0;
      for (auto rows = cache_.next_pass(mixes); !rows.empty(); rows = cache_.next_pass(mixes)) {
        const Pass pass = run_pass(rows, cache_.only_replays() ? replay : options);
        if (const std::uint32_t wanted = count_wanted(rows); wanted > 0) {
          project(PassOutputs{pass, memory_}, pass.normed(model_.output_norm, wanted, pass.inputs.logit_rows),
                  projected);
          projected += wanted;
        } else {
          weights_.matrices().skip(model_.output.matrix);
        }
        device_.finish(Queue::compute);
        weights_.end_pass();
      }
    });
  }

  template <class Work>
  void run_admitted(std::span<const Row> rows, Branches branches, const Work& work) {
    check_files();
    cache_.admit(rows, branches);
    try {
      device_.attach();
      work();
      check_files();
    } catch (...) {
      weights_.abandon_pass();
      if (mtp_) mtp_->abandon_pass();
      hidden_.forget();
      cache_.abandon_pass();
      cache_.retract();
      check_files();  // A change would be the true cause.
      throw;
    }
  }

  /// All but the output matrix.
  Pass run_pass(std::span<const PassRow> rows, const PassOptions& options) {
    const PassTerms terms{options.selection.drafts, options.selection.layers.empty(), static_cast<bool>(options.tap)};
    const auto count = static_cast<std::uint32_t>(rows.size());
    scratch_lender_.start_pass(count);
    const double moving_seconds = state_lender_.start_pass();
    weights_.start_pass(count, terms);
    if (keeps_hidden()) hidden_.link_pass(rows, cache_.schedule(), links());
    Pass pass = send(rows, InputUse::model, weights_.micro_batches());
    pass.every_layer = terms.every_layer;
    // The host leads a mixture's larger passes. A draft's levels and a server's batches are mostly powers of two.
    const bool is_usual =
        model_.routers.empty() && pass.rows() <= Speculation::widest_level && std::has_single_bit(pass.rows());
    const bool is_decoding = (pass.rows() <= Routing::few_rows || is_usual) && terms.every_layer && !terms.pauses;
    warm_up_ = {};
    is_decoding ? run_few_rows(pass) : run_layers(pass, rows_read_at_end(pass, rows, options), options);
    warm_up_.one_off_seconds += moving_seconds;
    return pass;
  }

  /// The rows whose last residual is of any use, and those between them. There is at least one.
  Pass rows_read_at_end(const Pass& pass, std::span<const PassRow> rows, const PassOptions& options) const {
    if (options.tap || keeps_hidden()) return pass;
    std::uint32_t first = 0;
    std::uint32_t end = pass.rows();
    while (first + 1 < end && !rows[first].wants_logits) ++first;
    while (first + 1 < end && !rows[end - 1].wants_logits) --end;
    return pass.of_rows(first, end - first);
  }

  Pass send_draft(InputUse use) {
    hidden_.link_drafts(cache_.admitted(), links());
    return send(cache_.admitted(), use);
  }

  Pass send(std::span<const PassRow> rows, InputUse use, const MicroBatchRows& cut = {}) {
    ranked_ = {};
    const PassInputs inputs = sender_.send(rows, cache_, weights_, use, cut);
    return memory_.pass(model_, placement_.capacity, device_, weights_, inputs,
                        std::ranges::max(cache_.views(), {}, &RowView::visible).visible());
  }

  bool keeps_hidden() const { return placement_.capacity.hidden_rows > 0; }
  std::span<HiddenLink> links() const {
    return {memory_.on_host<HiddenLink>(memory_.layout().host_inputs), placement_.batch};
  }
  HiddenRows hidden_rows(const Pass& pass) const {
    const WorkspaceLayout& layout = memory_.layout();
    return {pass.residual, pass.vector(model_.output_norm.weight), model_.output_norm.epsilon,
            memory_.on_device<HiddenLink>(layout.inputs), memory_.on_device<float>(layout.hidden)};
  }

  void run_few_rows(const Pass& pass) {
    warm_up_ = recordings_.run(pass, weights_, [this](const Pass& own) { run_layers(own, own); });
  }

  void embed(const Pass& pass) {
    const Activations& first = pass.input;
    device_.decode(*model_.matrices[model_.embedding].format, pass.inputs.embeddings, first);
    if (model_.embedding_scale != 1) {
      const Handover in_place{.from = first, .to = first, .scale = model_.embedding_scale};
      device_.hand_over({&in_place, 1});
    }
    for (std::uint32_t stream = 1; stream < model_.streams; ++stream) {
      const Handover copy{first, pass.residual.columns(stream * first.width, first.width)};
      device_.hand_over({&copy, 1});
    }
  }

  void run_layers(const Pass& pass, const Pass& read_at_end, const PassOptions& options = {}) {
    embed(pass);
    const auto work = [&] { run_blocks(pass, read_at_end, options); };
    pass.inputs.micro_batches ? device_.overlap(work) : work();
    // In this order, since a row may overwrite the slot that its run started from.
    if (mtp_) mtp_->follow(pass, hidden_rows(pass));
    if (keeps_hidden()) device_.apply({KeepHidden{hidden_rows(pass)}});
    if (model_.closing) model_.closing->run(pass, {});
  }

  void run_blocks(const Pass& pass, const Pass& read_at_end, const PassOptions& options) {
    const Activations& residual = pass.residual;
    tap(options, 0, residual);
    for (std::uint32_t index = 0; index < model_.layers.size(); ++index) {
      const Layer& layer = model_.layers[index];
      if (!pass.every_layer && !std::ranges::binary_search(options.selection.layers, index)) {
        options.selection.drafts ? add_mean_change(index, residual) : let_pass(layer);
        continue;
      }
      for (std::size_t place = 0; place < layer.blocks.size(); ++place) {
        const Block& block = *layer.blocks[place];
        const bool is_last = index + 1 == model_.layers.size() && place + 1 == layer.blocks.size();
        run_block(block, is_last && block.needs_only_residual() ? read_at_end : pass, memory_.state(index, place));
      }
      tap(options, index + 1, residual);
    }
  }

  /// A second micro-batch needs nothing of the first but what the block has kept.
  void run_block(const Block& block, const Pass& pass, const BlockState& state) {
    if (!pass.inputs.micro_batches) return block.run(pass, state);
    const bool keeps = block.state_bytes(placement_.capacity) + block.state_matrix_bytes() > 0;
    for (const unsigned index : {0U, 1U}) {
      device_.switch_compute_queue(index);
      weights_.experts().switch_to(index);
      if (keeps && index == 1) kept_->hold(Queue::compute);
      block.run(memory_.micro_batch(pass, index), state);
      if (keeps && index == 0) kept_->record(Queue::compute);
    }
  }

  void let_pass(const Layer& layer) {
    for (MatrixId matrix = layer.first_matrix; matrix < layer.end_matrix; ++matrix) weights_.matrices().skip(matrix);
  }

  void add_mean_change(std::uint32_t layer, const Activations& residual) {
    const Handover in_place{residual, residual, memory_.mean_change(layer)};
    device_.hand_over({&in_place, 1});
  }

  void tap(const PassOptions& options, std::uint32_t layers_done, const Activations& residual) {
    if (!options.tap) return;
    std::vector<float> values = download(residual.data, std::size_t{residual.rows} * residual.width);
    options.tap(layers_done, values);
    device_.upload(Queue::compute, reinterpret_cast<std::byte*>(residual.data), std::as_bytes(std::span{values}));
    device_.finish(Queue::compute);
  }

  std::vector<float> download(const float* from, std::size_t count) {
    std::vector<float> values(count);
    const std::span bytes = std::as_writable_bytes(std::span{values});
    device_.download(bytes.data(), bytes.size(), reinterpret_cast<const std::byte*>(from), bytes.size(), bytes.size(),
                     1);
    device_.finish(Queue::compute);
    return values;
  }

  const Description& model_;
  const Placement& placement_;
  FileWatch& files_;
  Device& device_;
  PassMemory memory_;
  InputSender sender_;
  HybridMemory cache_;
  HiddenStates hidden_;
  std::unique_ptr<MtpHead> mtp_;
  RankedLogits ranked_;
  std::unique_ptr<Event> kept_ = device_.make_event();
  Recordings recordings_;
  WarmUp warm_up_;  // The last pass's.
  Weights weights_;
  ScratchLender scratch_lender_;
  StateLender state_lender_;
  StateCopier copier_;
};

}  // namespace ntx::detail
