// Who writes the commands, rings the doorbell and polls.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ntx/io/nvme/queue.hpp"

namespace ntx::detail::nvme {

class Submitter {
 public:
  virtual ~Submitter() = default;
  /// Starts the transfers, and appends to `done` whatever has completed. Throws if it cannot go on.
  virtual void exchange(std::span<const Transfer> transfers, std::vector<Completion>& done) = 0;
};

class HostSubmitter final : public Submitter {
 public:
  explicit HostSubmitter(const ReadQueue& queue) : reads_{queue} {}

  void exchange(std::span<const Transfer> transfers, std::vector<Completion>& done) override {
    for (const Transfer& transfer : transfers) reads_.push(transfer);
    if (!transfers.empty()) reads_.queue.ring();
    for (Completion completion; done.size() < reads_.queue.depth && reads_.queue.pop(completion);)
      done.push_back(completion);
  }

 private:
  ReadQueue reads_;
};

struct GpuQueueSetup {
  ReadQueue queue;
  std::span<const std::span<std::byte>> memory;  ///< What the queue points into, but for its doorbells.
  bool doorbells_on_pci = true;
  double timeout_seconds = 0;
};

/// A kernel runs each exchange to its end. Throws a DeviceError that says why the GPU cannot.
std::unique_ptr<Submitter> make_gpu_submitter(const GpuQueueSetup& setup);

}  // namespace ntx::detail::nvme
