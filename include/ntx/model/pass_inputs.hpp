// Sends a batch to the device.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/model/pass_memory.hpp"
#include "ntx/model/rope.hpp"

namespace ntx::detail {

/// On the device. Where each lies depends only on the number of rows.
struct PassInputs {
  std::uint32_t rows;
  const std::byte* embeddings;  ///< As the file has them.
  const Rotation* rotations;
  const RowView* views;
  const std::uint32_t* logit_rows;  ///< Those that want logits.
  const std::uint32_t* cell_list;
};

class InputSender {
 public:
  template <io::IoBackend Io>
  InputSender(const Description& model, const PassMemory& memory, std::uint32_t batch, Io& io, Device& device)
      : model_{model},
        memory_{memory},
        device_{device},
        rope_{model.rope_base,
              model.rope_divisors ? read_vector(*model.rope_divisors, io) : std::vector(model.rotated_pairs, 1.0F),
              model.rope_scaling} {
    tokens_.reserve(batch);
  }

  /// `cache` has admitted the rows.
  template <io::IoBackend Io>
  PassInputs send(std::span<const Row> rows, const KvCache& cache, Pipeline<Io>& pipeline) {
    const InputLayout at{model_, rows.size(), cache.cell_list().size()};
    const std::uint64_t host = memory_.layout().host_inputs;
    tokens_.clear();
    for (const Row& row : rows) tokens_.push_back(row.token);
    pipeline.look_up(model_.embedding, tokens_, memory_.on_host<std::byte>(host + at.embeddings),
                     memory_.host().span().subspan(memory_.layout().bounce));

    auto* const rotations = memory_.on_host<Rotation>(host + at.rotations);
    auto* logit_row = memory_.on_host<std::uint32_t>(host + at.logit_rows);
    for (std::uint32_t index = 0; index < rows.size(); ++index) {
      rope_.write(rows[index].position, rotations + std::size_t{index} * model_.rotated_pairs);
      if (rows[index].wants_logits) *logit_row++ = index;
    }
    std::ranges::copy(cache.views(), memory_.on_host<RowView>(host + at.views));
    std::ranges::copy(cache.cell_list(), memory_.on_host<std::uint32_t>(host + at.cell_list));

    const std::uint64_t start = memory_.layout().inputs;
    memory_.host().send(device_, host, memory_.on_device<std::byte>(start), at.bytes);
    return {.rows = static_cast<std::uint32_t>(rows.size()),
            .embeddings = memory_.on_device<std::byte>(start + at.embeddings),
            .rotations = memory_.on_device<Rotation>(start + at.rotations),
            .views = memory_.on_device<RowView>(start + at.views),
            .logit_rows = memory_.on_device<std::uint32_t>(start + at.logit_rows),
            .cell_list = memory_.on_device<std::uint32_t>(start + at.cell_list)};
  }

 private:
  const Description& model_;
  const PassMemory& memory_;
  Device& device_;
  Rope rope_;
  std::vector<Token> tokens_;
};

}  // namespace ntx::detail
