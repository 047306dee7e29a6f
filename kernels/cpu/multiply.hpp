// Shares products out among the threads.
#pragma once

#include <span>

#include "instruction_set.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cpu {

void multiply(const InstructionSet& set, ThreadPool& pool, const Operand& operand, std::span<const Product> products);

}  // namespace ntx::detail::cpu
