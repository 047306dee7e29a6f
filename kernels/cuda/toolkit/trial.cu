// The least that a toolkit must compile.
#include <span>

__global__ void trial(const __grid_constant__ std::size_t /*count*/) {}
