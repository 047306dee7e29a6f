// Token by token, so that no result depends on the batch. A state's columns do not affect each other: a task keeps 32
// of them in the first-level cache through a whole run.
#include "delta_net.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "lone_team.hpp"

namespace ntx::detail::cpu {
namespace {

static_assert(DeltaShape::size_multiple == DeltaStep::columns);

void scale_queries_and_keys(const DeltaNet& net, std::uint32_t row) {
  const DeltaShape& shape = net.shape;
  for (std::uint32_t head = 0; head < 2 * shape.key_heads; ++head) {
    const std::span numbers{net.convolution.out.row(row) + head * shape.size, shape.size};
    const float squares = LoneTeam::sum(shape.size, [&](std::uint32_t i) { return numbers[i] * numbers[i]; });
    const float factor = 1 / std::sqrt((squares + net.epsilon) * (head < shape.key_heads ? shape.size : 1.0F));
    for (float& number : numbers) number *= factor;
  }
}

/// A head's part of a log has the step's own inputs, so that redoing it gives the same bits.
class StepLog {
 public:
  StepLog(const DeltaNet& net, std::uint32_t index, std::uint32_t head, std::uint32_t column)
      : key_{net.log(index, head)},
        value_{key_ + net.shape.size + column},
        factors_{key_ + 2 * net.shape.size},
        has_all_{column == 0} {}

  void write(const DeltaStep& step) const {
    std::copy_n(step.value, DeltaStep::columns, value_);
    if (!has_all_) return;
    std::copy_n(step.key, step.size, key_);
    std::ranges::copy(std::array{step.decay, step.beta}, factors_);
  }
  DeltaStep read(std::uint32_t size, const float* before, float* after, float* result) const {
    return {size, key_, key_, value_, factors_[0], factors_[1], before, after, result};
  }

 private:
  float* key_;
  float* value_;
  float* factors_;
  bool has_all_;  // One task writes what the head's tasks share.
};

void advance(const InstructionSet& set, const DeltaNet& net, const StateRun& run, std::uint32_t first_value,
             const Operand& out) {
  const DeltaShape& shape = net.shape;
  const Recurrence& recurrence = net.convolution.recurrence;
  const std::uint32_t head = first_value / shape.size;
  const std::uint32_t column = first_value % shape.size;
  const auto slice_in = [&](std::uint32_t slot) { return net.state(slot, head) + column * shape.size; };
  alignas(64) std::array<float, DeltaShape::largest_size * DeltaStep::columns> room;
  const std::span working{room.data(), shape.size * DeltaStep::columns};
  if (run.from.base == no_slot) std::ranges::fill(working, 0);

  const float* state = run.from.base == no_slot ? working.data() : slice_in(run.from.base);
  std::array<float, DeltaStep::columns> unwanted;
  for (std::uint32_t step = 0; run.from.has_log(step); ++step) {
    const StepLog log{net, run.from.log(step), head, column};
    set.delta_step(log.read(shape.size, std::exchange(state, working.data()), working.data(), unwanted.data()));
  }
  for (const StatePiece& piece : std::span{recurrence.pieces + run.first_piece, run.pieces}) {
    for (std::uint32_t step = piece.first_step, end = step + piece.steps; step < end; ++step) {
      const std::uint32_t row = recurrence.steps[step].row;
      const float* const mixed = net.convolution.out.row(row);
      const std::uint32_t save = step + 1 == end ? piece.save : no_slot;
      const DeltaStep own{.size = shape.size,
                          .query = mixed + shape.query_channel(head),
                          .key = mixed + shape.key_channel(head),
                          .value = mixed + shape.value_channel(head) + column,
                          .decay = std::exp(net.log_decay(row, head)),
                          .beta = net.beta(row, head),
                          .before = state,
                          .after = save < net.slots ? slice_in(save) : working.data(),
                          .result = step >= run.first_new_step ? out.values(row) + first_value : unwanted.data()};
      set.delta_step(own);
      if (net.is_log(save)) StepLog{net, save - net.slots, head, column}.write(own);
      state = own.after;
    }
  }
}

void norm_and_gate(const DeltaNet& net, std::uint32_t row, std::uint32_t head, const Operand& out) {
  const std::uint32_t size = net.shape.size;
  float* const result = out.values(row) + head * size;
  const float* const gates = net.gates.row(row) + head * size;
  LoneTeam team;
  const float factor = rms_factor(team, result, size, net.epsilon);
  for (std::uint32_t i = 0; i < size; ++i) result[i] *= factor * net.norm_weight[i] * net.gate(gates[i]);
}

}  // namespace

void run_delta_net(const InstructionSet& set, ThreadPool& pool, const DeltaNet& net, const Operand& out) {
  const Recurrence& recurrence = net.convolution.recurrence;
  run_rows(pool, net.convolution);
  run_rows(pool, HistoryUpdate{net.convolution});
  pool.for_each(out.rows, [&](std::size_t row, unsigned /*thread*/) { scale_queries_and_keys(net, row); });
  const std::uint32_t slices = out.width / DeltaStep::columns;
  pool.for_each(std::size_t{recurrence.run_count} * slices, [&](std::size_t task, unsigned /*thread*/) {
    advance(set, net, recurrence.runs[task / slices], task % slices * DeltaStep::columns, out);
  });
  const std::uint32_t heads = net.shape.value_heads;
  pool.for_each(std::size_t{out.rows} * heads,
                [&](std::size_t task, unsigned /*thread*/) { norm_and_gate(net, task / heads, task % heads, out); });
}

}  // namespace ntx::detail::cpu
