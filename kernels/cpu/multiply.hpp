// Shares products out among the threads.
#pragma once

#include <functional>
#include <span>

#include "instruction_set.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cpu {

/// The calling thread runs `meanwhile` before it joins in.
void multiply(const InstructionSet& set, ThreadPool& pool, const Operand& operand, std::span<const Product> products,
              const std::function<void()>& meanwhile);

}  // namespace ntx::detail::cpu
