// Stands in for the CUDA device in a build without it.
#include "ntx/core/error.hpp"
#include "ntx/device/device.hpp"
#include "ntx/io/nvme/submitter.hpp"

namespace ntx::detail {

std::unique_ptr<Device> make_cuda_device(unsigned /*ordinal*/, bool /*shrinks_stacks*/) {
  throw DeviceError{"this build of ntx has no CUDA support"};
}

std::unique_ptr<nvme::Submitter> nvme::make_gpu_submitter(const GpuQueueSetup& /*setup*/) {
  throw DeviceError{"this build of ntx has no CUDA support"};
}

}  // namespace ntx::detail
