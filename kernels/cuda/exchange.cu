// The GPU's side of an ExpertExchange. Each block waits for the host by itself and never for another, so they need not
// be resident together.
#include "ntx/device/exchange.hpp"

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned exchange_threads = 512;
// They keep enough reads in flight to fill PCIe 5, also while other kernels delay their stores.
constexpr unsigned copying_blocks = 12;
static_assert(ExpertExchange::most_choices <= exchange_threads);

class Deadline {
 public:
  __device__ bool has_passed() const { return now() - start_ > ExpertExchange::patience_ns; }

 private:
  static __device__ std::uint64_t now() {
    std::uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  }

  std::uint64_t start_ = now();
};

struct Orders {
  __device__ const ExpertOrder& operator[](unsigned choice) const {
    return reinterpret_cast<const ExpertOrder*>(words)[choice];
  }

  std::uint64_t words[ExpertExchange::most_choices * ExpertOrder::words];
  bool missed[ExpertExchange::most_choices];
};

__device__ void report_stall(const ExpertExchange& op, std::uint32_t cause) {
  *static_cast<volatile std::uint32_t*>(op.stall) = cause;
  __threadfence_system();
}

/// The whole block calls it. All blocks get the same answer: half a copy could lose an expert that only VRAM has.
__device__ bool await_orders(const ExpertExchange& op, bool is_decided, Orders& orders) {
  const Deadline deadline;
  while (true) {
    bool have_come = true;
    for (unsigned i = threadIdx.x; i < op.choices * ExpertOrder::words; i += exchange_threads) {
      if (!orders.missed[i / ExpertOrder::words]) continue;
      const std::uint64_t word = *static_cast<const volatile std::uint64_t*>(op.orders + i);
      orders.words[i] = word & ~std::uint64_t{1};
      have_come &= word != 0;
    }
    have_come = __syncthreads_and(have_come) != 0;
    bool gives_up = false;
    if (threadIdx.x == 0 && (have_come || is_decided || deadline.has_passed())) {
      const std::uint32_t own = have_come ? Verdict::taken : Verdict::stalled;
      const std::uint32_t earlier = atomicCAS(op.verdict, 0, own);
      if (earlier == 0 && !have_come) report_stall(op, op.tag);
      gives_up = ((earlier != 0 ? earlier : own) & Verdict::taken) == 0;
    }
    if (__syncthreads_or(gives_up) != 0) return false;
    if (have_come) return true;
  }
}

/// The copying blocks' threads take words in turn, from one stretch into the next, so that all have the same load.
class Copier {
 public:
  __device__ void copy_slices(const ExpertExchange& op, const ExpertOrder& order) {
    for (unsigned slice = 0; slice < 3; ++slice) {
      const auto& [from, back, bytes, early_bytes] = order.copies[slice];
      if (bytes == 0) continue;
      std::byte* const to = order.slot + op.offsets[slice];
      copy(to, from, back, early_bytes, bytes);
      if (early_bytes > 0 && order.early_slot != order.slot)
        copy(to, order.early_slot + op.offsets[slice], back, 0, early_bytes);
    }
    if (order.copies[0].write_back != nullptr) __threadfence_system();
  }

 private:
  static constexpr unsigned threads = copying_blocks * exchange_threads;
  static constexpr unsigned in_flight = 4;
  static constexpr unsigned word = sizeof(uint4);
  static constexpr unsigned step = threads * word;
  static_assert(word == ExpertExchange::copied_together);

  /// `back` first gets what `to` holds, unless it is null.
  __device__ void copy(std::byte* to, const std::byte* from, std::byte* back, unsigned first, unsigned end) {
    // A warp's read then covers whole lines of the host's memory.
    const auto skew = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(from + first) / word % warp_size);
    const unsigned own = blockIdx.x * exchange_threads + threadIdx.x;
    for (unsigned at = first + (own + 2 * threads - skew - next_) % threads * word; at < end; at += in_flight * step) {
      uint4 words[in_flight];
      // Past the caches, since the host or a drive may have rewritten that memory during this graph.
#pragma unroll
      for (unsigned i = 0; i < in_flight; ++i) {
        if (at + i * step < end) words[i] = __ldcv(reinterpret_cast<const uint4*>(from + at + i * step));
      }
#pragma unroll
      for (unsigned i = 0; i < in_flight && at + i * step < end; ++i) {
        uint4& place = *reinterpret_cast<uint4*>(to + at + i * step);
        if (back != nullptr) *reinterpret_cast<uint4*>(back + at + i * step) = place;
        place = words[i];
      }
    }
    next_ = (next_ + blocks_for(end - first, word * warp_size) * warp_size) % threads;
  }

  unsigned next_ = 0;  // The thread whose turn it is.
};

/// The whole block calls it.
__device__ bool await_results(const ExpertExchange& op) {
  std::uint32_t computed = 0;
  if (threadIdx.x == 0) {
    const Deadline deadline;
    do {
      asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(computed) : "l"(op.computed) : "memory");
    } while (computed == 0 && !deadline.has_passed());
    if (computed == 0) {
      atomicOr(op.verdict, Verdict::stalled);
      report_stall(op, ExpertExchange::results_were_late);
    }
  }
  return __syncthreads_or(computed != 0) != 0;
}

/// The whole block calls it. False if no choice has missed, or the orders are given up.
__device__ bool take_orders(const ExpertExchange& op, Orders& orders) {
  const unsigned own = threadIdx.x;
  const bool is_decided = own == 0 && __ldcg(op.verdict) != 0;
  const bool missed = own < op.choices && op.groups[own].weights[0] == nullptr;
  if (own < op.choices) orders.missed[own] = missed;
  return __syncthreads_or(missed) != 0 && await_orders(op, is_decided, orders);
}

// A block has one choice.
__global__ void __launch_bounds__(exchange_threads) collect_results(const __grid_constant__ ExpertExchange op) {
  __shared__ Orders orders;
  await_turn();
  if (op.groups[blockIdx.x].weights[0] != nullptr || !take_orders(op, orders)) return;
  const CpuHelp help = orders[blockIdx.x].help;
  if (help.kind == CpuHelp::Kind::none || !await_results(op)) return;
  const bool is_whole = help.kind == CpuHelp::Kind::all;
  const Activations& from = is_whole ? op.cpu_results : op.cpu_gate_up;
  const Activations& to = is_whole ? op.results : op.expanded;
  const auto* const values = reinterpret_cast<const float4*>(from.row(help.row));
  auto* const out = reinterpret_cast<float4*>(to.row(blockIdx.x));
  // The halves are gate and up, or else those of a result.
  const unsigned half = from.width / 8;
  for (unsigned i = help.first_column / 4 + threadIdx.x; i < half; i += exchange_threads) {
    const float4 gate = __ldcv(values + i);
    const float4 up = __ldcv(values + half + i);
    if (to.width == from.width) {
      out[i] = gate;
      out[half + i] = up;
    } else {
      const Glu& glu = op.glu;
      out[i] = {gated(glu, gate.x, up.x), gated(glu, gate.y, up.y), gated(glu, gate.z, up.z), gated(glu, gate.w, up.w)};
    }
  }
}

__global__ void __launch_bounds__(exchange_threads) exchange_experts(const __grid_constant__ ExpertExchange op) {
  __shared__ Orders orders;
  await_turn();
  const bool enters = blockIdx.x == 0 && threadIdx.x < op.choices;
  if (enters) op.arrived[threadIdx.x] = {};
  if (!take_orders(op, orders)) return;
  if (enters && orders.missed[threadIdx.x]) op.enter(threadIdx.x, orders[threadIdx.x]);
  Copier copier;
  for (unsigned choice = 0; choice < op.choices; ++choice) {
    if (orders.missed[choice]) copier.copy_slices(op, orders[choice]);
  }
}

}  // namespace

void exchange(const ExpertExchange& exchange, const Stream& stream) {
  launch<exchange_experts>(stream, {copying_blocks, exchange_threads}, exchange);
}

void collect(const ExpertExchange& exchange, const Stream& stream) {
  launch<collect_results>(stream, {exchange.choices, exchange_threads}, exchange);
}

void load_exchange_kernels() {
  load_kernel<exchange_experts>();
  load_kernel<collect_results>();
}

}  // namespace ntx::detail::cuda
