#pragma once

#include <algorithm>
#include <vector>

#include "ntx/io/pread.hpp"
#include "setups.hpp"

namespace ntx::test {

/// Notes what is read, and how much at once.
struct Watched {
  struct Log {
    std::vector<io::Read> reads;
    std::size_t in_flight = 0;
    std::size_t most_in_flight = 0;
    std::uint64_t longest_lead = 0;  ///< In the file, of the last read that was started over one that is awaited.
  };
  struct Ticket {
    io::Ticket<io::Pread> inner;
    std::uint64_t offset;
  };

  std::uint64_t open(const std::filesystem::path& path) { return inner.open(path); }
  std::size_t alignment() const { return inner.alignment(); }
  static bool writes_device_memory() { return false; }
  Ticket submit(const io::Read& read) {
    log->reads.push_back(read);
    log->most_in_flight = std::max(log->most_in_flight, ++log->in_flight);
    return {inner.submit(read), read.offset};
  }
  void wait(Ticket ticket) {
    --log->in_flight;
    log->longest_lead = std::max(log->longest_lead, util::left_after(log->reads.back().offset, ticket.offset));
    inner.wait(ticket.inner);
  }

  io::Pread inner;
  Log* log = nullptr;
};

/// Without a device, the options choose one.
template <class Policy>
Engine<quant::All, Policy, Watched> watched_engine(const std::filesystem::path& path, const Options& options,
                                                   Watched::Log& log,
                                                   std::unique_ptr<detail::Device> device = nullptr) {
  Watched backend;
  backend.log = &log;
  return Engine<quant::All, Policy, Watched>{path, options, {}, std::move(backend), std::move(device)};
}

}  // namespace ntx::test
