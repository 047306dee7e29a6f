// The CPU's share of a layer's experts, in the pinned memory that it has in common with the device.
#pragma once

#include "ntx/weights/cpu_partner.hpp"
#include "ntx/weights/experts/expert_step.hpp"
#include "ntx/weights/experts/scratch.hpp"

namespace ntx::detail {

inline RowGroup group_in_ram(const ExpertSet& experts, ExpertId id, std::byte* slot) {
  const auto [gate, up, down] = slices_in_ram(experts[id], slot);
  return {.weights = {gate, up, down}, .expert = static_cast<std::uint16_t>(id % experts.shape.experts)};
}

struct CpuExperts {
  Activations inputs(std::uint32_t rows) const { return rows_at(at.cpu_inputs, rows, shape.width); }
  Activations gate_up(std::uint32_t rows) const { return rows_at(at.cpu_gate_up, rows, 2 * shape.hidden); }
  Activations results(std::uint32_t rows) const { return rows_at(at.cpu_results, rows, shape.width); }

  /// For `rows` choices from `first_row` on, which `source_rows` and the groups count from.
  ExpertStep step(const MixtureSpec& spec, const Expert& typical, const Grouping& grouping,
                  const std::uint32_t* source_rows, std::uint32_t first_row, std::uint32_t rows) const {
    return {shape,
            typical,
            grouping,
            {inputs(spec.input.in.rows), source_rows, spec.host_norm, spec.input.epsilon},
            spec.glu,
            spec.host_biases,
            partner->operand() + at.cpu_operand,
            gate_up(0).row(first_row),
            results(0).of_rows(first_row, rows)};
  }

  Activations rows_at(std::uint64_t offset, std::uint32_t rows, std::uint32_t width) const {
    return {partner->results(offset), rows, width, width};
  }

  const ExpertShape& shape;
  const ExpertScratch& at;
  CpuPartner* partner;  ///< Null if the CPU has no share.
};

}  // namespace ntx::detail
