// The CUDA device: memory, queues and events.
#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <thread>

#include "launchers.hpp"
#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/device/format_kernels.hpp"

namespace ntx::detail {
namespace cuda {
namespace {

// Failures to release are dropped: they come only after an error that was already reported.
struct Release {
  void operator()(cudaStream_t stream) const { static_cast<void>(cudaStreamDestroy(stream)); }
  void operator()(cudaEvent_t event) const { static_cast<void>(cudaEventDestroy(event)); }
  void operator()(std::byte* memory) const { static_cast<void>(cudaFree(memory)); }
};

class Streams {
 public:
  Streams() {
    for (auto& owned : streams_) {
      cudaStream_t stream = nullptr;
      check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
      owned.reset(stream);
    }
  }
  cudaStream_t operator[](Queue queue) const { return streams_[static_cast<std::size_t>(queue)].get(); }

 private:
  std::array<std::unique_ptr<CUstream_st, Release>, 2> streams_;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Streams& streams) : streams_{streams} {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
  }

  void record(Queue queue) override { check(cudaEventRecord(event_.get(), streams_[queue]), "record an event"); }
  void hold(Queue queue) override { check(cudaStreamWaitEvent(streams_[queue], event_.get()), "order its queues"); }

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

DeviceInfo open_gpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw DeviceError{concat("no NVIDIA driver for CUDA ", CUDART_VERSION / 1000, " is installed")};
  }
  check(status, "find a GPU");
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0), "describe the GPU");
  if (gpu.major < 8) {
    throw DeviceError{concat(gpu.name, " is sm_", gpu.major, gpu.minor, ", and ntx needs sm_80 (RTX 30) or later")};
  }
  check(cudaSetDevice(0), "open the GPU");
  load_row_kernels();
  load_attention_kernels();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the free memory");
  DeviceInfo info =
      describe_gpu(gpu.name, std::uint64_t{1} * gpu.multiProcessorCount * gpu.maxThreadsPerMultiProcessor, free);
  info.reaches_pinned = gpu.canMapHostMemory != 0 && gpu.canUseHostPointerForRegisteredMem != 0;
  return info;
}

class CudaDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  void attach() override { check(cudaSetDevice(0), "open the GPU"); }

  DeviceMemory allocate(std::size_t bytes) override {
    std::byte* memory = nullptr;
    // Kernels read whole aligned words around unaligned blocks.
    check(cudaMalloc(&memory, round_up(bytes, 16)), concat("allocate ", format_size(bytes), " of VRAM").c_str());
    return {memory, Release{}};
  }

  Pin pin(std::span<const std::byte> memory, HostMemory kind) override {
    const unsigned flags = kind == HostMemory::file_mapping ? cudaHostRegisterReadOnly : cudaHostRegisterDefault;
    if (cudaHostRegister(const_cast<std::byte*>(memory.data()), memory.size(), flags) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    return {memory.data(),
            [](const std::byte* pinned) { static_cast<void>(cudaHostUnregister(const_cast<std::byte*>(pinned))); }};
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(streams_); }

  void upload(Queue queue, std::byte* to, std::span<const std::byte> from) override {
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, streams_[queue]), "copy to the GPU");
  }

  void download(std::byte* to, std::size_t to_stride, const std::byte* from, std::size_t from_stride, std::size_t bytes,
                std::size_t rows) override {
    check(rows == 1
              ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, compute())
              : cudaMemcpy2DAsync(to, to_stride, from, from_stride, bytes, rows, cudaMemcpyDeviceToHost, compute()),
          "copy from the GPU");
  }

  void hand_over(std::span<const Handover> handovers) override { cuda::hand_over(handovers, compute()); }

  void finish(Queue queue) override { check(cudaStreamSynchronize(streams_[queue]), "finish its work"); }

  void normalize(const Normalization& normalization, const Operand& out) override {
    cuda::normalize(normalization, out, compute());
  }
  void attend(const Attention& attention, const Operand& out) override { cuda::attend(attention, out, compute()); }
  void swiglu(const Activations& gate, const Activations& up, const Operand& out) override {
    cuda::swiglu(gate, up, out, compute());
  }

  void multiply(const Operand& operand, std::span<const Product> products) override {
    while (!products.empty()) {
      const FormatKernels* format = products.front().format;
      const auto other = std::ranges::find_if(products, [&](const Product& next) { return next.format != format; });
      format->cuda.multiply(operand, {products.begin(), other}, compute());
      products = {other, products.end()};
    }
  }

  void sweep(std::span<std::byte> memory) override { cuda::sweep(memory, compute()); }

 private:
  cudaStream_t compute() const { return streams_[Queue::compute]; }

  DeviceInfo info_ = open_gpu();
  Streams streams_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> make_cuda_device() { return std::make_unique<cuda::CudaDevice>(); }

}  // namespace ntx::detail
