#include "ntx/device/delta_net.hpp"

#include <numeric>
#include <utility>

#include "device/matrix.hpp"
#include "ntx/device/row_operation.hpp"
#include "ntx/memory/pass_forest.hpp"

namespace ntx::test {
namespace {

using namespace detail;
using Vector = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// A sequence's memory, in double precision and straight from the paper.
struct Reference {
  std::vector<std::vector<float>> inputs;
  Vector state;
};

/// A layer with random weights, four slots and eight logs, on a device and as references.
class Layer {
 public:
  static constexpr std::uint32_t first_log = 4;

  Layer(Rig& rig, const DeltaShape& shape, bool silu) : rig_{rig}, shape_{shape}, silu_{silu} {
    for (float& rate : rates_) rate = -std::exp(4 * rate - 2);
  }

  struct Step {
    std::uint32_t parent = PassForest::none;
    std::uint32_t from = no_slot;  // Without a parent.
    std::uint32_t save = no_slot;
  };

  /// Returns the results.
  std::vector<float> check(const std::vector<Step>& steps) {
    const auto rows = static_cast<std::uint32_t>(steps.size());
    const std::vector<float> projected = random_floats(random_, std::size_t{rows} * width(), 2);
    std::vector<Reference> after;
    std::vector<Expected> expected;
    std::vector<Cell> cells(rows);
    PassForest forest{cells};
    for (std::uint32_t row = 0; row < rows; ++row) {
      const auto [parent, from, save] = steps[row];
      Reference memory = parent != PassForest::none ? after[parent] : from != no_slot ? slots_.at(from) : Reference{};
      cells[row] = {.position = static_cast<std::uint32_t>(memory.inputs.size()), .previous = parent};
      forest.add({row});
      forest[row].from = parent == PassForest::none ? where(from) : SavedState{};
      forest[row].save = save;
      if (save != no_slot && save >= first_log)
        before_.at(save) = parent == PassForest::none ? from : steps[parent].save;
      // A GPU's chunks have TF32's ten bits. The results are normed to about 1.
      for (const double value : step(memory, slice(projected, row * width(), width())))
        expected.push_back({value, rig_.on_gpu() ? 1.5e-2 : 1e-4});
      after.push_back(std::move(memory));
    }
    for (std::uint32_t row = 0; row < rows; ++row) {
      if (steps[row].save != no_slot) slots_.at(steps[row].save) = after[row];
    }
    const Operand out = run(forest, projected, rows);
    std::vector<float> results = rig_.values_of(out);
    check_close(results, expected);
    check_quantized_form(rig_, out);
    return results;
  }

 private:
  std::uint32_t width() const { return round_up(shape_.channels() + shape_.value_width() + 2 * shape_.value_heads, 4); }

  float* blank(std::size_t floats) { return reinterpret_cast<float*>(rig_.poisoned(floats * sizeof(float))); }

  SavedState where(std::uint32_t slot) const {
    SavedState state{slot};
    for (; state.base != no_slot && state.base >= first_log; state.base = before_.at(state.base))
      state.add_earlier_log(state.base - first_log);
    return state;
  }

  Vector step(Reference& memory, const std::vector<float>& in) const {
    const std::size_t size = shape_.size;
    memory.inputs.push_back(slice(in, 0, shape_.channels()));
    memory.state.resize(shape_.state_floats());
    Vector mixed(shape_.channels());
    for (std::size_t channel = 0; channel < mixed.size(); ++channel) {
      for (std::size_t back = 0; back < std::min<std::size_t>(4, memory.inputs.size()); ++back)
        mixed[channel] += double{taps_[4 * channel + 3 - back]} * memory.inputs.rbegin()[back][channel];
      mixed[channel] *= logistic(mixed[channel]);
    }
    if (memory.inputs.size() > 4) memory.inputs[memory.inputs.size() - 5].clear();
    const auto unit = [&](std::size_t head, double scale) {
      Vector part = slice(mixed, head * size, size);
      const double length = std::sqrt(std::inner_product(part.begin(), part.end(), part.begin(), 0.0) + epsilon);
      for (double& number : part) number *= scale / length;
      return part;
    };
    const float* const gates = &in[shape_.channels()];
    const float* const betas = gates + shape_.value_width();
    Vector results;
    for (std::size_t head = 0; head < shape_.value_heads; ++head) {
      const Vector query = unit(head % shape_.key_heads, 1 / std::sqrt(size));
      const Vector key = unit(shape_.key_heads + head % shape_.key_heads, 1);
      const double decay =
          std::exp(rates_[head] * std::log1p(std::exp(betas[shape_.value_heads + head] + biases_[head])));
      Vector result(size);
      for (std::size_t column = 0; column < size; ++column) {
        const std::span state{&memory.state[(head * size + column) * size], size};
        for (double& number : state) number *= decay;
        const double missing = mixed[(2 * shape_.key_heads + head) * size + column] -
                               std::inner_product(state.begin(), state.end(), key.begin(), 0.0);
        for (std::size_t i = 0; i < size; ++i) state[i] += logistic(betas[head]) * key[i] * missing;
        result[column] = std::inner_product(state.begin(), state.end(), query.begin(), 0.0);
      }
      const double rms =
          std::sqrt(std::inner_product(result.begin(), result.end(), result.begin(), 0.0) / size + epsilon);
      for (std::size_t i = 0; i < size; ++i) {
        const double gate = gates[head * size + i];
        results.push_back(result[i] / rms * norm_[i] * logistic(gate) * (silu_ ? gate : 1));
      }
    }
    return results;
  }

  Operand run(const PassForest& forest, const std::vector<float>& projected, std::uint32_t rows) {
    StateSchedule schedule;
    forest.write(schedule);
    const std::uint32_t channels = shape_.channels();
    const std::uint32_t heads = shape_.value_heads;
    const Activations all{rig_.upload(projected), rows, width(), width()};
    const Operand out = rig_.blank_operand(rows, shape_.value_width(), shape_.size);
    std::vector pieces = schedule.pieces;
    pieces.resize(schedule.steps.size());
    rig_->run_delta_net(
        {.shape = shape_,
         .convolution = {.recurrence = schedule.on_device(rig_.upload(schedule.runs), rig_.upload(pieces),
                                                          rig_.upload(schedule.steps)),
                         .in = all.columns(0, channels),
                         .weights = rig_.upload(taps_),
                         .histories = histories_,
                         .out = {blank(std::size_t{rows} * channels), rows, channels, channels}},
         .gates = all.columns(channels, out.width),
         .betas = all.columns(channels + out.width, heads),
         .alphas = all.columns(channels + out.width + heads, heads),
         .alpha_bias = rig_.upload(biases_),
         .rates = rig_.upload(rates_),
         .norm_weight = rig_.upload(norm_),
         .epsilon = epsilon,
         .silu_gate = silu_,
         .states = states_,
         .slot_stride = slot_stride_,
         .records = blank(schedule.steps.size() * heads * DeltaNet::record_floats),
         .slots = first_log,
         .logs = logs_},
        out);
    return out;
  }

  static constexpr float epsilon = 1e-4F;

  Rig& rig_;
  DeltaShape shape_;
  bool silu_;
  Random random_{7};
  std::vector<float> taps_ = random_floats(random_, 4 * shape_.channels());
  std::vector<float> biases_ = random_floats(random_, shape_.value_heads);
  std::vector<float> rates_ = random_floats(random_, shape_.value_heads);
  std::vector<float> norm_ = random_floats(random_, shape_.size);
  std::array<Reference, first_log + 8> slots_;
  std::array<std::uint32_t, first_log + 8> before_{};  // For each log, where the state before its step is.
  std::size_t slot_stride_ = 2 * shape_.state_floats();
  float* states_ = blank(first_log * slot_stride_);
  float* histories_ = blank(slots_.size() * Convolution::ring_length(1) * shape_.channels());
  float* logs_ = blank((slots_.size() - first_log) * shape_.value_heads * shape_.log_floats());
};

std::vector<Layer::Step> chain(std::uint32_t length, std::uint32_t from, std::uint32_t to) {
  std::vector<Layer::Step> steps(length);
  for (std::uint32_t row = 1; row < length; ++row) steps[row].parent = row - 1;
  steps.front().from = from;
  steps.back().save = to;
  return steps;
}

std::vector<DeltaShape> shapes_for(const Rig& rig) {
  if (rig.on_gpu()) return {{2, 2, 128}, {2, 6, 128}, {1, 5, 128}};
  return {{2, 6, 32}, {1, 1, 128}};
}

DEVICE_TEST(delta_net_steps, "a delta net goes on from its slot, in steps and in chunks of any length") {
  for (const DeltaShape& shape : shapes_for(rig)) {
    Layer layer{rig, shape, shape.key_heads == 2};
    std::uint32_t slot = no_slot;
    for (const std::uint32_t length : {2, 1, 1, 2, 1, 31, 32, 33, 1, 100, 1, 3, 1, 8, 7, 9, 5, 1}) {
      INFO(shape.value_heads, " heads, ", length, " steps from slot ", slot);
      const std::uint32_t next = slot == no_slot ? 0 : length % 2 == 0 || slot == 1 ? (slot + 1) % 4 : slot;
      layer.check(chain(length, std::exchange(slot, next), next));
    }
  }
}

DEVICE_TEST(delta_net_trees, "a delta net takes trees and several sequences, and saves states on the way") {
  constexpr std::uint32_t none = PassForest::none;
  for (const DeltaShape& shape : shapes_for(rig)) {
    Layer layer{rig, shape, true};
    std::vector<Layer::Step> prompt = chain(70, no_slot, 0);
    prompt[1].save = 1;
    prompt[40].save = 2;
    layer.check(prompt);
    layer.check({{none, 1, 1}, {none, 0, 3}, {none, 0}, {none, 2, 2}, {none}});
    layer.check({{none, 2}, {0}, {none, 1}, {1, no_slot, 0}, {0}, {2, no_slot, 1}, {4}, {1}, {6, no_slot, 3}, {none}});
    for (std::uint32_t slot = 0; slot < 4; ++slot) layer.check(chain(2, slot, no_slot));
    // A lone step in place, beside a draft.
    layer.check({{none, 3, 3}, {none, 0, 1}, {1}, {2, no_slot, 2}});
    for (std::uint32_t slot = 0; slot < 4; ++slot) layer.check(chain(2, slot, no_slot));
    // A draft's state after each token, with the last in a slot of its own and in place.
    for (const std::uint32_t last : {no_slot, 0U}) {
      layer.check({{none, 0, 1}, {0, no_slot, 2}, {1, no_slot, 3}, {2, no_slot, last}});
      for (std::uint32_t slot = 0; slot < 4; ++slot) layer.check(chain(3, slot, no_slot));
    }
  }
}

DEVICE_TEST(delta_net_logs, "a delta net goes on from logs with the same bits as from a slot") {
  constexpr std::uint32_t log = Layer::first_log;
  for (const DeltaShape& shape : shapes_for(rig)) {
    Layer logging{rig, shape, true};
    Layer saving{rig, shape, true};
    for (Layer* layer : {&logging, &saving}) layer->check(chain(10, no_slot, 0));
    for (const std::uint32_t guesses : {1, 3, 7}) {
      for (const std::uint32_t length : {1, 4, 8, 40}) {
        for (const std::uint32_t next : {0, 1}) {
          INFO(shape.value_heads, " heads, ", guesses, " guesses, then ", length, " steps to slot ", next);
          std::vector<Layer::Step> steps = chain(1 + guesses, 0, 1);
          const std::vector<float> expected = saving.check(steps);
          for (std::uint32_t row = 0; row <= guesses; ++row) steps[row].save = row == 0 ? 1 : log + 8 - row;
          CHECK(logging.check(steps) == expected);
          CHECK(logging.check(chain(length, steps.back().save, next)) == saving.check(chain(length, 1, next)));
          CHECK(logging.check(chain(2, next, 0)) == saving.check(chain(2, next, 0)));
        }
      }
    }
    // A tree; then as second micro-batches, which save nothing but logs.
    logging.check({{PassForest::none, 0, 1}, {0, no_slot, log}, {1, no_slot, log + 1}, {0, no_slot, log + 2}});
    logging.check({{PassForest::none, log + 2, log + 3}});
    logging.check({{PassForest::none, log + 1, log + 4}, {0, no_slot, log + 5}});
    for (std::uint32_t slot = log; slot < log + 6; ++slot) logging.check(chain(3, slot, no_slot));
  }
}

DEVICE_TEST(dilated_convolution, "a dilated convolution remembers its inputs from pass to pass") {
  constexpr std::uint32_t width = 1100;
  constexpr std::uint32_t dilation = 3;
  Random random{2};
  const std::vector<float> taps = random_floats(random, 4 * width);
  auto* const histories =
      reinterpret_cast<float*>(rig.poisoned(2 * sizeof(float) * width * Convolution::ring_length(dilation)));
  std::vector<float> all;
  std::uint32_t slot = no_slot;
  for (const std::uint32_t rows : {2, 1, 5, 20, 1, 4, 9, 1}) {
    const auto position = static_cast<std::uint32_t>(all.size() / width);
    const std::vector<float> in = random_floats(random, rows * width);
    all.insert(all.end(), in.begin(), in.end());
    std::vector<StateStep> steps(rows);
    for (std::uint32_t row = 0; row < rows; ++row) steps[row].row = row;
    const std::uint32_t next = rows % 2 == 1 ? slot : slot == 0 ? 1 : 0;
    const Convolution convolution{
        {rig.upload<StateRun>({{.from = {std::exchange(slot, next)}, .position = position, .pieces = 1}}),
         rig.upload<StatePiece>({{0, rows, next}}), rig.upload(steps), 1, 1, rows},
        {rig.upload(in), rows, width, width},
        rig.upload(taps),
        dilation,
        histories,
        {rig.upload(std::vector<float>(in.size(), 1)), rows, width, width},
        Store::add};
    rig->apply({convolution});
    rig->apply({HistoryUpdate{convolution}});
    std::vector<Expected> expected;
    for (std::size_t at = std::size_t{position} * width; at < all.size(); ++at) {
      double sum = 0;
      for (std::size_t back = 0; back < 4 && back * dilation * width <= at; ++back)
        sum += double{taps[at % width * 4 + 3 - back]} * all[at - back * dilation * width];
      expected.push_back({1 + sum * logistic(sum), 1e-5});
    }
    check_close(rig.download(convolution.out.data, in.size()), expected);
  }
}

}  // namespace
}  // namespace ntx::test
