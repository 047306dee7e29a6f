#include "delta_chunks.cuh"
#include "delta_step.cuh"
#include "launchers.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::detail::cuda {
namespace {

template <unsigned Steps>
void launch_steps(const Stream& stream, const dim3& blocks, const DeltaNet& net, const Operand& out) {
  launch<delta_steps<Steps>>(stream, {blocks, step_warps * warp_size, sizeof(HeadSteps<Steps>)}, net, out);
}

}  // namespace

void run_delta_net(const DeltaNet& net, const Operand& out, const Stream& stream) {
  const DeltaShape& shape = net.shape;
  if (shape.size != delta_size) throw DeviceError{concat("the GPU cannot take delta-net heads of ", shape.size)};
  const Recurrence& recurrence = net.convolution.recurrence;
  const unsigned most_steps = recurrence.step_count - recurrence.run_count + 1;
  dim3 heads{shape.value_heads, recurrence.run_count};
  if (most_steps == 1) {
    launch_steps<1>(stream, heads, net, out);
  } else if (recurrence.is_brief) {
    if (!recurrence.overwrites && heads.x * heads.y * most_steps <= stream.multiprocessors) heads.z = most_steps;
    most_steps <= few_vectors ? launch_steps<few_vectors>(stream, heads, net, out)
                              : launch_steps<Recurrence::brief_steps>(stream, heads, net, out);
    if (recurrence.overwrites) apply({HistoryUpdate{net.convolution}}, stream);
  } else {
    apply({net.convolution}, stream);
    apply({HistoryUpdate{net.convolution}}, stream);
    launch<prepare_pieces>(stream, {{recurrence.piece_count, shape.key_heads}, chunk_threads}, net);
    const dim3 states{shape.value_heads * blocks_a_state, recurrence.run_count};
    launch<carry_states>(stream, {states, chunk_threads, 2 * sizeof(StagedPiece)}, net, out);
    launch<finish_results>(stream, {{out.rows, blocks_for(shape.value_heads, chunk_warps)}, chunk_threads}, net, out);
  }
  if (has_halves(out, stream)) complete(out, stream);
}

void load_delta_net_kernels() {
  load_kernel<delta_steps<1>>();
  load_kernel<delta_steps<few_vectors>>();
  load_kernel<delta_steps<Recurrence::brief_steps>>();
  load_kernel<prepare_pieces>();
  load_kernel<carry_states>();
  load_kernel<finish_results>();
}

}  // namespace ntx::detail::cuda
