// The one interface between the forward pass and the hardware.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "ntx/device/operations.hpp"
#include "ntx/device/routing.hpp"

namespace ntx::detail {

struct DeltaNet;
struct ExpertExchange;
struct RowOperation;
struct Shortlisting;

/// Memory of a device, aligned to 256 bytes.
using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// Keeps host memory pinned while it lives. Null if pinning was refused.
using Pin = std::unique_ptr<const std::byte, std::function<void(const std::byte*)>>;

enum class HostMemory { anonymous, file_mapping };

/// A device runs each of its two queues in order, and the two at once.
enum class Queue { compute, copy };

/// A point in a queue. One that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;
  /// Moves the point to the queue's present end.
  virtual void record(Queue queue) = 0;
  /// Makes the queue's later work wait for the point as it stands now.
  virtual void hold(Queue queue) = 0;
  /// Blocks until the point is reached. Any thread may call it.
  virtual void wait() = 0;
  /// As wait(), but a device that works asynchronously answers at once.
  virtual bool reached() {
    wait();
    return true;
  }
};

/// How work gets its turn beside more urgent work.
enum class Aside {
  fills_gaps,
  /// Products of a few rows leave no gaps, so it gets a part of the processors to itself.
  has_own_part,
};

enum class KernelFamily { cpu, cuda };

/// What planning must know of a device. It can describe one that is not there.
struct DeviceInfo {
  std::string name;
  KernelFamily kernels = KernelFamily::cpu;
  bool own_memory = false;          ///< If not, the device computes on host memory in place.
  bool reaches_pinned = true;       ///< Its kernels can read and write pinned host memory, in a Handover.
  std::uint64_t free_memory = 0;    ///< Of its own, with the context in place.
  std::uint64_t context_bytes = 0;  ///< What the driver takes of its own memory.
  std::uint64_t host_bytes = 0;     ///< What the driver and the threads take of RAM.
  std::uint64_t granule = 1;        ///< Allocations are rounded up to this.
  std::uint32_t recipe_rows = 0;    ///< multiply() takes an operand of up to this many rows a matrix with its recipe.
  bool tiles_groups = false;        ///< See Grouping::tile_rows.
  std::uint64_t (*operand_bytes)(std::uint32_t rows, std::uint32_t width) = nullptr;
  std::uint64_t (*attention_scratch_bytes)(const AttentionShape& shape, std::uint32_t rows) = nullptr;
  bool drives_display = false;
  bool limits_pinning = false;  ///< Its driver is known to pin only a part of RAM.
  std::string software;         ///< The versions of its runtime and driver, for people.
};

/// Operations join the compute queue, may return before they are done, and allocate nothing. Only record() may.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  /// Call before a thread's first use of the device.
  virtual void attach() = 0;

  virtual DeviceMemory allocate(std::size_t bytes) = 0;
  /// `memory` is whole pages, none of them pinned yet.
  virtual Pin pin(std::span<const std::byte> memory, HostMemory kind) = 0;
  /// Where its kernels find pinned memory. A Handover takes the host's addresses.
  virtual std::byte* reach(std::byte* pinned) const { return pinned; }
  virtual std::unique_ptr<Event> make_event() = 0;

  /// `from` must stay unchanged until the queue has passed the copy.
  virtual void upload(Queue queue, std::byte* to, std::span<const std::byte> from) = 0;
  /// Copies to the host, on the copy queue.
  virtual void copy_back(std::byte* to, std::span<const std::byte> from) = 0;
  /// Copies `rows` runs of `bytes` to the host, on the compute queue.
  virtual void download(std::byte* to, std::size_t to_stride, const std::byte* from, std::size_t from_stride,
                        std::size_t bytes, std::size_t rows) = 0;
  virtual void hand_over(std::span<const Handover> handovers) = 0;
  /// Blocks until the queue is empty.
  virtual void finish(Queue queue) = 0;

  /// Fills each row of `out` from a row of `blocks`.
  virtual void decode(const FormatKernels& format, const std::byte* blocks, const Activations& out) = 0;
  virtual void normalize(const Normalization& normalization, const Operand& out) = 0;
  /// `out` has heads * head_size columns.
  virtual void attend(const Attention& attention, const Operand& out) = 0;
  /// `out` has a column for each value.
  virtual void run_delta_net(const DeltaNet& net, const Operand& out) = 0;
  virtual void apply(const RowOperation& operation) = 0;
  virtual void apply_glu(const Gating& gating, const Operand& out) = 0;
  /// No result may depend on which other rows of its matrix the same product covers.
  virtual void multiply(const Operand& operand, std::span<const Product> products) = 0;

  /// Fills `out` with the GLU of two whole matrices' products, to the bit as multiply() and a recipe would. Returns
  /// false, and does nothing, if it has no single step for that.
  virtual bool multiply_gated(const Operand& /*operand*/, Product /*gate*/, const Product& /*up*/, const Glu& /*glu*/,
                              const Operand& /*out*/) {
    return false;
  }
  /// As multiply() by one expert for each choice and then mix(), to the bit. A group without weights has its result in
  /// place already. Returns false likewise.
  virtual bool multiply_mixed(const Operand& /*operand*/, const Product& /*down*/, const Mixing& /*mixing*/) {
    return false;
  }
  /// Does all of them, which have the same rows, in one step. Returns false likewise.
  virtual bool multiply_routed(std::span<const RouterWork> /*works*/) { return false; }
  /// The count is at most Ranking::most_on_device.
  virtual void rank(const Ranking& ranking) = 0;
  virtual void shortlist(const Shortlisting& shortlisting) = 0;
  virtual void route(const Routing& routing) = 0;
  virtual void mix(const Mixing& mixing) = 0;
  /// Only for a device with memory of its own that reaches pinned memory.
  virtual void exchange(const ExpertExchange& exchange) = 0;
  /// Ends that exchange, if the CPU has a share in it.
  virtual void collect(const ExpertExchange& exchange) = 0;

  /// Does the operations of both, and side by side if it can. `aside` is called first. Neither may write what the other
  /// uses, but for an exchange's verdict, and `aside` may not stream weights. It is the less urgent.
  /// Two more calls may be nested in `main`, and their `aside` is as urgent as it. An event that `aside` waits for
  /// holds up only that.
  virtual void beside(const std::function<void()>& aside, const std::function<void()>& main, Aside /*kind*/) {
    aside();
    main();
  }

  /// Lets `work` switch between two compute queues, which run at once, and starts it on the first. Both follow what
  /// came before, and the first then waits for both. Only events order them otherwise, and `work` gives the operations
  /// in an order in which they could run one by one. Products may round differently meanwhile.
  virtual void overlap(const std::function<void()>& work) { work(); }
  /// Only within overlap(), and not within beside().
  virtual void switch_compute_queue(unsigned /*index*/) {}

  /// Returns a function with the effect of `work`, at less cost if the device can. `work` may do nothing but add the
  /// same operations to the compute queue at every call.
  virtual std::function<void()> record(std::function<void()> work) { return work; }

  /// Reads whole pages of its memory as fast as it can, so that its bandwidth can be measured.
  virtual void sweep(std::span<std::byte> memory) = 0;

  /// Follows the operand's recipe, and returns it without one.
  Operand fill(const Operand& operand) {
    Operand out = operand;
    out.recipe = {};
    if (operand.recipe.kind == Recipe::Kind::normalize) normalize(operand.recipe.normalization, out);
    if (operand.recipe.kind == Recipe::Kind::gate) apply_glu(operand.recipe.gating, out);
    return out;
  }
  /// Makes an operand fit for multiply(), which follows some recipes by itself.
  Operand prepare(const Operand& operand) {
    return operand.rows_a_matrix() <= info().recipe_rows ? operand : fill(operand);
  }
};

/// A row of an operand, and an expert that it goes through.
struct LonePart {
  RowGroup group;  ///< With one row, which is that of the results.
  std::uint32_t input_row = 0;
  std::uint32_t first_column = 0;  ///< The results before it are left as they are.
};

struct LoneWork {
  std::uint32_t width = 0;            ///< The operand's.
  std::span<const Product> products;  ///< Their results are equally wide.
  std::span<const LonePart> parts;
};

/// Products of what the first parts of a LoneWork yield: as many of those as its own work has, which may be none.
struct LoneSequel {
  Operand operand;  ///< It has storage of its own, and a gating of those parts' results as its recipe.
  LoneWork work;
};

/// A device that is done with each operation when it returns, and can work for another.
class HostDevice : public Device {
 public:
  void exchange(const ExpertExchange& /*exchange*/) final { throw std::logic_error{"the host misses no experts"}; }
  void collect(const ExpertExchange& nothing) final { exchange(nothing); }

  /// As multiply(), for an operand whose floats another device is about to write. The calling thread runs `arrive`,
  /// which returns once they are there, and then `meanwhile`, before it joins in.
  virtual void multiply_for_another(const Operand& operand, std::span<const Product> products,
                                    const std::function<void()>& arrive, const std::function<void()>& meanwhile) = 0;
  /// As fill() and multiply(), but the calling thread runs `meanwhile`, if it is not empty, before it joins in.
  virtual void multiply_beside(const Operand& operand, std::span<const Product> products,
                               const std::function<void()>& meanwhile) = 0;

  /// Says what work_ahead() is to fetch, in order, which must stay as it is until the next call. That speeds up a later
  /// multiply_lone() by the same parts, and changes no bit.
  virtual void expect(const LoneWork& likely) = 0;
  /// Returns once another device has written a row's floats. Any thread may call it.
  using RowArrival = std::function<void(std::uint32_t row)>;
  /// The calling thread runs `meanwhile`. The others fill the operand, which has a normalization or no rows, and then
  /// pull weights into their caches until `meanwhile` ends.
  virtual void work_ahead(const Operand& operand, const RowArrival& arrive, const std::function<void()>& meanwhile) = 0;
  /// As the filling in that, but on the calling thread. It may be a chore of multiply_lone().
  virtual void fill_alone(const Operand& operand) = 0;
  /// The operand is filled. The calling thread calls `chore` first, and again between its pieces of the work, until it
  /// throws. A chore returns whether it found anything to do. The function may be empty.
  virtual void multiply_lone(const Operand& operand, const LoneWork& work, const LoneSequel& sequel,
                             const std::function<bool()>& chore) = 0;
};

/// The CPU. A row's results do not depend on the other rows of its batch, nor on the number of threads.
std::unique_ptr<HostDevice> make_cpu_device(unsigned threads);

/// The GPU with that number among the visible ones. Throws a DeviceError that says why there is none.
std::unique_ptr<Device> make_cuda_device(unsigned ordinal = 0, bool shrinks_stacks = false);

}  // namespace ntx::detail
