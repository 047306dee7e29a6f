// The operations that do not depend on a format.
#pragma once

#include <cstddef>
#include <span>

#include "ntx/device/cuda_kernel.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail::cuda {

void normalize(const Normalization& normalization, const Operand& out, const Stream& stream);
void apply_glu(const Gating& gating, const Operand& out, const Stream& stream);
/// Adds the padding and the panels to an operand's floats.
void complete(const Operand& operand, const Stream& stream);
/// Follows its recipe, if it has one, and adds the half panels.
void fill_halves(const Operand& operand, const Stream& stream);
void attend(const Attention& attention, const Operand& out, const Stream& stream);
void run_delta_net(const DeltaNet& net, const Operand& out, const Stream& stream);
void apply(const RowOperation& operation, const Stream& stream);
void rank(const Ranking& ranking, const Stream& stream);
void shortlist(const Shortlisting& op, const Stream& stream);
void route(const Routing& routing, const Stream& stream);
bool multiply_routed(std::span<const RouterWork> works, const Stream& stream);
void mix(const Mixing& mixing, const Stream& stream);
/// About so many blocks of these two keep their multiprocessors while a micro-batch waits for the host.
inline constexpr unsigned exchanging_blocks = 26;
void exchange(const ExpertExchange& exchange, const Stream& stream);
void collect(const ExpertExchange& exchange, const Stream& stream);

void hand_over(std::span<const Handover> handovers, const Stream& stream);

/// Reads all of `memory`, to measure bandwidth.
void sweep(std::span<std::byte> memory, const Stream& stream);

void load_row_kernels();
void load_attention_kernels();
void load_delta_net_kernels();
void load_row_operation_kernels();
void load_ranking_kernels();
void load_shortlisting_kernels();
void load_routing_kernels();
void load_exchange_kernels();
void load_half_row_kernels();
/// Whether the GPU runs code that was built for sm_90a.
bool is_built_for_hopper();

}  // namespace ntx::detail::cuda
