// Reads a Description from a GGUF header, and refuses whatever would change the result and is not implemented.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ntx/device/cuda/sizes.hpp"
#include "ntx/model/read_settings.hpp"
#include "ntx/model/tensor_pool.hpp"
#include "ntx/model/unsupported.hpp"

namespace ntx::detail {

/// Gives each tensor its role in a model whose settings have been read.
class TensorBinder {
 public:
  TensorBinder(const Architecture& architecture, Description& model, TensorPool& tensors)
      : architecture_{architecture}, model_{model}, shape_{model.shape}, tensors_{tensors} {}

  void bind() {
    for (std::uint32_t index = 0; index < shape_.layers; ++index)
      model_.layers.push_back(layer(concat("blk.", index, ".")));
    model_.output_norm = vector("output_norm.weight", shape_.width);
    model_.output = static_cast<MatrixId>(model_.matrices.size());
    if (tensors_.has("output.weight")) matrix("output.weight", shape_.width, shape_.vocabulary);
    model_.embedding = matrix("token_embd.weight", shape_.width, shape_.vocabulary);
    if (tensors_.has("rope_freqs.weight"))
      model_.rope_divisors = tensors_.take("rope_freqs.weight", model_.rotated_pairs);
    tensors_.refuse_the_rest(architecture_.name);
  }

 private:
  Layer layer(const std::string& block) {
    Layer bound;
    bound.attention_norm = vector(block + "attn_norm.weight", shape_.width);
    bound.query = linear(block + "attn_q", shape_.width, shape_.query_width());
    bound.key = linear(block + "attn_k", shape_.width, shape_.kv_width());
    bound.value = linear(block + "attn_v", shape_.width, shape_.kv_width());
    bound.attention_out = linear(block + "attn_output", shape_.query_width(), shape_.width);
    if (architecture_.head_norms) {
      bound.query_norm = vector(block + "attn_q_norm.weight", shape_.head_size);
      bound.key_norm = vector(block + "attn_k_norm.weight", shape_.head_size);
    }
    bound.ffn_norm = vector(block + "ffn_norm.weight", shape_.width);
    if (shape_.experts == 0) {
      if (const std::string router = block + "ffn_gate_inp.weight"; tensors_.has(router))
        tensors_.fail(router, "is a router, but the model's settings give it no experts");
      bound.gate = linear(block + "ffn_gate", shape_.width, shape_.ffn_width);
      bound.up = linear(block + "ffn_up", shape_.width, shape_.ffn_width);
      bound.down = linear(block + "ffn_down", shape_.ffn_width, shape_.width);
      return bound;
    }
    if (const std::string dense = block + "ffn_up.weight"; tensors_.has(dense))
      tensors_.fail(dense, "a dense FFN in a mixture of experts is not supported");
    bound.router = matrix(block + "ffn_gate_inp.weight", shape_.width, shape_.experts);
    const std::vector<Slice> gates = slices(block + "ffn_gate", shape_.width, shape_.ffn_width);
    const std::vector<Slice> ups = slices(block + "ffn_up", shape_.width, shape_.ffn_width);
    const std::vector<Slice> downs = slices(block + "ffn_down", shape_.ffn_width, shape_.width);
    for (std::uint32_t expert = 0; expert < shape_.experts; ++expert)
      bound.experts.push_back({gates[expert], ups[expert], downs[expert]});
    return bound;
  }

  /// One matrix of every expert. Early Mixtral files have a tensor for each.
  std::vector<Slice> slices(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    if (!tensors_.has(name + ".0.weight") && !tensors_.has(name + ".1.weight"))
      return tensors_.take_stack(name + "_exps.weight", columns, rows, shape_.experts);
    std::vector<Slice> all;
    for (std::uint32_t expert = 0; expert < shape_.experts; ++expert) {
      const auto [tensor, format] = tensors_.take(concat(name, ".", expert, ".weight"), columns, rows);
      all.push_back({{tensor.file, tensor.offset, tensor.bytes()}, format});
    }
    return all;
  }

  Linear linear(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    Linear bound{matrix(name + ".weight", columns, rows), {}};
    if (tensors_.has(name + ".bias")) bound.bias = vector(name + ".bias", rows);
    return bound;
  }

  MatrixId matrix(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    model_.matrices.push_back(tensors_.take(name, columns, rows));
    return static_cast<MatrixId>(model_.matrices.size() - 1);
  }

  VectorId vector(const std::string& name, std::uint32_t size) {
    model_.vectors.push_back(tensors_.take(name, size));
    return static_cast<VectorId>(model_.vectors.size() - 1);
  }

  const Architecture& architecture_;
  Description& model_;
  const ModelShape& shape_;
  TensorPool& tensors_;
};

inline const Architecture& architecture_of(const gguf::Metadata& metadata) {
  const auto name = metadata.get<std::string_view>("general.architecture");
  if (const Architecture* found = find_architecture(name)) return *found;
  metadata.fail("general.architecture",
                concat("'", printable(name), "' is not supported; ntx runs ", architecture_names()));
}

/// The result points into `formats`.
inline Description describe_model(const gguf::Header& header, std::span<const FormatKernels> formats) {
  const Architecture& architecture = architecture_of(header.metadata);
  const Settings settings{header.metadata, architecture.name};
  TensorPool tensors{header, formats};
  const gguf::TensorInfo& embedding = tensors.peek("token_embd.weight");
  if (constexpr std::uint64_t most = shape_limits::vocabulary; embedding.rows() == 0 || embedding.rows() > most) {
    header.fail(embedding, concat("a vocabulary of ", embedding.rows(), " is not between 1 and ", most));
  }

  Description model;
  model.shape = read_shape(settings, architecture);
  model.shape.name = printable(header.metadata.find<std::string_view>("general.name").value_or(""));
  model.shape.vocabulary = static_cast<std::uint32_t>(embedding.rows());
  model.attention_window = settings.find<std::uint32_t>("attention.sliding_window").value_or(0);
  refuse_unsupported(settings, model);
  model.norm_epsilon = settings.positive("attention.layer_norm_rms_epsilon");
  model.pairing = architecture.pairing;
  read_rope(settings, model);
  TensorBinder{architecture, model, tensors}.bind();
  return model;
}

/// Why the GPU cannot run this model, or nothing.
inline std::string gpu_obstacle(const Description& model) {
  const std::uint32_t head_size = model.shape.head_size;
  if (!cuda::takes_heads_of(head_size)) return concat("its kernels do not take heads of ", head_size);
  for (const FormatKernels* format : model.formats_in_use()) {
    if (built_with_cuda && format->cuda.multiply == nullptr)
      return concat("the format ", format->layout.name, " has no GPU kernels");
  }
  return {};
}

}  // namespace ntx::detail
