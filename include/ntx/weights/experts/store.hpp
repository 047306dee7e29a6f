// The memory of the expert caches, filled as the plan says.
#pragma once

#include <vector>

#include "ntx/weights/experts/expert_set.hpp"
#include "ntx/weights/matrix_store.hpp"

namespace ntx::detail {

/// Null where it has none.
struct ExpertSlots {
  std::byte* vram = nullptr;
  std::byte* ram = nullptr;

  bool is_on_disk() const { return vram == nullptr && ram == nullptr; }
};

/// These two are on the copy queue.
inline void upload_expert(Device& device, const Expert& expert, const ExpertSlots& slots) {
  const SliceAddresses from = slices_in_ram(expert, slots.ram);
  const SliceAddresses to = slices_in_vram(expert, slots.vram);
  for (std::size_t i = 0; i < to.size(); ++i) device.upload(Queue::copy, to[i], {from[i], expert[i].extent.bytes});
}

inline void write_back_expert(Device& device, const Expert& expert, const ExpertSlots& slots) {
  const SliceAddresses from = slices_in_vram(expert, slots.vram);
  const SliceAddresses to = slices_in_ram(expert, slots.ram);
  for (std::size_t i = 0; i < to.size(); ++i) device.copy_back(to[i], {from[i], expert[i].extent.bytes});
}

class ExpertStore {
 public:
  ExpertStore(const ExpertSet& experts, std::span<const ExpertHome> homes, Reader& io, Device& device,
              std::span<std::byte> staging, const LoadReport& report) {
    carve_slots(experts, homes, device);
    std::vector<Transfer> transfers;
    for (ExpertId id = 0; id < homes.size(); ++id) {
      if (slots_[id].is_on_disk()) continue;
      const auto [vram, ram] = slots_[id];
      const SliceAddresses to = ram != nullptr ? slices_in_ram(experts[id], ram) : slices_in_vram(experts[id], vram);
      for (std::size_t i = 0; i < to.size(); ++i)
        transfers.push_back(
            {experts[id][i].extent, to[i], ram != nullptr ? Transfer::Target::host : Transfer::Target::device});
    }
    const std::uint64_t total = bytes_to_load(experts, homes);
    std::uint64_t done = 0;
    try {
      load(std::move(transfers), io, device, staging,
           [&](std::uint64_t bytes) { report.progress(done += bytes, total); });
      if (ram_.size() > 0) pin_ = device.pin(ram_.span(), HostMemory::anonymous);
      is_all_pinned_ = static_cast<bool>(pin_);
      if (ram_.size() > 0 && !pin_) pin_first_slots(device, report);
      upload_copies(experts, device);
    } catch (...) {
      quiesce(device);
      throw;
    }
  }

  static std::uint64_t bytes_to_load(const ExpertSet& experts, std::span<const ExpertHome> homes) {
    std::uint64_t bytes = 0;
    for (ExpertId id = 0; id < homes.size(); ++id)
      bytes += homes[id].vram || homes[id].ram ? file_bytes(experts[id]) : 0;
    return bytes;
  }

  /// Each expert's, as they were filled. A slot is as large as its layer's slot_size().
  std::span<const ExpertSlots> slots() const { return slots_; }
  /// The start of the slots in RAM. Null if there are none, or not all are pinned.
  std::byte* pinned_ram() const { return is_all_pinned_ ? ram_.data() : nullptr; }

 private:
  void carve_slots(const ExpertSet& experts, std::span<const ExpertHome> homes, Device& device) {
    std::vector<SlotSize> starts{{}};
    for (std::uint32_t layer = 0; layer < experts.shape.layers; ++layer) {
      const SlotSize size = slot_size(experts.of_layer(layer));
      for (const auto [vram, ram] : homes.subspan(starts.size() - 1, experts.shape.experts))
        starts.push_back({starts.back().vram + (vram ? size.vram : 0), starts.back().ram + (ram ? size.ram : 0)});
    }
    if (starts.back().vram > 0) vram_ = device.allocate(starts.back().vram);
    ram_ = Pages{starts.back().ram};
    for (ExpertId id = 0; id < homes.size(); ++id) {
      slots_.push_back({homes[id].vram ? vram_.get() + starts[id].vram : nullptr,
                        homes[id].ram ? ram_.data() + starts[id].ram : nullptr});
    }
  }

  /// Whole ones, since a copy cannot be partly from pinned memory.
  void pin_first_slots(Device& device, const LoadReport& report) {
    const std::size_t pinnable = most_pinnable(device, ram_.span());
    std::size_t bytes = 0;
    for (const ExpertSlots& slots : slots_) {
      if (slots.ram != nullptr && slots.ram <= ram_.data() + pinnable) bytes = slots.ram - ram_.data();
    }
    if (bytes > 0) pin_ = device.pin(ram_.span().first(bytes), HostMemory::anonymous);
    report.note(concat("can pin only ", format_size(pin_ ? bytes : 0), " of the ", format_size(ram_.size()),
                       " of experts in RAM, so decode and copies to the GPU are slower"));
  }

  /// Experts that start out in both are read only once.
  void upload_copies(const ExpertSet& experts, Device& device) const {
    for (ExpertId id = 0; id < slots_.size(); ++id) {
      if (slots_[id].vram != nullptr && slots_[id].ram != nullptr) upload_expert(device, experts[id], slots_[id]);
    }
    device.finish(Queue::copy);
  }

  std::vector<ExpertSlots> slots_;
  DeviceMemory vram_;
  Pages ram_;
  Pin pin_;
  bool is_all_pinned_ = false;
};

}  // namespace ntx::detail
