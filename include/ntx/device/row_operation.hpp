#pragma once

#include <variant>

#include "ntx/device/rowwise/block_index.hpp"
#include "ntx/device/rowwise/capping.hpp"
#include "ntx/device/rowwise/convolution.hpp"
#include "ntx/device/rowwise/draft_choice.hpp"
#include "ntx/device/rowwise/hidden.hpp"
#include "ntx/device/rowwise/joining.hpp"
#include "ntx/device/rowwise/keep_signs.hpp"
#include "ntx/device/rowwise/packing.hpp"
#include "ntx/device/rowwise/streams.hpp"
#include "ntx/device/rowwise/widening.hpp"

namespace ntx::detail {

/// One of the operations that are written once for both devices. rowwise/team.hpp says how.
struct RowOperation {
  std::variant<Capping, Joining, StreamNorm, StreamMean, StreamInjection, StreamLookup, Convolution, HistoryUpdate,
               IndexTokens, IndexBlocks, ScoreBlocks, ChooseBlocks, Packing, Widening, KeepHidden, JoinHidden,
               DraftChoice, KeepSigns>
      which;
};

}  // namespace ntx::detail
