// Shares products out among the threads.
#pragma once

#include <functional>
#include <span>

#include "instruction_set.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cpu {

/// What the calling thread does before it joins in. Either may be empty.
struct CallerWork {
  std::function<void()> prepare;  ///< Writes the operand. Until then, the other threads fetch their first weights.
  std::function<void()> meanwhile;
};

void multiply(const InstructionSet& set, ThreadPool& pool, const Operand& operand, std::span<const Product> products,
              const CallerWork& caller);

}  // namespace ntx::detail::cpu
