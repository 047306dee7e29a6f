// Sends a batch to the device.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "ntx/memory/hybrid_memory.hpp"
#include "ntx/model/pass_memory.hpp"

namespace ntx::detail {

enum class InputUse : std::uint8_t {
  model,
  draft,          ///< Through the MTP block.
  chained_draft,  ///< The device fetches the embedding itself, and is still busy with the last level.
};

class InputSender {
 public:
  InputSender(const Description& model, const PassMemory& memory, std::uint32_t batch, AnyBackend& io, Device& device)
      : model_{model}, memory_{memory}, device_{device} {
    for (const auto& [spec, pairs_before, divisors] : model.ropes)
      ropes_.emplace_back(spec.base, divisors ? read_vector(*divisors, io) : std::vector(spec.pairs, 1.0F),
                          spec.scaling);
    tokens_.reserve(batch);
    if (!model.has_ngrams()) return;
    const gguf::TensorInfo& table = model.ngrams.weight.tensor;
    const auto rows =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(table.rows(), std::numeric_limits<Token>::max()));
    ngram_table_ = {.rows = rows, .extent = {table.file, table.offset, rows * table.row_bytes()}};
    ngram_rows_.reserve(batch * model.ngrams.hash.heads.size());
  }

  /// `rows` are those of the pass that `cache` has laid out, or for an MTP block those that it has admitted. It is
  /// `cut` into such micro-batches if it can be.
  PassInputs send(std::span<const PassRow> rows, const HybridMemory& cache, Weights& weights, InputUse use,
                  MicroBatchRows cut = {}) {
    const bool for_mtp = use != InputUse::model;
    const StateSchedule none;
    const StateSchedule& schedule = for_mtp ? none : cache.schedule();
    if (cut[0] > 0 && !cache.cut(cut[0], cut_schedules_)) cut = {};
    const std::size_t cut_steps = cut[0] > 0 ? cut_schedules_[0].steps.size() + cut_schedules_[1].steps.size() : 0;
    const InputLayout at{model_, rows.size(), schedule.steps.size() + cut_steps, cache.cell_list().size()};
    const WorkspaceLayout& layout = memory_.layout();
    // The slowest part goes first, so that its first reads can be under way during the rest.
    std::optional<RowReader> ngrams;
    if (model_.has_ngrams() && !for_mtp) {
      ngrams.emplace(
          RowLookup{{&ngram_table_, 1}, find_ngram_rows(rows, cache.cells()), on_host<std::byte>(at.ngram_rows)},
          weights.reader(), memory_.host().span().subspan(layout.ngram_bounce, layout.ngram_bounce_bytes));
    }
    tokens_.clear();
    for (const PassRow& row : rows) tokens_.push_back(cache.cells()[row.cell].token);
    if (use != InputUse::chained_draft) {
      weights.matrices().look_up(model_.embedding, tokens_, on_host<std::byte>(at.embeddings),
                                 memory_.host().span().subspan(layout.bounce, layout.bounce_bytes));
    }
    write_rotations(rows, cache.cells(), on_host<Rotation>(at.rotations));
    auto* logit_row = on_host<std::uint32_t>(at.logit_rows);
    for (std::uint32_t index = 0; index < rows.size(); ++index) {
      if (rows[index].wants_logits) *logit_row++ = index;
    }
    ScheduleOffsets next{at.runs, at.pieces, at.steps};
    PassInputs inputs{.rows = static_cast<std::uint32_t>(rows.size()),
                      .embeddings = on_device<std::byte>(at.embeddings),
                      .ngram_rows = on_device<std::byte>(at.ngram_rows),
                      .rotations = on_device<Rotation>(at.rotations),
                      .views = put(at.views, cache.views()),
                      .window_views = put(at.window_views, cache.window_views()),
                      .logit_rows = on_device<std::uint32_t>(at.logit_rows),
                      .cell_list = put(at.cell_list, cache.cell_list()),
                      .recurrence = put(next, schedule)};
    if (cut[0] > 0) inputs.micro_batches = {cut, {put(next, cut_schedules_[0]), put(next, cut_schedules_[1])}};
    if (ngrams) ngrams->finish();
    memory_.host().send(device_, layout.host_inputs, on_device<std::byte>(0), at.bytes);
    return inputs;
  }

 private:
  template <class T>
  T* on_host(std::uint64_t offset) const {
    return memory_.on_host<T>(memory_.layout().host_inputs + offset);
  }
  template <class T>
  T* on_device(std::uint64_t offset) const {
    return memory_.on_device<T>(memory_.layout().inputs + offset);
  }
  /// Returns where they will be on the device.
  template <class T>
  const T* put(std::uint64_t offset, std::span<const T> values) const {
    std::ranges::copy(values, on_host<T>(offset));
    return on_device<T>(offset);
  }

  struct ScheduleOffsets {
    std::uint64_t runs, pieces, steps;
  };
  /// Moves `next` past it.
  Recurrence put(ScheduleOffsets& next, const StateSchedule& schedule) const {
    const auto [runs, pieces, steps] = next;
    next = {runs + schedule.runs.size() * sizeof(StateRun), pieces + schedule.steps.size() * sizeof(StatePiece),
            steps + schedule.steps.size() * sizeof(StateStep)};
    return schedule.on_device(put(runs, std::span{schedule.runs}), put(pieces, std::span{schedule.pieces}),
                              put(steps, std::span{schedule.steps}));
  }

  void write_rotations(std::span<const PassRow> rows, std::span<const Cell> cells, Rotation* to) {
    for (std::size_t table = 0; table < ropes_.size(); ++table) {
      const RopeSpec& spec = model_.ropes[table].spec;
      for (const PassRow& row : rows) {
        ropes_[table].write(left_after(cells[row.cell].position, spec.lag), to);
        to += spec.pairs;
      }
    }
  }

  std::span<const Token> find_ngram_rows(std::span<const PassRow> rows, std::span<const Cell> cells) {
    const NgramHash& hash = model_.ngrams.hash;
    ngram_rows_.clear();
    for (const PassRow& row : rows) {
      std::array<Token, NgramHash::longest> last{};
      std::size_t count = 0;
      for (CellId cell = row.cell; cell != no_cell && count < hash.multipliers.size(); cell = cells[cell].previous)
        last[count++] = cells[cell].token;
      hash.append_rows(std::span{last}.first(count), ngram_rows_);
    }
    return ngram_rows_;
  }

  const Description& model_;
  const PassMemory& memory_;
  Device& device_;
  std::vector<Rope> ropes_;
  std::vector<Token> tokens_;
  std::array<StateSchedule, 2> cut_schedules_;
  Segment ngram_table_;
  std::vector<Token> ngram_rows_;
};

}  // namespace ntx::detail
