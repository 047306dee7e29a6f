#pragma once

#include "instruction_set.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/shortlisting.hpp"

namespace ntx::detail::cpu {

void shortlist(const InstructionSet& set, ThreadPool& pool, const Shortlisting& op);

}  // namespace ntx::detail::cpu
