// The deleter of CUDA's handles.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace ntx::detail::cuda {

// Failures to release are dropped: they come only after an error that was already reported.
struct Release {
  void operator()(cudaStream_t stream) const { static_cast<void>(cudaStreamDestroy(stream)); }
  void operator()(cudaEvent_t event) const { static_cast<void>(cudaEventDestroy(event)); }
  void operator()(cudaGraph_t graph) const { static_cast<void>(cudaGraphDestroy(graph)); }
  void operator()(cudaGraphExec_t graph) const { static_cast<void>(cudaGraphExecDestroy(graph)); }
  void operator()(std::byte* memory) const { static_cast<void>(cudaFree(memory)); }
};

}  // namespace ntx::detail::cuda
