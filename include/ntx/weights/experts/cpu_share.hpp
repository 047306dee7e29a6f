// The CPU's part of an exchange.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <vector>

#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/cpu_experts.hpp"
#include "ntx/weights/experts/sharing.hpp"

namespace ntx::detail {

class CpuShare {
 public:
  using Work = std::function<void()>;
  using Chore = std::function<bool()>;

  CpuShare(const ExpertSet& experts, const ExpertCache& cache, const CpuExperts& memory)
      : experts_{experts}, cache_{cache}, memory_{memory} {
    likely_.reserve(ExpertExchange::most_choices);
    parts_.reserve(ExpertExchange::most_choices);
    downs_.reserve(ExpertExchange::most_choices);
  }

  void start_pass(std::uint32_t rows) { rows_ = rows; }

  void start_layer(std::uint32_t layer, const MixtureSpec& spec) {
    const ExpertStep step = memory_.step(spec, experts_.of_layer(layer).front(), {}, nullptr, 0, rows_);
    input_ = step.input;
    input_.storage = memory_.partner->operand() + memory_.at.cpu_lone_input;
    expansion_ = step.expansion;
    hidden_ = step.hidden;
    contraction_ = step.contraction;
    cpu().expect({});
  }

  /// Fetches its part of the `likely` jobs until `meanwhile` ends, and goes on with that in prepare().
  void expect(std::span<const ExpertJob> likely, const Work& meanwhile) {
    likely_.clear();
    for (const ExpertJob& job : likely) {
      if (job.way != Way::copied) likely_.push_back(part_of(job, 0, 0));
    }
    cpu().expect({input_.width, expansion_, likely_});
    cpu().work_ahead({}, {}, meanwhile);
  }

  /// Norms each input once the device has sent it, while this thread runs `meanwhile`.
  void prepare(const HostDevice::RowArrival& arrive, const Work& meanwhile) {
    cpu().work_ahead(input_, arrive, meanwhile);
  }
  /// Likewise when all are there, as a chore during another's compute().
  void prepare_alone() { cpu().fill_alone(input_); }

  /// The jobs are ordered by Way. This thread does the `chore` at least once, as for HostDevice::multiply_lone().
  void compute(std::span<const ExpertJob> jobs, std::span<const Choice> choices, const Chore& chore) {
    const ExpertShape& shape = experts_.shape;
    parts_.clear();
    std::uint32_t split = 0;
    for (const ExpertJob& job : jobs) {
      if (!job.needs_cpu()) continue;
      std::uint32_t row = job.first_cpu_row;
      for (std::uint32_t choice = 0; choice < choices.size(); ++choice) {
        if (choices[choice].expert == job.id % shape.experts)
          parts_.push_back(part_of(job, choice / shape.used, row++));
      }
      split += job.way == Way::split ? job.rows : 0;
    }
    if (parts_.empty()) return static_cast<void>(chore());
    Operand input = input_;
    input.recipe = {};
    const LoneSequel sequel = contraction_from(split);
    // The others' gate and up then hide the step from those to their down matrices.
    std::rotate(parts_.begin(), parts_.begin() + split, parts_.end());
    cpu().multiply_lone(input, {input.width, expansion_, parts_}, sequel, chore);
  }

 private:
  HostDevice& cpu() const { return memory_.partner->cpu(); }

  LonePart part_of(const ExpertJob& job, std::uint32_t input_row, std::uint32_t row) const {
    return {group_in_ram(experts_, job.id, cache_.slots(job.id).ram).of_rows(row, 1), input_row, job.copied_rows};
  }

  /// For the parts from `first` on.
  LoneSequel contraction_from(std::uint32_t first) {
    downs_.assign(parts_.begin() + first, parts_.end());
    for (LonePart& part : downs_) part.input_row = part.group.first_row - first;
    Operand hidden = hidden_;
    hidden.rows = static_cast<std::uint32_t>(downs_.size());
    for (Activations* rows : {&hidden.recipe.gating.gate, &hidden.recipe.gating.up})
      *rows = rows->of_rows(first, hidden.rows);
    return {hidden, {hidden.width, {&contraction_, 1}, downs_}};
  }

  const ExpertSet& experts_;
  const ExpertCache& cache_;
  CpuExperts memory_;
  std::uint32_t rows_ = 0;
  // Of the layer's ExpertStep. The input has a row for each of the pass.
  Operand input_;
  std::array<Product, 2> expansion_;
  Operand hidden_;
  Product contraction_;
  std::vector<LonePart> likely_;
  std::vector<LonePart> parts_;
  std::vector<LonePart> downs_;
};

}  // namespace ntx::detail
