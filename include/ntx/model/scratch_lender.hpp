// Between long passes, the expert cache fills their scratch. A pass takes back only what its rows need.
#pragma once

#include <cstdint>
#include <vector>

#include "ntx/model/pass_memory.hpp"

namespace ntx::detail {

class ScratchLender {
 public:
  /// Its arguments must outlive it.
  ScratchLender(const PassMemory& memory, Weights& weights) : weights_{weights} {
    for (const IdleArray& array : memory.layout().idle) {
      const std::uint64_t kept = array.busy_bytes(1);
      lent_.push_back(
          {&array, weights.experts().offer({memory.on_device<std::byte>(array.offset + kept), array.bytes - kept})});
    }
  }

  void start_pass(std::uint32_t rows) {
    for (auto& [array, loan] : lent_) weights_.experts().settle(loan, array->busy_bytes(rows) - array->busy_bytes(1));
  }

 private:
  struct Lent {
    const IdleArray* array;
    Loan loan;
  };

  Weights& weights_;
  std::vector<Lent> lent_;
};

}  // namespace ntx::detail
