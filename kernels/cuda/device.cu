// The CUDA device: memory, queues and events.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/products.cuh"
#include "ntx/device/display.hpp"
#include "ntx/device/format_kernels.hpp"
#include "ntx/device/pinned_addresses.hpp"
#include "release.cuh"

namespace ntx::detail {
namespace cuda {
namespace {

/// The copy queue and the compute queues. Each of those has further lanes: one for work beside it, whose blocks take
/// only what it leaves idle, and two for work that is nested beside it, which is as urgent as its own.
class Streams {
 public:
  /// Where the compute queue's work goes.
  struct Place {
    unsigned queue = 0;
    unsigned lane = 0;
  };

  cudaStream_t operator[](Queue queue) const {
    return (queue == Queue::copy ? copy_ : compute_.at(place_.queue).lanes.at(place_.lane)).get();
  }
  Place place() const { return place_; }
  void go_to(Place place) { place_ = place; }

 private:
  using Owned = std::unique_ptr<CUstream_st, Release>;

  /// A lower number goes first.
  static Owned make(int priority) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "create a stream");
    return Owned{stream};
  }

  struct Compute {
    std::array<Owned, 4> lanes{make(-1), make(0), make(-1), make(-1)};
  };

  Owned copy_ = make(0);
  std::array<Compute, 2> compute_;
  Place place_;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Streams& streams) : streams_{streams} {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
  }

  void record(Queue queue) override { record(streams_[queue]); }
  void hold(Queue queue) override { hold(streams_[queue]); }
  void record(cudaStream_t stream) { check(cudaEventRecord(event_.get(), stream), "record an event"); }
  void hold(cudaStream_t stream) { check(cudaStreamWaitEvent(stream, event_.get()), "order its queues"); }

  // cudaEventSynchronize would spin on a core, or need an interrupt for every event recorded.
  void wait() override {
    while (!reached()) std::this_thread::sleep_for(std::chrono::microseconds{30});
  }

  bool reached() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) check(status, "finish its work");
    return status == cudaSuccess;
  }

 private:
  const Streams& streams_;
  std::unique_ptr<CUevent_st, Release> event_;
};

/// X11 and Windows set a watchdog on such a card, and under Wayland the kernel knows its monitors.
bool drives_display(int ordinal) {
  std::array<char, 32> address{};
  check(cudaDeviceGetPCIBusId(address.data(), static_cast<int>(address.size()), ordinal), "find the GPU's PCI address");
  return gpu_attribute(cudaDevAttrKernelExecTimeout) != 0 || has_active_connector(address.data());
}

/// To try out elsewhere what WSL2 allows: NTX_CUDA_WSL is the most RAM that the process can pin.
std::optional<std::uint64_t> emulated_pin_limit() {
  const char* const variable = std::getenv("NTX_CUDA_WSL");
  if (variable == nullptr || *variable == 0) return std::nullopt;
  try {
    return parse_size(variable);
  } catch (const UsageError& error) {
    throw UsageError{concat("NTX_CUDA_WSL: ", error.what())};
  }
}

std::atomic<std::uint64_t> pinned_bytes{0};

DeviceInfo open_gpu(unsigned wanted, bool shrinks_stacks) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw DeviceError{concat("no NVIDIA driver for CUDA ", CUDART_VERSION / 1000, " is installed")};
  }
  check(status, "find a GPU");
  if (wanted >= static_cast<unsigned>(std::min(count, most_gpus)))
    throw DeviceError{concat("there is no GPU ", wanted, ": they count from 0, and ", count,
                             count == 1 ? " is" : " are", " visible")};
  const auto ordinal = static_cast<int>(wanted);
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, ordinal), "describe the GPU");
  if (gpu.major < 8) {
    throw DeviceError{concat(gpu.name, " is sm_", gpu.major, gpu.minor, ", and ntx needs sm_80 (RTX 30) or later")};
  }
  check(cudaSetDevice(ordinal), "open the GPU");
  if (shrinks_stacks) check(cudaDeviceSetLimit(cudaLimitStackSize, small_stack_bytes), "shrink its threads' stacks");
  std::size_t stack_bytes = 0;
  check(cudaDeviceGetLimit(&stack_bytes, cudaLimitStackSize), "read the size of its threads' stacks");
  load_row_kernels();
  load_half_row_kernels();
  load_attention_kernels();
  load_delta_net_kernels();
  load_row_operation_kernels();
  load_ranking_kernels();
  load_shortlisting_kernels();
  load_routing_kernels();
  load_exchange_kernels();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the free memory");
  DeviceInfo info = describe_gpu(gpu.name, std::uint64_t{1} * gpu.multiProcessorCount * gpu.maxThreadsPerMultiProcessor,
                                 stack_bytes, free);
  info.reaches_pinned = gpu.canMapHostMemory != 0;
  // That marks Windows's driver, which WSL2 uses.
  info.limits_pinning = gpu_attribute(cudaDevAttrCanUseHostPointerForRegisteredMem) == 0 || emulated_pin_limit();
  info.drives_display = drives_display(ordinal);
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "read the driver's version");
  const auto spelled = [](int version) { return concat(version / 1000, '.', version % 1000 / 10); };
  info.software =
      concat("CUDA ", spelled(CUDART_VERSION), ", a driver for CUDA ", spelled(driver), ", sm_", gpu.major, gpu.minor);
  if (const auto limit = emulated_pin_limit()) info.software += ", as if WSL2 pinned " + format_size(*limit);
  return info;
}

Stream describe_stream(cudaStream_t handle) {
  const char* const variable = std::getenv("NTX_CUDA_ISA");
  const std::string_view wanted = variable != nullptr ? variable : "";
  if (!wanted.empty() && wanted != "sm_80" && wanted != "sm_80-unpadded")
    throw UsageError{concat("NTX_CUDA_ISA is '", wanted, "', but can only be sm_80 or sm_80-unpadded")};
  const Multiprocessor real{gpu_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
                            gpu_attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
                            gpu_attribute(cudaDevAttrMaxBlocksPerMultiprocessor)};
  constexpr bool graphs_overlap = CUDART_VERSION >= 12030;
  return {
      .handle = handle,
      .ordinal = current_gpu(),
      .multiprocessors = gpu_attribute(cudaDevAttrMultiProcessorCount),
      .real = real,
      .usable = wanted == "sm_80" ? rtx_multiprocessor : real,
      .largest_window = gpu_attribute(cudaDevAttrMaxAccessPolicyWindowSize),
      .overlaps_launches = wanted.empty() && graphs_overlap && gpu_attribute(cudaDevAttrComputeCapabilityMajor) >= 9,
      .hopper_products = wanted.empty() && is_built_for_hopper()};
}

/// What `work` launches, as a graph.
std::unique_ptr<CUgraph_st, Release> capture(cudaStream_t stream, const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "start a graph");
  cudaGraph_t graph = nullptr;
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) Release{}(graph);
    static_cast<void>(cudaGetLastError());
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "complete a graph");
  return std::unique_ptr<CUgraph_st, Release>{graph};
}

class CudaDevice final : public Device {
 public:
  CudaDevice(unsigned ordinal, bool shrinks_stacks) : info_{open_gpu(ordinal, shrinks_stacks)} {}

  const DeviceInfo& info() const override { return info_; }
  void attach() override { check(cudaSetDevice(stream_.ordinal), "open the GPU"); }

  DeviceMemory allocate(std::size_t bytes) override {
    std::byte* memory = nullptr;
    // Kernels read whole aligned words around unaligned blocks.
    const cudaError_t status = cudaMalloc(&memory, round_up(bytes, 16));
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());
      throw DeviceError{concat("cannot allocate ", format_size(bytes), " of VRAM: out of memory. Another program may ",
                               "have taken it since the plan was made; try again, or with a smaller budget")};
    }
    check(status, "allocate VRAM");
    return {memory, Release{}};
  }

  Pin pin(std::span<const std::byte> memory, HostMemory kind) override {
    const unsigned flags = kind == HostMemory::file_mapping ? cudaHostRegisterReadOnly
                           : info_.reaches_pinned           ? cudaHostRegisterMapped
                                                            : cudaHostRegisterDefault;
    if (pin_limit_ && pinned_bytes + memory.size() > *pin_limit_) return nullptr;
    if (cudaHostRegister(const_cast<std::byte*>(memory.data()), memory.size(), flags) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    pinned_bytes += memory.size();
    Pin pinned{memory.data(), [addresses = addresses_, bytes = memory.size()](const std::byte* start) {
                 pinned_bytes -= bytes;
                 addresses->remove(start);
                 static_cast<void>(cudaHostUnregister(const_cast<std::byte*>(start)));
               }};
    // No kernel reads a file's mapping.
    if (kind == HostMemory::file_mapping || !info_.reaches_pinned) return pinned;
    void* on_device = nullptr;
    check(cudaHostGetDevicePointer(&on_device, const_cast<std::byte*>(memory.data()), 0), "find pinned memory");
    addresses_->add(memory, static_cast<std::byte*>(on_device));
    return pinned;
  }

  std::byte* reach(std::byte* pinned) const override { return addresses_->for_device(pinned); }

  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(streams_); }

  void upload(Queue queue, std::byte* to, std::span<const std::byte> from) override {
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, streams_[queue]), "copy to the GPU");
  }

  void copy_back(std::byte* to, std::span<const std::byte> from) override {
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDeviceToHost, streams_[Queue::copy]),
          "copy from the GPU");
  }

  void download(std::byte* to, std::size_t to_stride, const std::byte* from, std::size_t from_stride, std::size_t bytes,
                std::size_t rows) override {
    check(rows == 1
              ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, compute())
              : cudaMemcpy2DAsync(to, to_stride, from, from_stride, bytes, rows, cudaMemcpyDeviceToHost, compute()),
          "copy from the GPU");
  }

  void hand_over(std::span<const Handover> handovers) override {
    for (constexpr std::size_t most = 12; !handovers.empty();) {
      std::array<Handover, most> reached;
      const std::size_t count = std::min(handovers.size(), most);
      std::ranges::transform(handovers.first(count), reached.begin(), [&](Handover one) {
        one.from.data = addresses_->for_device(one.from.data);
        one.to.data = addresses_->for_device(one.to.data);
        return one;
      });
      cuda::hand_over(std::span{reached}.first(count), stream_);
      handovers = handovers.subspan(count);
    }
  }

  void finish(Queue queue) override { check(cudaStreamSynchronize(streams_[queue]), "finish its work"); }

  void decode(const FormatKernels& format, const std::byte* blocks, const Activations& out) override {
    format.cuda.decode(blocks, out, stream_);
  }
  void normalize(const Normalization& normalization, const Operand& out) override {
    cuda::normalize(normalization, out, stream_);
  }
  void attend(const Attention& attention, const Operand& out) override { cuda::attend(attention, out, stream_); }
  void run_delta_net(const DeltaNet& net, const Operand& out) override { cuda::run_delta_net(net, out, stream_); }
  void apply(const RowOperation& operation) override { cuda::apply(operation, stream_); }
  void apply_glu(const Gating& gating, const Operand& out) override { cuda::apply_glu(gating, out, stream_); }
  void rank(const Ranking& ranking) override { cuda::rank(ranking, stream_); }
  void shortlist(const Shortlisting& shortlisting) override { cuda::shortlist(shortlisting, stream_); }
  void route(const Routing& routing) override { cuda::route(routing, stream_); }
  void mix(const Mixing& mixing) override { cuda::mix(mixing, stream_); }
  void exchange(const ExpertExchange& exchange) override { cuda::exchange(exchange, stream_); }
  void collect(const ExpertExchange& exchange) override { cuda::collect(exchange, stream_); }

  void multiply(const Operand& operand, std::span<const Product> products) override {
    const auto follows_recipe = [&](const Product& product) {
      return product.format->cuda.takes_integers() && !has_panels(operand);
    };
    const Operand filled = std::ranges::all_of(products, follows_recipe) ? operand : fill(operand);
    while (!products.empty()) {
      const FormatKernels* format = products.front().format;
      const auto other = std::ranges::find_if(products, [&](const Product& next) { return next.format != format; });
      if (products.end() - other == 1 && multiply_beside(operand, {products.begin(), other}, *other)) return;
      // The two round differently, so the choice must not depend on the other products.
      const Operand& own = follows_recipe(products.front()) ? operand : filled;
      // Halves take the place of the panels, which a later product may need again.
      const bool borrows = format->cuda.form == OperandForm::halves && suits_halves(own) && !has_halves(own, stream_);
      if (borrows) fill_halves(own, stream_);
      format->cuda.multiply(own, {products.begin(), other}, follows_recipe(products.front()) ? for_vectors() : stream_);
      if (borrows) complete(own, stream_);
      products = {other, products.end()};
    }
  }

  bool multiply_gated(const Operand& operand, Product gate, const Product& up, const Glu& glu,
                      const Operand& out) override {
    const CudaKernel& kernel = gate.format->cuda;
    // The result goes where an operand's floats do, so it must need nothing more, and must not overwrite the input.
    if (gate.format != up.format || !kernel.takes_integers() || has_panels(operand) || has_panels(out) ||
        out.width != out.padded_width() || operand.recipe.kind == Recipe::Kind::none) {
      return false;
    }
    gate.out = out.floats();
    // A shared expert's gate and up run beside the router, whose small blocks leave room on every multiprocessor.
    kernel.multiply_gated(operand, gate, up, glu, operand.grouped() ? for_vectors() : stream_);
    return true;
  }

  bool multiply_mixed(const Operand& operand, const Product& down, const Mixing& mixing) override {
    const CudaKernel& kernel = down.format->cuda;
    return kernel.takes_integers() && !has_panels(operand) && operand.recipe.kind == Recipe::Kind::none &&
           kernel.multiply_mixed(operand, down, mixing, stream_);
  }

  bool multiply_routed(std::span<const RouterWork> works) override { return cuda::multiply_routed(works, stream_); }

  void beside(const std::function<void()>& aside, const std::function<void()>& main, Aside kind) override {
    const auto restoring = restore_later();
    const unsigned all = own_part_;
    const unsigned set_aside = kind == Aside::has_own_part ? all / 6 : 0;
    const Streams::Place own = streams_.place();
    stream_.shares_gpu = true;
    forked_.record(compute());
    go_to({own.queue, ++asides_});
    auto* const side = compute();
    forked_.hold(side);
    const auto join = [&] {
      go_to(own);
      joined_.record(side);
      joined_.hold(compute());
    };
    try {
      own_part_ = set_aside > 0 ? set_aside : all;
      aside();
      own_part_ = all - set_aside;
      go_to(own);
      main();
    } catch (...) {
      join();  // So that finish() leaves nothing running.
      throw;
    }
    join();
  }

  void overlap(const std::function<void()>& work) override {
    const auto restoring = restore_later();
    // A product with a block for every multiprocessor would wait for the other queue's exchange.
    own_part_ = stream_.multiprocessors -= std::min(exchanging_blocks, stream_.multiprocessors / 2);
    stream_.overlaps_launches = false;  // One that started early would hold the multiprocessors during an exchange.
    const auto follow = [&](CudaEvent& event, unsigned first) {
      switch_compute_queue(first);
      event.record(compute());
      switch_compute_queue(1 - first);
      event.hold(compute());
    };
    try {
      follow(forked_, 0);
      switch_compute_queue(0);
      work();
    } catch (...) {
      follow(joined_, 1);  // So that finish() leaves nothing running.
      throw;
    }
    follow(joined_, 1);
  }

  void switch_compute_queue(unsigned index) override { go_to({index, 0}); }

  std::function<void()> record(std::function<void()> work) override {
    cudaGraphExec_t made = nullptr;
    cudaError_t status =
        cudaGraphInstantiate(&made, capture(compute(), work).get(), cudaGraphInstantiateFlagUseNodePriority);
    const std::shared_ptr<CUgraphExec_st> graph = std::unique_ptr<CUgraphExec_st, Release>{made};
    if (status == cudaSuccess) status = cudaGraphUpload(made, compute());
    if (status == cudaErrorMemoryAllocation) {
      // A model that has loaded must not run out of memory, and the graph only saves time.
      static_cast<void>(cudaGetLastError());
      return work;
    }
    check(status, "build a graph");
    return [this, graph] { check(cudaGraphLaunch(graph.get(), compute()), "launch a graph"); };
  }

  void sweep(std::span<std::byte> memory) override { cuda::sweep(memory, stream_); }

 private:
  cudaStream_t compute() const { return streams_[Queue::compute]; }

  void go_to(Streams::Place place) {
    streams_.go_to(place);
    stream_.handle = compute();
  }

  std::unique_ptr<CudaDevice, std::function<void(CudaDevice*)>> restore_later() {
    return {this, [stream = stream_, part = own_part_, place = streams_.place(), asides = asides_](CudaDevice* device) {
              device->streams_.go_to(place);
              device->asides_ = asides;
              device->stream_ = stream;
              device->own_part_ = part;
            }};
  }

  /// For products of a few rows. Other kernels would round differently with fewer multiprocessors.
  Stream for_vectors() const {
    Stream stream = stream_;
    stream.multiprocessors = own_part_;
    return stream;
  }

  bool multiply_beside(const Operand& operand, std::span<const Product> products, const Product& other) {
    const CudaKernel& kernel = products.front().format->cuda;
    return kernel.takes_integers() && other.format->cuda.takes_integers() && !has_panels(operand) &&
           !operand.grouped() && products.size() <= ProductList::capacity &&
           kernel.multiply_beside(operand, products, other, stream_);
  }

  DeviceInfo info_;
  std::shared_ptr<PinnedAddresses> addresses_ = std::make_shared<PinnedAddresses>();  // A pin may outlive the device.
  std::optional<std::uint64_t> pin_limit_ = emulated_pin_limit();
  Streams streams_;
  CudaEvent forked_{streams_};
  CudaEvent joined_{streams_};
  Stream stream_ = describe_stream(compute());
  unsigned own_part_ = stream_.multiprocessors;  // Fewer within a beside().
  unsigned asides_ = 0;                          // That are under way.
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> make_cuda_device(unsigned ordinal, bool shrinks_stacks) {
  return std::make_unique<cuda::CudaDevice>(ordinal, shrinks_stacks);
}

}  // namespace ntx::detail
