// Brings a drive's controller up with one I/O queue, and down again.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "ntx/core/stopwatch.hpp"
#include "ntx/io/nvme/identity.hpp"
#include "ntx/io/nvme/port.hpp"
#include "ntx/io/nvme/queue.hpp"
#include "ntx/io/nvme/status.hpp"

namespace ntx::detail::nvme {

/// There are no interrupts. With a deep queue, the drive has work for far longer than this.
inline void pause_between_polls() { std::this_thread::sleep_for(std::chrono::microseconds{50}); }

class Controller {
 public:
  static constexpr std::uint32_t deepest = 256;
  static constexpr std::uint32_t largest_transfer = 4 << 20;
  static constexpr std::uint64_t most_ram =
      std::uint64_t{deepest} * (ReadQueue::list_pages_for(largest_transfer) + 1) * page;

  Controller(Port& port, std::string name, double timeout_seconds)
      : port_{port},
        name_{std::move(name)},
        timeout_{timeout_seconds},
        admin_submissions_{port, page, Access::drive_reads},
        admin_completions_{port, page, Access::drive_writes},
        identified_{port, page, Access::drive_writes},
        submissions_{port, deepest * sizeof(Command), Access::drive_reads},
        completions_{port, page, Access::drive_writes} {
    port_.allow_dma(false);
    read_capabilities();
    try {
      start();
    } catch (...) {
      halt();
      throw;
    }
  }
  Controller(const Controller&) = delete;
  Controller& operator=(const Controller&) = delete;
  ~Controller() {
    try {
      if (running_) shut_down();
    } catch (const IoError&) {
      running_ = false;  // It is halted all the same.
    }
    halt();
  }

  IoError error(const std::string& cause) const { return IoError{concat("drive ", name_, ": ", cause)}; }
  std::uint32_t depth() const { return depth_; }
  std::uint32_t most_bytes() const { return most_bytes_; }
  /// Empty, as it is after start().
  const ReadQueue& queue() const { return queue_; }
  /// All that queue() points into but the doorbells.
  std::array<std::span<std::byte>, 3> queue_memory() const {
    return {submissions_.span(), completions_.span(), lists_->span()};
  }

  /// Why no command can complete any more. Null if they can.
  const char* fault() const {
    const std::uint32_t status = at(Register::status);
    if (status == ~0U) return "it does not answer; it may have been removed";
    if ((status & fatal) != 0) return "it reports a fatal error";
    return running_ && (status & ready) == 0 ? "it was reset, as by a suspend" : nullptr;
  }

  Identity identify(std::uint32_t space) {
    run(AdminCommand::identify(Identify::a_namespace, space, identified_.address()),
        concat("identify namespace ", space));
    const auto choice = field<std::uint8_t>(26);
    const auto format = field<std::uint32_t>(128 + 4 * ((choice & 0xf) | (choice >> 1 & 0x30)));
    const std::uint32_t sector_bits = format >> 16 & 0xff;
    if (field<std::uint64_t>(0) == 0) throw error(concat("it has no namespace ", space));
    if (sector_bits < 9 || sector_bits > 12)
      throw error(concat("its sectors have 2^", sector_bits, " bytes; ntx reads 512 to 4096"));
    if ((format & 0xffff) != 0) throw error("its sectors carry metadata, which ntx does not read");
    return {model_, serial_, space, 1U << sector_bits, field<std::uint64_t>(0)};
  }

  /// Resets the controller, which drops every command, and makes the queues anew.
  void start() {
    disable();
    admin_ = make_queue<AdminCommand>(0, admin_submissions_, admin_completions_, admin_depth);
    at(Register::admin_depths) = (admin_depth - 1) << 16 | (admin_depth - 1);
    write_address(Register::admin_submissions, admin_submissions_.address());
    write_address(Register::admin_completions, admin_completions_.address());
    port_.allow_dma(true);
    fence();
    at(Register::configuration) = enabled;
    await("become ready", ready_seconds_, [&] { return fault() != nullptr || (at(Register::status) & ready) != 0; });
    at(Register::interrupt_mask) = ~0U;

    run(AdminCommand::identify(Identify::controller, 0, identified_.address()), "identify itself");
    serial_ = tidy_label({identified_.as<char>() + 4, 20});
    model_ = tidy_label({identified_.as<char>() + 24, 40});
    const auto limit = field<std::uint8_t>(77);  // A power of two of pages, or 0 for none.
    most_bytes_ = limit == 0 || limit > 16 ? largest_transfer : std::min(page << limit, largest_transfer);
    const std::uint32_t list_pages = ReadQueue::list_pages_for(most_bytes_);
    if (queue_.list_pages != list_pages)
      lists_ = std::make_unique<DmaBuffer>(port_, std::size_t{depth_} * list_pages * page, Access::drive_reads);
    queue_ = {make_queue<Command>(io_queue_id, submissions_, completions_, depth_), lists_->as<std::uint64_t>(),
              lists_->address(), list_pages};
    run(AdminCommand::ask_for_one_queue(), "grant a queue");
    run(AdminCommand::create_completions(completions_.address(), depth_), "make a completion queue");
    run(AdminCommand::create_submissions(submissions_.address(), depth_), "make a submission queue");
    running_ = true;
  }

  /// After this the drive writes to no memory, even if it does not obey.
  void halt() noexcept {
    for (const bool politely : {true, false}) {
      try {
        politely ? disable() : port_.allow_dma(false);
      } catch (const IoError&) {
        continue;  // Either is enough, and a drive that takes neither is gone.
      }
    }
  }

 private:
  static constexpr std::uint32_t admin_depth = 8;
  // Pages of 4 KiB, commands of 64 bytes and completions of 16.
  static constexpr std::uint32_t enabled = 4 << 20 | 6 << 16 | 1;
  static constexpr std::uint32_t shutting_down = 1 << 14;
  static constexpr std::uint32_t ready = 1;
  static constexpr std::uint32_t fatal = 2;

  volatile std::uint32_t& at(Register name, std::size_t past = 0) const {
    return *reinterpret_cast<volatile std::uint32_t*>(port_.registers().data() + static_cast<std::size_t>(name) + past);
  }
  /// In halves, since some drives take no wider access.
  void write_address(Register name, std::uint64_t address) const {
    at(name) = static_cast<std::uint32_t>(address);
    at(name, 4) = static_cast<std::uint32_t>(address >> 32);
  }
  template <class T>
  T field(std::size_t offset) const {
    T value{};
    std::memcpy(&value, identified_.as<std::byte>() + offset, sizeof value);
    return value;
  }

  void read_capabilities() {
    const std::uint32_t low = at(Register::capabilities);
    const std::uint32_t high = at(Register::capabilities, 4);
    if (low == ~0U && high == ~0U) throw error("it does not answer");
    if ((high >> 16 & 0xf) != 0) throw error("it cannot use pages of 4 KiB");
    if ((high >> 5 & 1) == 0) throw error("it lacks the NVM command set");
    depth_ = std::min((low & 0xffff) + 1, deepest);
    ready_seconds_ = std::max(low >> 24, 1U) * 0.5;
    doorbell_stride_ = std::size_t{4} << (high & 0xf);
    if (depth_ < 2 ||
        static_cast<std::size_t>(Register::doorbells) + 3 * doorbell_stride_ + 4 > port_.registers().size())
      throw error("it has no room for a queue");
  }

  template <class Entry>
  Queue<Entry> make_queue(std::size_t id, const DmaBuffer& submissions, const DmaBuffer& completions,
                          std::uint32_t depth) const {
    std::ranges::fill(completions.span(), std::byte{});
    return {submissions.as<std::uint32_t>(), completions.as<std::uint32_t>(),
            &at(Register::doorbells, 2 * id * doorbell_stride_),
            &at(Register::doorbells, (2 * id + 1) * doorbell_stride_), depth};
  }

  /// The clock is read first, so that a process which was stopped for a while does not blame the drive.
  template <class Done>
  void await(const std::string& what, double seconds, const Done& done) const {
    const Stopwatch clock;
    for (bool late = false; !done(); late = clock.seconds() > seconds) {
      if (late) throw error(concat("it did not ", what, " within ", seconds, " s"));
      pause_between_polls();
    }
  }

  void disable() {
    running_ = false;
    // The result is undefined while it is still starting. One that never gets there has nothing to lose.
    const Stopwatch clock;
    while ((at(Register::configuration) & 1) != 0 && (at(Register::status) & (ready | fatal)) == 0 &&
           clock.seconds() < ready_seconds_)
      pause_between_polls();
    at(Register::configuration) = enabled & ~1U;
    await("reset", ready_seconds_, [&] {
      const std::uint32_t status = at(Register::status);
      return status == ~0U || (status & (ready | fatal)) == 0;
    });
  }

  void run(const AdminCommand& command, const std::string& what) {
    const auto id = static_cast<std::uint16_t>(++admin_commands_ % admin_depth);
    admin_.push(command, id);
    admin_.ring();
    Completion completion;
    await(what, timeout_, [&] {
      if (const char* const cause = fault()) throw error(concat("cannot ", what, ": ", cause));
      return admin_.pop(completion) && completion.id == id;
    });
    if (completion.status != 0) throw error(concat("cannot ", what, ": ", describe_status(completion.status)));
  }

  void shut_down() {
    run(AdminCommand::delete_submissions(), "delete its submission queue");
    run(AdminCommand::delete_completions(), "delete its completion queue");
    at(Register::configuration) = enabled | shutting_down;
    await("shut down", timeout_, [&] { return fault() != nullptr || (at(Register::status) >> 2 & 3) == 2; });
  }

  Port& port_;
  std::string name_;
  double timeout_;
  DmaBuffer admin_submissions_;
  DmaBuffer admin_completions_;
  DmaBuffer identified_;
  DmaBuffer submissions_;
  DmaBuffer completions_;
  std::unique_ptr<DmaBuffer> lists_;

  std::uint32_t depth_ = 0;
  double ready_seconds_ = 0;
  std::size_t doorbell_stride_ = 0;
  std::string model_;
  std::string serial_;
  std::uint32_t most_bytes_ = 0;
  Queue<AdminCommand> admin_;
  std::uint32_t admin_commands_ = 0;
  ReadQueue queue_;
  bool running_ = false;
};

}  // namespace ntx::detail::nvme
