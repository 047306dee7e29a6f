// The CPU at a GPU's side.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "ntx/core/thread_pool.hpp"
#include "ntx/device/host_buffer.hpp"

namespace ntx::detail {

/// Takes a step's operand from the device, multiplies it by weights that lie in RAM, and hands the results back.
/// Both ways, a kernel reaches into pinned memory: a copy would wait behind the weights that are on the link.
class CpuPartner {
 public:
  struct Sizes {
    std::uint64_t operand = 0;
    std::uint64_t results = 0;
  };

  CpuPartner(Device& device, HostDevice& cpu, const Sizes& sizes)
      : device_{device},
        cpu_{cpu},
        operand_memory_{device, sizes.operand},
        results_{device, sizes.results},
        operand_arrived_{device.make_event()} {}

  bool usable() const { return operand_memory_.reachable() && results_.reachable(); }

  // Experts have no steps: the mixture arranges their work itself.
  HostDevice& cpu() const { return cpu_; }
  std::byte* operand() const { return operand_memory_.data(); }
  float* results(std::size_t offset) const { return reinterpret_cast<float*>(results_.data() + offset); }

  /// Makes room for steps of that many products, so that a pass need not.
  void reserve(std::size_t products) {
    products_.reserve(products);
    handovers_.reserve(products);
  }

  /// Starts a step, whose operand will have the shape of this one.
  void start(const Operand& operand) {
    operand_ = {operand_memory_.data(), operand.rows, operand.width};
    products_.clear();
    handovers_.clear();
    next_result_ = reinterpret_cast<float*>(results_.data());
  }

  /// Asks for the step's operand as the compute queue will leave it.
  void request(const Operand& operand) {
    const Handover floats{.from = operand.floats(), .to = operand_.floats()};
    device_.hand_over({&floats, 1});
    operand_arrived_->record(Queue::compute);
  }

  /// Adds a product whose bias and output are on the device.
  void add_for_device(const Product& product) {
    const Activations result{next_result_, product.out.rows, product.out.width, product.out.width};
    next_result_ += std::size_t{result.rows} * result.width;
    products_.push_back({product.format, product.weights, nullptr, result});
    handovers_.push_back({result, product.out, product.bias, product.store, product.scale});
  }

  /// Adds a product whose output is on the host.
  void add_for_host(const Product& product) { products_.push_back(product); }

  /// Ends the step. This thread runs `launch`, which must request() the operand, and then `meanwhile` while the others
  /// multiply. For one row they fetch their first weights during `launch`, when RAM would lie idle.
  void finish(const std::function<void()>& launch, const std::function<void()>& meanwhile) {
    const auto arrive = [&] {
      launch();
      spin_until([this] { return operand_arrived_->reached(); });
    };
    cpu_.multiply_for_another(operand_, products_, std::cref(arrive), meanwhile);
    if (!handovers_.empty()) device_.hand_over(handovers_);
  }

 private:
  Device& device_;
  HostDevice& cpu_;
  HostBuffer operand_memory_;
  HostBuffer results_;
  std::unique_ptr<Event> operand_arrived_;
  Operand operand_;
  float* next_result_ = nullptr;
  std::vector<Product> products_;
  std::vector<Handover> handovers_;
};

}  // namespace ntx::detail
