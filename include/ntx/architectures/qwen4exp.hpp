// Qwen3.8-Flash-Next: qwen35moe with several residual streams, sparse attention, and a table of n-grams.
#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "ntx/architectures/qwen35.hpp"
#include "ntx/blocks/ngram_embedding.hpp"
#include "ntx/blocks/streams.hpp"

namespace ntx::detail::architectures {

/// `blocks` has each layer's tokens a block, or 0 where it attends to all.
inline IndexerSpec read_indexer(ModelBuilder& model, const AttentionSpec& attention,
                                std::span<const std::uint32_t> blocks) {
  Keys& keys = model.keys();
  IndexerSpec spec{.heads = keys.count("attention.indexer.head_count", BlockIndex::most_heads),
                   .size = keys.count("attention.indexer.key_length", shape_limits::head_size),
                   .block = std::max(std::ranges::max(blocks), 1U)};
  if (std::ranges::any_of(blocks, [&](std::uint32_t block) { return block != 0 && block != spec.block; }))
    keys.fail("attention.compress_ratios", "blocks of different sizes are not supported");
  const std::uint32_t tokens = keys.count("attention.indexer.top_k", 1 << 16);
  if (tokens % spec.block != 0) keys.fail("attention.indexer.top_k", concat(tokens, " is no multiple of ", spec.block));
  spec.chosen = tokens / spec.block;
  const RopeSpec& rope = model.rope(attention.rope);
  if (spec.size % BlockIndex::size_multiple != 0 || spec.size < 2 * rope.pairs || attention.head_size % 4 != 0)
    keys.fail("attention.indexer.key_length", concat("heads of ", spec.size, " are not supported beside attention's"));
  spec.block_rope = model.add_lagging_rope(attention.rope, spec.block - 1);
  return spec;
}

inline NgramSpec read_ngrams(ModelBuilder& model) {
  constexpr std::uint64_t most_rows = std::numeric_limits<Token>::max();
  Keys& keys = model.keys();
  const std::uint32_t length = keys.count("ple.ngram_size", NgramHash::longest);
  if (length < 2) keys.fail("ple.ngram_size", "an n-gram has at least 2 tokens");
  const std::uint32_t heads = (length - 1) * keys.count("ple.heads_per_ngram", NgramHash::most_heads / (length - 1));
  keys.require("ple.conv_kernel", Convolution::taps);
  keys.find<std::uint32_t>("ple.image_token_id");  // Stands in for the rows of an image.
  // Apart from the spec, since GCC 12 destroys a nested aggregate twice if a later initialiser throws.
  const NgramHash hash{.multipliers = keys.exact_numbers("ple.layer_multipliers", length),
                       .end_token = keys.get<Token>("ple.eos_token_id")};
  NgramSpec spec{hash, keys.count("embedding_length_per_layer_input", shape_limits::width / heads),
                 read_epsilon(model)};
  const std::vector<std::uint64_t> offsets = keys.exact_numbers("ple.head_offsets", heads);
  const std::vector<std::uint64_t> sizes = keys.exact_numbers("ple.head_vocab_sizes", heads);
  for (std::uint32_t head = 0; head < heads; ++head) {
    if (sizes[head] == 0 || sizes[head] > most_rows || offsets[head] > most_rows - sizes[head])
      keys.fail("ple.head_vocab_sizes", concat("head ", head, " has no rows, or some beyond ", most_rows));
    spec.hash.heads.push_back({offsets[head], sizes[head]});
  }
  return spec;
}

inline void build_qwen4exp(ModelBuilder& model) {
  Keys& keys = model.keys();
  QwenHybrid parts{model};
  parts.ffn.each.norm = parts.attention.norm = parts.delta_net.norm = {};
  parts.delta_net.silu_gate = false;
  model.set_streams(keys.count("hyper_connection.count", shape_limits::streams));
  const std::uint32_t rank = keys.count("hyper_connection.low_rank", shape_limits::width);
  const auto mixer = [&](std::string_view prefix) { return StreamMixerSpec{prefix, rank, parts.attention.epsilon}; };
  const std::vector<std::uint32_t> blocks = model.per_layer("attention.compress_ratios", 64);
  const IndexerSpec indexer = read_indexer(model, parts.attention, blocks);
  const std::vector<double> ngram_layers = keys.numbers("ple.layers");
  if (ngram_layers.size() > 1) keys.fail("ple.layers", "n-grams in more than one layer are not supported");
  if (!ngram_layers.empty() && keys.get<std::uint32_t>("ple.layers") >= model.shape().layers)
    keys.fail("ple.layers", concat("there is no layer ", ngram_layers.front()));
  const NgramSpec ngrams = ngram_layers.empty() ? NgramSpec{} : read_ngrams(model);

  model.add_layers([&](LayerBuilder& layer) {
    if (std::ranges::count(ngram_layers, layer.index()) > 0) layer.add<NgramEmbeddingBlock>(ngrams);
    if (parts.recurrent[layer.index()] != 0) {
      layer.add<BetweenStreams<DeltaNetBlock>>(InLayer::first, mixer("hc_attn"), parts.delta_net);
    } else {
      AttentionSpec attention = parts.attention.in(layer);
      if (blocks[layer.index()] > 0) attention.indexer = indexer;
      layer.add<BetweenStreams<AttentionBlock>>(InLayer::first, mixer("hc_attn"), attention);
    }
    layer.add<BetweenStreams<ExpertsBlock>>(InLayer::second, mixer("hc_ffn"), parts.ffn);
  });
  model.add_closing<MergeStreamsBlock>(mixer("output_hc"));
  model.add_ends({.norm = {}});
  const auto mtp_layer = [&](LayerBuilder& layer) {
    if (std::ranges::max(blocks) > 0) parts.attention.indexer = indexer;
    layer.add<BetweenStreams<AttentionBlock>>(InLayer::first, mixer("hc_attn"), parts.attention);
    layer.add<BetweenStreams<ExpertsBlock>>(InLayer::second, mixer("hc_ffn"), parts.ffn);
  };
  model.add_mtp(parts.attention.epsilon, mtp_layer, {},
                [&](Tensors& tensors) { return std::make_shared<MergeStreamsBlock>(tensors, mixer("nextn.hc_head")); });
}

inline constexpr Architecture qwen4exp{.name = "qwen4exp", .ffn = Architecture::Ffn::experts, .build = build_qwen4exp};

}  // namespace ntx::detail::architectures
