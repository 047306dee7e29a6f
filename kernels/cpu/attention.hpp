// Attention on the CPU.
#pragma once

#include "instruction_set.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cpu {

/// Does all that Attention describes, and writes the floats of `out`, without their padding.
void attend(const InstructionSet& set, ThreadPool& pool, const Attention& attention, const Operand& out);

}  // namespace ntx::detail::cpu
