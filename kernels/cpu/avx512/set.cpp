// The set for CPUs with AVX-512 and VNNI. Only its products of quantised weights differ from AVX2's.
#include "../instruction_set.hpp"

namespace ntx::detail::cpu {
namespace {

bool supported() {
  return avx2_set.supported() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vnni");
}

InstructionSet widened(InstructionSet set) {
  set.option = "avx512";
  set.name = "AVX-512 VNNI";
  set.supported = supported;
  set.multiply = &CpuKernel::avx512;
  return set;
}

}  // namespace

const InstructionSet& avx512_set() {
  static const InstructionSet set = widened(avx2_set);
  return set;
}

}  // namespace ntx::detail::cpu
