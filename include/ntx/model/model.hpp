// A loaded model as decoding sees it, whatever its policies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ntx/core/counter_random.hpp"
#include "ntx/core/error.hpp"
#include "ntx/memory/sequence_memory.hpp"
#include "ntx/memory/sequence_transfer.hpp"
#include "ntx/plan/placement.hpp"
#include "ntx/tier/expert_traffic.hpp"

namespace ntx::detail {

/// Which layers a pass goes through.
struct LayerSelection {
  std::span<const std::uint32_t> layers;  ///< Ascending. Empty for all.
  /// They are the draft layers, which are resident, so the stream stays where it is; the others add their mean change.
  /// Otherwise the others' weights go by unused.
  bool drafts = false;
};

/// The tokens that count in a row that wants logits, as for Sampler::sample(). Rows are asked for once the device has
/// its work, so time spent here is not lost.
using RowMasks = std::function<std::span<const std::uint32_t>(std::size_t row)>;

struct PassOptions {
  LayerSelection selection;
  Branches branches = Branches::dropped;
  /// Sees the rows' residual before the first layer and after each, and may change it.
  std::function<void(std::uint32_t layers_done, std::span<float> residual)> tap;
  RowMasks allowed;  ///< For forward_best(), which takes the other tokens' logits for -infinity.
};

struct ContinuedDraft {
  std::vector<ScoredToken> best;
  Token token = 0;  ///< The one of them that the device has gone on with.
};

/// If a pass throws, the sequences are as they were.
class Model {
 public:
  virtual ~Model() = default;

  /// Writes a vocabulary of logits for each row that wants them.
  virtual void forward(std::span<const Row> rows, std::span<float> logits, const PassOptions& options) = 0;
  /// As forward(), but returns only the `count` best of the first `tokens` logits.
  virtual std::vector<ScoredToken> forward_best(std::span<const Row> rows, std::uint32_t count, std::uint32_t tokens,
                                                const PassOptions& options) = 0;
  /// What the last pass, which took so long, will take once its shape is usual. A GPU runs the first few more slowly.
  virtual double usual_seconds(double seconds) const { return seconds; }
  /// All the logits of a row that wanted them in the last forward_best(), without a mask. They last until the next
  /// call. Empty if they are gone.
  virtual std::span<const float> recall_logits(std::size_t /*row*/) { return {}; }
  /// Starts a forward_best() through the MTP block alone. Every row wants logits, and follows a token whose hidden
  /// state is known: from the last batch, or from a draft whose branches are kept. The rows must leave their sequence
  /// again, and one of the next two must follow. It may overlook some of the best tokens.
  virtual void start_draft(std::span<const Row> /*rows*/, std::uint32_t /*count*/, std::uint32_t /*tokens*/,
                           Branches /*branches*/) {
    throw UsageError{"the model has no MTP block"};
  }
  virtual std::vector<ScoredToken> finish_draft() { return {}; }
  /// Finishes a draft of one row, but first starts that of `next`, whose token the device chooses from its best. Does
  /// nothing if the device cannot, or would gain nothing.
  virtual std::optional<ContinuedDraft> continue_draft(const Row& /*next*/, const DrawNoise& /*noise*/) { return {}; }
  /// Whether the sequence's last token wanted logits in the last batch, and the plan keeps hidden states.
  virtual bool knows_hidden_state(SequenceId /*sequence*/) const { return false; }
  /// Empty unless it is known.
  virtual std::vector<float> hidden_state(SequenceId /*sequence*/) { return {}; }
  /// Throws, as every pass would, if a file that passes read has changed.
  virtual void check_files() = 0;
  virtual SequenceMemory& cache() = 0;
  /// Null if its sequences cannot be copied.
  virtual SequenceTransfer* transfer() { return nullptr; }
  virtual std::span<float> logits() = 0;
  virtual const Placement& placement() const = 0;
  virtual ExpertTraffic expert_traffic() const = 0;

  std::size_t logit_rows() { return logits().size() / placement().model.vocabulary; }
};

/// How many tokens two texts start with alike, and so how much of a sequence can serve both.
inline std::size_t common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

/// Appends tokens to a sequence, by calling `pass` for a batch at a time. Only the last token wants logits. If it
/// throws, the sequence is as it was.
inline void feed(Model& model, std::span<const Token> tokens, SequenceId sequence,
                 const std::function<void(std::span<const Row>)>& pass) {
  SequenceMemory& cache = model.cache();
  if (tokens.size() > cache.free_cells()) {
    throw UsageError{concat("the context has room for ", cache.free_cells(), " more tokens, not ", tokens.size())};
  }
  const std::uint32_t start = cache.length(sequence);
  std::vector<Row> rows;
  try {
    for (std::uint32_t done = 0; done < tokens.size();) {
      for (rows.clear(); done < tokens.size() && rows.size() < model.placement().batch; ++done) {
        rows.push_back({tokens[done], start + done, sequence, Row::no_parent, done + 1 == tokens.size()});
      }
      pass(rows);
    }
  } catch (...) {
    cache.truncate(sequence, start);
    throw;
  }
}

}  // namespace ntx::detail
