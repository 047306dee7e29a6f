// The CPU device. Each operation is done when it returns, so its queues are always empty.
#include "ntx/device/device.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "attention.hpp"
#include "delta_net.hpp"
#include "instruction_set.hpp"
#include "lone_products.hpp"
#include "lone_team.hpp"
#include "multiply.hpp"
#include "ntx/core/bytes.hpp"
#include "ntx/core/pages.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/cpu/threads.hpp"
#include "ntx/device/format_kernels.hpp"
#include "ntx/device/row_operation.hpp"
#include "shortlisting.hpp"
#include "strip.hpp"

namespace ntx::detail {
namespace cpu {
namespace {

/// The kernels keep their scratch on the stack, in frames of under 100 KiB. The rest is the thread's own upkeep.
constexpr std::uint64_t bytes_per_thread = kib(144);

/// About a microsecond of element-wise work, which is what handing it to another thread costs.
constexpr std::uint32_t values_per_task = 8 * Strip::values;

class ReachedEvent final : public Event {
 public:
  void record(Queue /*queue*/) override {}
  void hold(Queue /*queue*/) override {}
  void wait() override {}
};

class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(ThreadCounts threads)
      : set_{choose_instruction_set()}, threads_{threads}, pool_{threads.batch}, lone_{set_, pool_} {
    info_.name = concat("CPU (", set_.name, ", ", pool_.size(), pool_.size() == 1 ? " thread" : " threads",
                        threads.decode < threads.batch ? concat(", ", threads.decode, " for decode)") : ")");
    info_.host_bytes = pool_.size() * bytes_per_thread;
    info_.granule = page_bytes;
    info_.operand_bytes = operand_bytes;
    info_.attention_scratch_bytes = [](const AttentionShape&, std::uint32_t) { return std::uint64_t{0}; };
  }

  const DeviceInfo& info() const override { return info_; }
  void attach() override {}

  DeviceMemory allocate(std::size_t bytes) override {
    auto pages = std::make_shared<Pages>(bytes);
    std::byte* const data = pages->data();
    return {data, [pages = std::move(pages)](std::byte*) mutable { pages.reset(); }};
  }
  Pin pin(std::span<const std::byte> memory, HostMemory /*kind*/) override {
    return {memory.data(), [](const std::byte*) {}};
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<ReachedEvent>(); }

  void upload(Queue /*queue*/, std::byte* to, std::span<const std::byte> from) override { std::ranges::copy(from, to); }
  void copy_back(std::byte* to, std::span<const std::byte> from) override { std::ranges::copy(from, to); }
  void download(std::byte* to, std::size_t to_stride, const std::byte* from, std::size_t from_stride, std::size_t bytes,
                std::size_t rows) override {
    for (std::size_t row = 0; row < rows; ++row) std::copy_n(from + row * from_stride, bytes, to + row * to_stride);
  }
  void hand_over(std::span<const Handover> handovers) override {
    for (const auto& [from, to, bias, store, scale] : handovers) {
      for (std::uint32_t row = 0; row < to.rows; ++row) {
        float* const out = to.data + std::size_t{row} * to.stride;
        for (std::uint32_t i = 0; i < to.width; ++i) {
          float value = bias != nullptr ? from.row(row)[i] + bias[i] : from.row(row)[i];
          if (scale != 1) value *= scale;
          out[i] = store == Store::add ? out[i] + value : value;
        }
      }
    }
  }
  void finish(Queue /*queue*/) override {}

  void decode(const FormatKernels& format, const std::byte* blocks, const Activations& out) override {
    pool_.for_each(out.rows, [&](std::size_t row, unsigned /*thread*/) {
      format.decode_row(blocks + row * format.layout.bytes(out.width), {out.data + row * out.stride, out.width});
    });
  }

  void normalize(const Normalization& normalization, const Operand& out) override {
    pool_.for_each(out.rows, [&](std::size_t row, unsigned /*thread*/) { normalize(normalization, out, row); });
  }

  void attend(const Attention& attention, const Operand& out) override {
    cpu::attend(set_, pool_, attention, out);
    complete(out);
  }

  void run_delta_net(const DeltaNet& net, const Operand& out) override {
    cpu::run_delta_net(set_, pool_, net, out);
    complete(out);
  }

  void apply(const RowOperation& operation) override {
    std::visit([&](const auto& which) { run_rows(pool_, which); }, operation.which);
  }

  void apply_glu(const Gating& gating, const Operand& out) override {
    for_each_run(
        out, [&](std::uint32_t row, std::uint32_t first, std::uint32_t end) { gate(gating, out, row, first, end); });
  }

  void multiply(const Operand& operand, std::span<const Product> products) override { multiply(operand, products, {}); }

  void multiply_for_another(const Operand& operand, std::span<const Product> products,
                            const std::function<void()>& arrive, const std::function<void()>& meanwhile) override {
    const auto prepare_alone = [&] {
      arrive();
      complete(operand, 0, 0, operand.width);
    };
    if (operand.rows == 1) return multiply(operand, products, {std::cref(prepare_alone), std::cref(meanwhile)});
    // A batch is too much for one thread to quantise.
    arrive();
    complete(operand);
    multiply(operand, products, {.meanwhile = std::cref(meanwhile)});
  }

  void multiply_beside(const Operand& operand, std::span<const Product> products,
                       const std::function<void()>& meanwhile) override {
    if (operand.recipe.kind != Recipe::Kind::normalize || operand.rows_a_matrix() > 1)
      return multiply(fill(operand), products, {.meanwhile = meanwhile});
    const auto prepare_alone = [&] {
      for (std::uint32_t row = 0; row < operand.rows; ++row) normalize(operand.recipe.normalization, operand, row);
    };
    multiply(operand, products, {std::cref(prepare_alone), meanwhile});
  }

  void expect(const LoneWork& likely) override { lone_.expect(likely); }

  void work_ahead(const Operand& operand, const RowArrival& arrive, const std::function<void()>& meanwhile) override {
    pool_.use_only(threads_.decode);
    const auto fill_row = [&](std::size_t row) {
      arrive(row);
      normalize_cold(operand, row);
    };
    lone_.work_ahead(operand.rows, std::cref(fill_row), meanwhile);
  }

  void fill_alone(const Operand& operand) override {
    for (std::uint32_t row = 0; row < operand.rows; ++row) normalize_cold(operand, row);
  }

  void multiply_lone(const Operand& operand, const LoneWork& work, const LoneSequel& sequel,
                     const std::function<bool()>& chore) override {
    pool_.use_only(threads_.decode);
    const auto fill_sequel = [&] {
      for (std::uint32_t row = 0; row < sequel.operand.rows; ++row) gate_cold(sequel.operand, row);
    };
    lone_.multiply(operand, work, sequel, std::cref(fill_sequel), chore);
  }

  void rank(const Ranking& ranking) override { rank_on_host(ranking); }
  void shortlist(const Shortlisting& shortlisting) override { cpu::shortlist(set_, pool_, shortlisting); }
  void route(const Routing& routing) override {
    pool_.for_each(routing.logits.rows, [&](std::size_t row, unsigned /*thread*/) { route_on_host(routing, row); });
  }
  void mix(const Mixing& mixing) override {
    pool_.for_each(mixing.residual.rows, [&](std::size_t row, unsigned /*thread*/) { mix_on_host(mixing, row); });
  }

  void sweep(std::span<std::byte> memory) override {
    constexpr std::size_t piece = kib(512);
    std::atomic<std::uint64_t> checksum{0};
    pool_.for_each(ceil_div(memory.size(), piece), [&](std::size_t index, unsigned /*thread*/) {
      checksum += set_.read(memory.subspan(index * piece, std::min(piece, memory.size() - index * piece)));
    });
  }

 private:
  /// The operations up to the next product keep its threads, so that the others can sleep through a decode.
  void multiply(const Operand& operand, std::span<const Product> products, const CallerWork& caller) {
    pool_.use_only(operand.rows_a_matrix() == 1 ? threads_.decode : threads_.batch);
    cpu::multiply(set_, pool_, operand, products, caller);
  }

  void normalize(const Normalization& normalization, const Operand& out, std::uint32_t row) {
    const std::span in{normalization.source(row), out.width};
    if (normalization.weight == nullptr) {
      std::ranges::copy(in, out.values(row));
    } else {
      set_.normalize(in, normalization.weight, normalization.epsilon, out.values(row));
    }
    complete(out, row, 0, out.width);
  }

  void normalize_cold(const Operand& operand, std::uint32_t row) {
    const Normalization& norm = operand.recipe.normalization;
    // One after the other, these three would take several microseconds.
    for (std::uint32_t column = 0; column < operand.width; column += 16) {
      __builtin_prefetch(norm.source(row) + column, 0, 2);
      if (norm.weight != nullptr) __builtin_prefetch(norm.weight + column, 0, 2);
      __builtin_prefetch(operand.values(row) + column, 0, 2);
    }
    normalize(norm, operand, row);
  }

  void gate(const Gating& gating, const Operand& out, std::uint32_t row, std::uint32_t first, std::uint32_t end) const {
    set_.apply_glu(gating.glu, {gating.gate.row(row) + first, end - first}, gating.up.row(row) + first,
                   out.values(row) + first);
    complete(out, row, first, end);
  }

  /// Other cores have just written its inputs.
  void gate_cold(const Operand& operand, std::uint32_t row) const {
    const Gating& gating = operand.recipe.gating;
    for (std::uint32_t column = 0; column < operand.width; column += 16) {
      __builtin_prefetch(gating.gate.row(row) + column);
      __builtin_prefetch(gating.up.row(row) + column);
    }
    gate(gating, operand, row, 0, operand.width);
  }

  /// Shares out the columns of every row.
  template <class Task>
  void for_each_run(const Operand& operand, const Task& task) {
    const std::size_t runs = ceil_div(operand.width, values_per_task);
    pool_.for_each(operand.rows * runs, [&](std::size_t index, unsigned /*thread*/) {
      const std::uint32_t first = index % runs * values_per_task;
      task(index / runs, first, std::min(first + values_per_task, operand.width));
    });
  }

  void complete(const Operand& out) {
    for_each_run(out,
                 [&](std::uint32_t row, std::uint32_t first, std::uint32_t end) { complete(out, row, first, end); });
  }

  /// Adds the padding and the 8-bit form to the floats from `first`, where a strip starts, up to `end`.
  void complete(const Operand& out, std::uint32_t row, std::uint32_t first, std::uint32_t end) const {
    float* const values = out.values(row);
    const std::uint32_t padded_end = round_up(end, Operand::group);
    std::fill(values + end, values + padded_end, 0.0F);
    for (; first < padded_end; first += Strip::values) {
      const std::uint32_t count = std::min(Strip::values, padded_end - first);
      set_.quantize({values + first, count}, strips_at(out, first / Strip::values)[row]);
    }
  }

  const InstructionSet& set_;
  ThreadCounts threads_;
  ThreadPool pool_;
  LoneProducts lone_;
  DeviceInfo info_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<HostDevice> make_cpu_device(unsigned threads) { return make_cpu_device({threads, threads}); }

std::unique_ptr<HostDevice> make_cpu_device(ThreadCounts threads) { return std::make_unique<cpu::CpuDevice>(threads); }

}  // namespace ntx::detail
