// The forward pass.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ntx/io/file_watch.hpp"
#include "ntx/model/model.hpp"
#include "ntx/model/pass_inputs.hpp"
#include "ntx/model/pass_outputs.hpp"
#include "ntx/model/planner.hpp"

namespace ntx::detail {

template <io::IoBackend Io>
class Transformer final : public Model {
 public:
  /// Loads the model. Its arguments must outlive it.
  Transformer(const Description& model, const Blueprint& blueprint, Io& io, FileWatch& files, Device& device,
              CpuPartner* partner, const LoadReport& report)
      : model_{model},
        placement_{blueprint.placement},
        files_{files},
        device_{device},
        memory_{model, blueprint.workspace, io, device},
        sender_{model, memory_, placement_.batch, io, device},
        cache_{placement_.context, placement_.batch},
        pipeline_{model.matrices,
                  model.used_matrices(),
                  blueprint.ranges,
                  blueprint.rings,
                  io,
                  device,
                  partner,
                  report.part(0, ExpertStore::bytes_to_load(blueprint.mixture.experts, blueprint.mixture.homes))} {
    if (model.shape.experts > 0)
      mixture_.emplace(blueprint.mixture, memory_for_experts(), io, device, partner,
                       report.part(pipeline_.loaded_bytes(), 0));
    files_.check();
  }

  KvCache& cache() override { return cache_; }
  const Placement& placement() const override { return placement_; }
  ExpertTraffic expert_traffic() const override { return mixture_ ? mixture_->traffic() : ExpertTraffic{}; }
  const Pipeline<Io>& pipeline() const { return pipeline_; }
  std::span<float> logits() override { return memory_.logits(); }

  void forward(std::span<const Row> rows, std::span<float> logits, const PassOptions& options) override {
    check(rows);
    const std::size_t floats = std::size_t{count_wanted(rows)} * model_.shape.vocabulary;
    if (logits.size() < floats)
      throw UsageError{concat("the logits take ", floats, " floats, but there is room for ", logits.size())};
    pass(rows, options, [&](const Operand& final) { outputs().send_all(final, logits); });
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
    pass(rows, options, [&](const Operand& final) { outputs().send_best(final, tokens, best); });
    return best;
  }

 private:
  /// Decoding is recorded once for each power of two of the context's length, from this one on.
  static constexpr std::uint32_t least_recorded_length = 256;

  static std::uint32_t count_wanted(std::span<const Row> rows) {
    return static_cast<std::uint32_t>(std::ranges::count(rows, true, &Row::wants_logits));
  }

  MixtureMemory memory_for_experts() const {
    const WorkspaceLayout& layout = memory_.layout();
    return {layout.experts,
            placement_.batch,
            memory_.on_device<std::byte>(layout.expert_scratch),
            memory_.on_device<std::byte>(layout.operand),
            memory_.on_device<float>(layout.results),
            memory_.host(),
            layout.host_expert_scratch,
            pipeline_.staging()};
  }

  /// A model that was copied whole no longer depends on its files.
  void check_files() {
    if (placement_.bytes.disk > 0 || files_.has_mappings()) files_.check();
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

  /// `project` multiplies the normed rows that want logits by the output matrix.
  template <class Project>
  void pass(std::span<const Row> rows, const PassOptions& options, const Project& project) {
    if (rows.empty()) return;
    check_files();
    cache_.admit(rows, options.branches);
    try {
      device_.attach();
      const auto count = static_cast<std::uint32_t>(rows.size());
      if (mixture_) mixture_->start_pass(count, placement_.cpu_share(count));
      if (!mixture_ && !options.route.drafts) pipeline_.start(placement_.cpu_share(count));
      const PassInputs inputs = sender_.send(rows, cache_, pipeline_);
      const std::uint32_t most_visible = std::ranges::max(cache_.views(), {}, &RowView::visible).visible();
      const bool usual = options.route.layers.empty() && !options.tap;
      inputs.rows == 1 && usual ? run_one_row(inputs, most_visible) : run_layers(inputs, most_visible, options);
      const std::uint32_t wanted = count_wanted(rows);
      wanted > 0 ? project(normed(wanted, model_.output_norm, inputs.logit_rows)) : pipeline_.skip(model_.output);
      device_.finish(Queue::compute);
      check_files();
    } catch (...) {
      if (mixture_) mixture_->abandon_pass();
      pipeline_.reset();
      cache_.retract();
      check_files();  // A change would be the true cause.
      throw;
    }
  }

  void run_one_row(const PassInputs& inputs, std::uint32_t visible) {
    // Under every plan, since the bound decides how attention is split, and so its rounding.
    const std::uint32_t bound = std::bit_ceil(std::max(visible, least_recorded_length));
    if (!pipeline_.all_resident() || (mixture_ && !mixture_->routes_on_device())) return run_layers(inputs, bound);
    std::function<void()>& recording = recordings_[bound];
    if (!recording) recording = device_.record([this, inputs, bound] { run_layers(inputs, bound); });
    recording();
  }

  void run_layers(const PassInputs& inputs, std::uint32_t most_visible, const PassOptions& options = {}) {
    const ModelShape& shape = model_.shape;
    const WorkspaceLayout& layout = memory_.layout();
    const std::uint32_t rows = inputs.rows;
    const Activations residual = memory_.residual(rows);
    const Activations qkv = memory_.results(rows, shape.query_width() + 2 * shape.kv_width());
    const Activations queries = qkv.columns(0, shape.query_width());
    const Activations keys = qkv.columns(shape.query_width(), shape.kv_width());
    const Activations values = qkv.columns(shape.query_width() + shape.kv_width(), shape.kv_width());
    const Operand attended = memory_.operand(rows, shape.query_width());
    Attention attention{
        .shape = model_.attention(placement_.context, placement_.cache_type),
        .qkv = qkv,
        .rotations = inputs.rotations,
        .views = inputs.views,
        .cell_list = inputs.cell_list,
        .most_visible = most_visible,
        .scratch = memory_.on_device<std::byte>(layout.attention),
    };

    device_.decode(*model_.matrices[model_.embedding].format, inputs.embeddings, residual);
    const Route& route = options.route;
    tap(options, 0, residual);
    for (std::uint32_t index = 0; index < shape.layers; ++index) {
      const Layer& layer = model_.layers[index];
      if (!route.layers.empty() && !std::ranges::binary_search(route.layers, index)) {
        route.drafts ? add_mean_change(index, residual) : let_pass(layer);
        continue;
      }
      auto* const cache = memory_.on_device<std::byte>(layout.kv_cache + 2 * layout.layer_cache_bytes * index);
      attention.keys = {cache};
      attention.values = {cache + layout.layer_cache_bytes};
      attention.norms = {memory_.vector(layer.query_norm), memory_.vector(layer.key_norm), model_.norm_epsilon};

      pipeline_.multiply(normed(rows, layer.attention_norm),
                         std::array{into(queries, layer.query), into(keys, layer.key), into(values, layer.value)});
      device_.attend(attention, attended);
      pipeline_.multiply(attended, std::array{into(residual, layer.attention_out, Store::add)});
      const Operand input = normed(rows, layer.ffn_norm);
      mixture_ ? add_experts(*mixture_, index, input, route) : add_feed_forward(layer, input);
      tap(options, index + 1, residual);
    }
  }

  void add_feed_forward(const Layer& layer, const Operand& input) {
    const std::uint32_t width = model_.shape.ffn_width;
    const Activations both = memory_.results(input.rows, 2 * width);
    const Operand gated = pipeline_.multiply_gated(input, into(both.columns(0, width), layer.gate),
                                                   into(both.columns(width, width), layer.up));
    pipeline_.multiply(gated, std::array{into(memory_.residual(input.rows), layer.down, Store::add)});
  }

  void add_experts(Mixture<Io>& mixture, std::uint32_t layer, const Operand& input, const Route& route) {
    const bool guess =
        input.rows == 1 && mixture.prefetches() && route.layers.empty() && layer + 1 < model_.shape.layers;
    const Activations logits = memory_.results(guess ? 2 : input.rows, model_.shape.experts);
    const auto score = [&](const Layer& by, const Operand& rows, std::uint32_t first) {
      pipeline_.multiply(rows, std::array{Projection{.matrix = by.router, .out = logits.of_rows(first, rows.rows)}});
    };
    score(model_.layers[layer], input, 0);
    // A layer changes the residual little, so the next router already gives nearly its final answer.
    if (guess) score(model_.layers[layer + 1], normed(1, model_.layers[layer + 1].ffn_norm), 1);
    mixture.add(layer, input.recipe.normalization, logits);
  }

  void let_pass(const Layer& layer) {
    for (MatrixId matrix = layer.query.matrix; matrix <= layer.last_matrix(); ++matrix) pipeline_.skip(matrix);
  }

  void add_mean_change(std::uint32_t layer, const Activations& residual) {
    const Handover in_place{residual, residual, memory_.mean_change(layer)};
    device_.hand_over({&in_place, 1});
  }

  void tap(const PassOptions& options, std::uint32_t layers_done, const Activations& residual) {
    if (!options.tap) return;
    std::vector<float> values(std::size_t{residual.rows} * residual.width);
    const std::span bytes = std::as_writable_bytes(std::span{values});
    auto* const on_device = reinterpret_cast<std::byte*>(residual.data);
    device_.download(bytes.data(), bytes.size(), on_device, bytes.size(), bytes.size(), 1);
    device_.finish(Queue::compute);
    options.tap(layers_done, values);
    device_.upload(Queue::compute, on_device, bytes);
    device_.finish(Queue::compute);
  }

  /// The residual's rows, or those that `chosen` lists.
  Operand normed(std::uint32_t rows, VectorId weight, const std::uint32_t* chosen = nullptr) const {
    const Normalization norm{memory_.residual(rows), chosen, memory_.vector(weight), model_.norm_epsilon};
    return memory_.operand(rows, model_.shape.width, Recipe::of(norm));
  }
  Projection into(const Activations& out, const Linear& linear, Store store = Store::replace) const {
    return {linear.matrix, memory_.vector(linear.bias), out, store};
  }
  PassOutputs<Io> outputs() { return {model_, memory_, pipeline_, device_}; }

  const Description& model_;
  const Placement& placement_;
  FileWatch& files_;
  Device& device_;
  PassMemory memory_;
  InputSender sender_;
  KvCache cache_;
  std::map<std::uint32_t, std::function<void()>> recordings_;
  Pipeline<Io> pipeline_;
  std::optional<Mixture<Io>> mixture_;
};

}  // namespace ntx::detail
