// The GPU's side of an ExpertExchange. Only one block looks for each of the host's answers: reads of the same line of
// its memory queue up, and hold up every other kernel's. That is the block which comes first, so a block waits only for
// one that is running, and they need not be resident together.
#include "ntx/device/exchange.hpp"

#include <cuda/atomic>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned exchange_threads = 512;
// They keep enough reads in flight to fill PCIe 5.
constexpr unsigned copying_blocks = 12;
// So do those that collecting has for down matrices. Being fewer, they let gate and up come first, whose products then
// run while the link is still busy.
constexpr unsigned down_blocks = 6;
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

using VerdictWord = ::cuda::atomic_ref<std::uint32_t, ::cuda::thread_scope_device>;

enum class Turn : std::uint8_t { gives_up, looks, is_told };

/// The whole block calls it. The first to come, which sets `awaiting`, is to look for the host's answer, and then to
/// tell() the others, who return once it has.
__device__ Turn take_turn(const ExpertExchange& op, std::uint32_t awaiting, std::uint32_t answered) {
  __shared__ Turn turn;
  if (threadIdx.x == 0) {
    const VerdictWord verdict{*op.verdict};
    std::uint32_t seen = verdict.fetch_or(awaiting, ::cuda::memory_order_acquire);
    while ((seen & awaiting) != 0 && (seen & (answered | Verdict::stalled)) == 0)
      seen = verdict.load(::cuda::memory_order_acquire);
    turn = (seen & answered) != 0 ? Turn::is_told : (seen & Verdict::stalled) != 0 ? Turn::gives_up : Turn::looks;
  }
  __syncthreads();
  return turn;
}

__device__ void tell(const ExpertExchange& op, std::uint32_t bit) {
  VerdictWord{*op.verdict}.fetch_or(bit, ::cuda::memory_order_release);
}

__device__ void give_up(const ExpertExchange& op, std::uint32_t cause) {
  *static_cast<volatile std::uint32_t*>(op.stall) = cause;
  __threadfence_system();
  tell(op, Verdict::stalled);
}

/// The whole block calls it. Returns whether all the misses' orders were there.
__device__ bool read_orders(const ExpertExchange& op, const volatile std::uint64_t* from, Orders& orders) {
  bool have_come = true;
  for (unsigned i = threadIdx.x; i < op.choices * ExpertOrder::words; i += exchange_threads) {
    if (!orders.missed[i / ExpertOrder::words]) continue;
    const std::uint64_t word = from[i];
    orders.words[i] = word & ~std::uint64_t{1};
    have_come &= word != 0;
    if (from == op.orders) op.relayed_orders[i] = word;
  }
  return __syncthreads_and(have_come) != 0;
}

/// The whole block calls it. All blocks get the same answer: half a copy could lose an expert that only VRAM has.
__device__ bool await_orders(const ExpertExchange& op, Orders& orders) {
  if (const Turn turn = take_turn(op, Verdict::awaits_orders, Verdict::taken); turn != Turn::looks)
    return turn == Turn::is_told && read_orders(op, op.relayed_orders, orders);
  const Deadline deadline;
  while (!read_orders(op, op.orders, orders)) {
    if (__syncthreads_or(deadline.has_passed()) == 0) continue;
    if (threadIdx.x == 0) give_up(op, op.tag);
    return false;
  }
  if (threadIdx.x == 0) tell(op, Verdict::taken);
  return true;
}

/// The copying blocks' threads take words in turn, from one stretch into the next, so that all have the same load.
class Copier {
 public:
  __device__ Copier(unsigned blocks, unsigned first_slice, unsigned end_slice)
      : threads_{blocks * exchange_threads}, first_slice_{first_slice}, end_slice_{end_slice} {}

  __device__ void copy_slices(const ExpertExchange& op, const ExpertOrder& order) {
    for (unsigned slice = first_slice_; slice < end_slice_; ++slice) {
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
  static constexpr unsigned in_flight = 4;
  static constexpr unsigned word = sizeof(uint4);
  static_assert(word == ExpertExchange::copied_together);

  /// `back` first gets what `to` holds, unless it is null.
  __device__ void copy(std::byte* to, const std::byte* from, std::byte* back, unsigned first, unsigned end) {
    // A warp's read then covers whole lines of the host's memory.
    const auto skew = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(from + first) / word % warp_size);
    const unsigned own = blockIdx.x * exchange_threads + threadIdx.x;
    const unsigned step = threads_ * word;
    for (unsigned at = first + (own + 2 * threads_ - skew - next_) % threads_ * word; at < end;
         at += in_flight * step) {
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
    next_ = (next_ + blocks_for(end - first, word * warp_size) * warp_size) % threads_;
  }

  unsigned threads_;
  unsigned first_slice_;
  unsigned end_slice_;
  unsigned next_ = 0;  // The thread whose turn it is.
};

/// The whole block calls it.
__device__ bool await_results(const ExpertExchange& op) {
  if (const Turn turn = take_turn(op, Verdict::awaits_results, Verdict::computed); turn != Turn::looks)
    return turn == Turn::is_told;
  std::uint32_t computed = 0;
  if (threadIdx.x == 0) {
    const Deadline deadline;
    do {
      asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(computed) : "l"(op.computed) : "memory");
    } while (computed == 0 && !deadline.has_passed());
    computed != 0 ? tell(op, Verdict::computed) : give_up(op, ExpertExchange::results_were_late);
  }
  return __syncthreads_or(computed != 0) != 0;
}

/// The whole block calls it. False if no choice has missed, or the orders are given up.
__device__ bool take_orders(const ExpertExchange& op, Orders& orders) {
  const unsigned own = threadIdx.x;
  const bool missed = own < op.choices && op.groups[own].weights[0] == nullptr;
  if (own < op.choices) orders.missed[own] = missed;
  return __syncthreads_or(missed) != 0 && await_orders(op, orders);
}

__device__ void copy_misses(const ExpertExchange& op, const Orders& orders, Copier copier) {
  for (unsigned choice = 0; choice < op.choices; ++choice) {
    if (orders.missed[choice]) copier.copy_slices(op, orders[choice]);
  }
}

// The first blocks copy, and each of the others has one choice.
__global__ void __launch_bounds__(exchange_threads) collect_results(const __grid_constant__ ExpertExchange op) {
  __shared__ Orders orders;
  await_turn();
  if (blockIdx.x < down_blocks) {
    if (take_orders(op, orders)) copy_misses(op, orders, {down_blocks, op.exchanged_slices(), 3});
    return;
  }
  const unsigned choice = blockIdx.x - down_blocks;
  if (op.groups[choice].weights[0] != nullptr || !take_orders(op, orders)) return;
  const CpuHelp help = orders[choice].help;
  if (help.kind == CpuHelp::Kind::none || !await_results(op)) return;
  const bool is_whole = help.kind == CpuHelp::Kind::all;
  const Activations& from = is_whole ? op.cpu_results : op.cpu_gate_up;
  const Activations& to = is_whole ? op.results : op.expanded;
  const auto* const values = reinterpret_cast<const float4*>(from.row(help.row));
  auto* const out = reinterpret_cast<float4*>(to.row(choice));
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
  if (enters) op.clear(threadIdx.x);
  if (!take_orders(op, orders)) return;
  if (enters && orders.missed[threadIdx.x]) op.enter(threadIdx.x, orders[threadIdx.x]);
  copy_misses(op, orders, {copying_blocks, 0, op.exchanged_slices()});
}

}  // namespace

void exchange(const ExpertExchange& exchange, const Stream& stream) {
  launch<exchange_experts>(stream, {copying_blocks, exchange_threads}, exchange);
}

void collect(const ExpertExchange& exchange, const Stream& stream) {
  launch<collect_results>(stream, {down_blocks + exchange.choices, exchange_threads}, exchange);
}

void load_exchange_kernels() {
  load_kernel<exchange_experts>();
  load_kernel<collect_results>();
}

}  // namespace ntx::detail::cuda
