// The forward pass.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "ntx/model/planner.hpp"
#include "ntx/model/rope.hpp"

namespace ntx::detail {

template <io::IoBackend Io>
class Transformer {
 public:
  /// Loads the model. Its arguments must outlive it.
  Transformer(const Description& model, const Blueprint& blueprint, Io& io, Device& device, CpuPartner* partner,
              const LoadReport& report)
      : model_{model},
        placement_{blueprint.placement},
        layout_{blueprint.workspace},
        attention_shape_{model.attention(blueprint.placement.context, blueprint.placement.cache_type)},
        batch_{blueprint.placement.batch},
        device_{device},
        memory_{load_vectors(io)},
        host_{device, layout_.host_bytes},
        rope_{model.rope_base,
              model.rope_divisors ? read_vector(*model.rope_divisors, io) : std::vector(model.rotated_pairs, 1.0F)},
        cache_{blueprint.placement.context, batch_},
        pipeline_{model.matrices, model.used_matrices(), blueprint.ranges, blueprint.rings, io, device, partner,
                  report} {
    tokens_.reserve(batch_);
  }

  KvCache& cache() { return cache_; }
  const KvCache& cache() const { return cache_; }
  const Pipeline<Io>& pipeline() const { return pipeline_; }
  std::span<float> logits() { return {on_host<float>(layout_.logits), layout_.logit_floats}; }

  /// Writes a vocabulary of logits for each row that wants them. If it throws, the sequences are as they were.
  void forward(std::span<const Row> rows, std::span<float> logits) {
    const std::size_t floats = std::size_t{count_wanted(rows)} * model_.shape.vocabulary;
    if (logits.size() < floats)
      throw UsageError{concat("the logits take ", floats, " floats, but there is room for ", logits.size())};
    pass(rows, [&](const Operand& final) { send_logits(final, logits); });
  }

  /// As forward(), but returns only the `count` best of the first `tokens` logits.
  std::vector<ScoredToken> forward_best(std::span<const Row> rows, std::uint32_t count, std::uint32_t tokens) {
    if (count == 0 || count > tokens) throw UsageError{concat("there are no best ", count, " of ", tokens, " tokens")};
    std::vector<ScoredToken> best(std::size_t{count_wanted(rows)} * count);
    pass(rows, [&](const Operand& final) {
      send_best(final, {{nullptr, final.rows, tokens, model_.shape.vocabulary}, count, best.data()});
    });
    return best;
  }

 private:
  /// Decoding is recorded once for each power of two of the context's length, from this one on.
  static constexpr std::uint32_t least_recorded_length = 256;

  static std::uint32_t count_wanted(std::span<const Row> rows) {
    return static_cast<std::uint32_t>(std::ranges::count(rows, true, &Row::wants_logits));
  }

  /// `project` multiplies the normed rows that want logits by the output matrix.
  template <class Project>
  void pass(std::span<const Row> rows, const Project& project) {
    check(rows);
    if (rows.empty()) return;
    const auto count = static_cast<std::uint32_t>(rows.size());
    cache_.admit(rows);
    try {
      device_.attach();
      pipeline_.start(placement_.cpu_share(count));
      const InputLayout inputs = send_inputs(rows);
      const std::uint32_t most_visible = std::ranges::max(cache_.views(), {}, &RowView::visible).visible();
      count == 1 ? decode(inputs, most_visible) : run_layers(inputs, count, most_visible);
      if (const std::uint32_t wanted = count_wanted(rows); wanted > 0) {
        const auto* logit_rows = on_device<std::uint32_t>(layout_.inputs + inputs.logit_rows);
        const Normalization norm{residual(count), logit_rows, vector(model_.output_norm), model_.norm_epsilon};
        project(operand(wanted, model_.shape.width, Recipe::of(norm)));
      } else {
        pipeline_.skip(model_.output);
      }
      device_.finish(Queue::compute);
    } catch (...) {
      pipeline_.reset();
      cache_.retract();
      throw;
    }
  }

  void decode(const InputLayout& inputs, std::uint32_t visible) {
    // Under every plan, since the bound decides how attention is split, and so its rounding.
    const std::uint32_t bound = std::bit_ceil(std::max(visible, least_recorded_length));
    if (!pipeline_.all_resident()) return run_layers(inputs, 1, bound);
    std::function<void()>& recording = recordings_[bound];
    if (!recording) recording = device_.record([this, inputs, bound] { run_layers(inputs, 1, bound); });
    recording();
  }

  void run_layers(const InputLayout& inputs, std::uint32_t rows, std::uint32_t most_visible) {
    const ModelShape& shape = model_.shape;
    const Activations stream = residual(rows);
    const Activations qkv = results(rows, shape.query_width() + 2 * shape.kv_width());
    const Activations queries = qkv.columns(0, shape.query_width());
    const Activations keys = qkv.columns(shape.query_width(), shape.kv_width());
    const Activations values = qkv.columns(shape.query_width() + shape.kv_width(), shape.kv_width());
    const Activations gate = results(rows, 2 * shape.ffn_width).columns(0, shape.ffn_width);
    const Activations up = results(rows, 2 * shape.ffn_width).columns(shape.ffn_width, shape.ffn_width);
    const Operand attended = operand(rows, shape.query_width(), {});
    const auto normed = [&](VectorId weight) {
      return operand(rows, shape.width,
                     Recipe::of(Normalization{stream, nullptr, vector(weight), model_.norm_epsilon}));
    };

    Attention attention{
        .shape = attention_shape_,
        .qkv = qkv,
        .rotations = on_device<Rotation>(layout_.inputs + inputs.rotations),
        .views = on_device<RowView>(layout_.inputs + inputs.views),
        .cell_list = on_device<std::uint32_t>(layout_.inputs + inputs.cell_list),
        .most_visible = most_visible,
        .scratch = on_device<std::byte>(layout_.attention),
    };
    device_.decode(*model_.matrices[model_.embedding].format, on_device<std::byte>(layout_.inputs + inputs.embeddings),
                   stream);
    std::uint64_t cache = layout_.kv_cache;
    for (const Layer& layer : model_.layers) {
      attention.keys = {on_device<std::byte>(cache)};
      attention.values = {on_device<std::byte>(cache + layout_.layer_cache_bytes)};
      cache += 2 * layout_.layer_cache_bytes;

      pipeline_.multiply(normed(layer.attention_norm),
                         std::array{into(queries, layer.query), into(keys, layer.key), into(values, layer.value)});
      device_.attend(attention, attended);
      pipeline_.multiply(attended, std::array{into(stream, layer.attention_out, Store::add)});

      const Operand gated = pipeline_.multiply_gated(normed(layer.ffn_norm), into(gate, layer.gate), into(up, layer.up),
                                                     on_device<std::byte>(layout_.operand));
      pipeline_.multiply(gated, std::array{into(stream, layer.down, Store::add)});
    }
  }

  void send_logits(const Operand& final, std::span<float> logits) {
    const std::uint32_t vocabulary = model_.shape.vocabulary;
    pipeline_.multiply_to_host(final, model_.output, {logits.data(), final.rows, vocabulary, vocabulary},
                               {on_device<float>(layout_.results), layout_.result_floats});
  }

  /// `ranking` has the host's `best`, and no logits yet. The device ranks them if it has them all at once.
  void send_best(const Operand& final, Ranking ranking) {
    const std::size_t floats = std::size_t{final.rows} * model_.shape.vocabulary;
    const std::size_t best_bytes = sizeof(ScoredToken) * final.rows * ranking.count;
    Carver room{segment_alignment};
    room.take(floats * sizeof(float));
    const std::uint64_t best = layout_.results + room.take(best_bytes);
    const std::uint64_t scratch =
        layout_.results +
        room.take(sizeof(Token) * final.rows * Ranking::scratch_size(ranking.logits.width, ranking.count));
    if (ranking.count > Ranking::most_on_device || room.end() > layout_.result_floats * sizeof(float) ||
        pipeline_.cpu_has_part_of(model_.output)) {
      if (floats > logits().size()) more_logits_.resize(floats);
      ranking.logits.data = floats > logits().size() ? more_logits_.data() : logits().data();
      send_logits(final, {ranking.logits.data, floats});
      device_.finish(Queue::compute);
      return rank_on_host(ranking);
    }
    const Activations all = results(final.rows, model_.shape.vocabulary);
    pipeline_.multiply(final, std::array{Projection{.matrix = model_.output, .out = all}});
    device_.rank(
        {all.columns(0, ranking.logits.width), ranking.count, on_device<ScoredToken>(best), on_device<Token>(scratch)});
    device_.download(reinterpret_cast<std::byte*>(ranking.best), best_bytes, on_device<std::byte>(best), best_bytes,
                     best_bytes, 1);
  }

  void check(std::span<const Row> rows) const {
    const std::size_t vocabulary = model_.shape.vocabulary;
    if (rows.size() > batch_) throw UsageError{concat(rows.size(), " rows are more than the batch of ", batch_)};
    for (const Row& row : rows) {
      if (row.token < 0 || static_cast<std::size_t>(row.token) >= vocabulary) {
        throw UsageError{concat("token ", row.token, " is outside the vocabulary of ", vocabulary)};
      }
    }
  }

  InputLayout send_inputs(std::span<const Row> rows) {
    const InputLayout inputs{model_, rows.size(), cache_.cell_list().size()};
    tokens_.clear();
    for (const Row& row : rows) tokens_.push_back(row.token);
    pipeline_.look_up(model_.embedding, tokens_, on_host<std::byte>(layout_.host_inputs + inputs.embeddings),
                      host_.span().subspan(layout_.bounce));

    auto* rotations = on_host<Rotation>(layout_.host_inputs + inputs.rotations);
    auto* logit_row = on_host<std::uint32_t>(layout_.host_inputs + inputs.logit_rows);
    for (std::uint32_t index = 0; index < rows.size(); ++index) {
      rope_.write(rows[index].position, rotations + std::size_t{index} * model_.rotated_pairs);
      if (rows[index].wants_logits) *logit_row++ = index;
    }
    std::ranges::copy(cache_.views(), on_host<RowView>(layout_.host_inputs + inputs.views));
    std::ranges::copy(cache_.cell_list(), on_host<std::uint32_t>(layout_.host_inputs + inputs.cell_list));
    if (host_.reachable()) {
      // A copy would wait behind the weights that were sent ahead.
      const auto lines = static_cast<std::uint32_t>(inputs.bytes / segment_alignment);
      constexpr std::uint32_t line = segment_alignment / sizeof(float);
      const Handover all{{on_host<float>(layout_.host_inputs), lines, line, line},
                         {on_device<float>(layout_.inputs), lines, line, line}};
      device_.hand_over({&all, 1});
    } else {
      device_.upload(Queue::compute, on_device<std::byte>(layout_.inputs),
                     host_.span().subspan(layout_.host_inputs, inputs.bytes));
    }
    return inputs;
  }

  static std::vector<float> read_vector(const Weight& weight, Io& io) {
    std::vector<std::byte> blocks(weight.tensor.bytes());
    io::read_range(io, weight.tensor.file, weight.tensor.offset, blocks);
    std::vector<float> values(weight.tensor.columns());
    weight.format->decode_row(blocks.data(), values);
    return values;
  }

  /// Sends the norms and biases to the device, and returns the memory that they lie in.
  DeviceMemory load_vectors(Io& io) {
    DeviceMemory memory = device_.allocate(layout_.device_bytes);
    for (VectorId id = 0; id < model_.vectors.size(); ++id) {
      const std::vector<float> values = read_vector(model_.vectors[id], io);
      device_.upload(Queue::compute, memory.get() + layout_.vectors[id], std::as_bytes(std::span{values}));
      device_.finish(Queue::compute);
    }
    return memory;
  }

  template <class T>
  T* on_device(std::uint64_t offset) const {
    return reinterpret_cast<T*>(memory_.get() + offset);
  }
  template <class T>
  T* on_host(std::uint64_t offset) const {
    return reinterpret_cast<T*>(host_.data() + offset);
  }
  const float* vector(VectorId id) const { return on_device<float>(layout_.vectors[id]); }
  Activations results(std::uint32_t rows, std::uint32_t width) const {
    return {on_device<float>(layout_.results), rows, width, width};
  }
  Activations residual(std::uint32_t rows) const {
    return {on_device<float>(layout_.residual), rows, model_.shape.width, model_.shape.width};
  }
  Operand operand(std::uint32_t rows, std::uint32_t width, const Recipe& recipe) const {
    return {on_device<std::byte>(layout_.operand), rows, width, recipe};
  }
  Projection into(const Activations& out, const Linear& linear, Store store = Store::replace) const {
    return {linear.matrix, linear.bias ? vector(*linear.bias) : nullptr, out, store};
  }

  const Description& model_;
  const Placement& placement_;
  const WorkspaceLayout& layout_;
  AttentionShape attention_shape_;
  std::uint32_t batch_;
  Device& device_;
  DeviceMemory memory_;
  HostBuffer host_;
  Rope rope_;
  std::vector<Token> tokens_;
  std::vector<float> more_logits_;  // For ranking more rows on the host than logits() holds.
  KvCache cache_;
  std::map<std::uint32_t, std::function<void()>> recordings_;
  Pipeline<Io> pipeline_;
};

}  // namespace ntx::detail
