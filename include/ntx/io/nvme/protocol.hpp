// The part of NVMe that reading takes. A command can be made only by the functions here, and none of them writes to,
// trims or formats a namespace.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "ntx/core/host_device.hpp"

namespace ntx::detail::nvme {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint32_t page = 4096;
inline constexpr std::uint16_t io_queue_id = 1;

/// Where a command's data goes.
struct DataPointer {
  std::uint64_t first = 0;
  std::uint64_t second = 0;  ///< The second page, or the list of all but the first.
};

enum class Identify : std::uint32_t { a_namespace = 0, controller = 1 };

class Command {
 public:
  static constexpr std::uint32_t words = 16;

  NTX_HOST_DEVICE static Command read(std::uint32_t space, std::uint64_t sector, std::uint32_t sectors,
                                      DataPointer to) {
    Command command{0x02, to, static_cast<std::uint32_t>(sector), static_cast<std::uint32_t>(sector >> 32)};
    command.words_[1] = space;
    command.words_[12] = sectors - 1;
    return command;
  }
  NTX_HOST_DEVICE std::uint32_t word(std::uint32_t index, std::uint16_t id) const {
    return index == 0 ? words_[0] | std::uint32_t{id} << 16 : words_[index];
  }

 protected:
  NTX_HOST_DEVICE Command(std::uint8_t opcode, DataPointer data, std::uint32_t tenth, std::uint32_t eleventh) {
    words_[0] = opcode;
    words_[6] = static_cast<std::uint32_t>(data.first);
    words_[7] = static_cast<std::uint32_t>(data.first >> 32);
    words_[8] = static_cast<std::uint32_t>(data.second);
    words_[9] = static_cast<std::uint32_t>(data.second >> 32);
    words_[10] = tenth;
    words_[11] = eleventh;
  }

  std::uint32_t words_[words]{};
};

/// For the admin queue alone: on an I/O queue, some of the same opcodes write.
class AdminCommand : private Command {
 public:
  using Command::word;

  static AdminCommand identify(Identify what, std::uint32_t space, std::uint64_t to) {
    AdminCommand command{0x06, {to}, static_cast<std::uint32_t>(what), 0};
    command.words_[1] = space;
    return command;
  }
  static AdminCommand ask_for_one_queue() { return {0x09, {}, 0x07, 0}; }
  /// Both queues are contiguous, and raise no interrupt.
  static AdminCommand create_completions(std::uint64_t at, std::uint32_t depth) {
    return {0x05, {at}, (depth - 1) << 16 | io_queue_id, 1};
  }
  static AdminCommand create_submissions(std::uint64_t at, std::uint32_t depth) {
    return {0x01, {at}, (depth - 1) << 16 | io_queue_id, std::uint32_t{io_queue_id} << 16 | 1};
  }
  static AdminCommand delete_submissions() { return {0x00, {}, io_queue_id, 0}; }
  static AdminCommand delete_completions() { return {0x04, {}, io_queue_id, 0}; }

 private:
  AdminCommand(std::uint8_t opcode, DataPointer data, std::uint32_t tenth, std::uint32_t eleventh)
      : Command{opcode, data, tenth, eleventh} {}
};

struct Completion {
  std::uint16_t id = 0;
  std::uint16_t status = 0;  ///< Its type, then eight bits of code. Zero is success.
};

/// By their offsets in bytes.
enum class Register : std::size_t {
  capabilities = 0x00,
  interrupt_mask = 0x0c,
  configuration = 0x14,
  status = 0x1c,
  admin_depths = 0x24,
  admin_submissions = 0x28,
  admin_completions = 0x30,
  doorbells = 0x1000,
};

}  // namespace ntx::detail::nvme
