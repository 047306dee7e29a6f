// A row operation, with a block for each task.
#include "ntx/device/row_operation.hpp"

#include "block_team.cuh"
#include "launchers.hpp"
#include "ntx/device/cuda/launch.cuh"

namespace ntx::detail::cuda {
namespace {

// Decoding waits for each task, so it has large teams. A batch has tasks enough, and small teams waste less.
constexpr unsigned large_team = 1024;
constexpr unsigned small_team = 256;
constexpr unsigned most_rows_for_large_teams = 16;

template <class Operation, unsigned Threads>
__global__ void __launch_bounds__(Threads) run_rows(const __grid_constant__ Operation operation, unsigned parts) {
  await_turn();
  BlockTeam<Threads> team;
  operation.run(team, blockIdx.x / parts, blockIdx.x % parts);
}

template <class... Operations>
void load_kernels(const std::variant<Operations...>& /*kinds*/) {
  (load_kernel<run_rows<Operations, large_team>>(), ...);
  (load_kernel<run_rows<Operations, small_team>>(), ...);
}

template <class Operation>
void launch_rows(const Operation& operation, const Stream& stream) {
  const unsigned parts = operation.parts();
  const unsigned blocks = operation.rows() * parts;
  if (operation.rows() <= most_rows_for_large_teams) {
    launch<run_rows<Operation, large_team>>(stream, {blocks, large_team}, operation, parts);
  } else {
    launch<run_rows<Operation, small_team>>(stream, {blocks, small_team}, operation, parts);
  }
}

}  // namespace

void apply(const RowOperation& operation, const Stream& stream) {
  std::visit([&](const auto& which) { launch_rows(which, stream); }, operation.which);
}

void load_row_operation_kernels() { load_kernels(RowOperation{}.which); }

}  // namespace ntx::detail::cuda
