// A draft model's file, checked against the model that it drafts for, and its plan.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "ntx/io/pread.hpp"
#include "ntx/model/place_resident.hpp"
#include "ntx/text/model_tokenizer.hpp"
#include "ntx/text/utf8.hpp"

namespace ntx::detail {

/// Returns how many tokens the two have in common. Control tokens may be named differently, and one may have more of
/// those or of padding, as the sizes of one family do.
inline std::size_t check_same_vocabulary(const Tokenizer& model, const Tokenizer& draft, const std::string& name) {
  const std::size_t common = std::min(model.size(), draft.size());
  const auto refuse = [&](const auto&... cause) {
    return FormatError{concat(name, ": cannot draft for this model, since the vocabularies differ: ", cause...)};
  };
  const Tokenizer& larger = model.size() > common ? model : draft;
  for (auto token = static_cast<Token>(common); std::cmp_less(token, larger.size()); ++token) {
    if (!larger.piece(token).empty()) throw refuse("it has ", draft.size(), " tokens, and the model ", model.size());
  }
  for (Token token = 0; std::cmp_less(token, common); ++token) {
    if (model.piece(token) == draft.piece(token)) continue;
    throw refuse("its token ", token, " is '", repair_utf8(printable(draft.spelling(token))), "', and the model's is '",
                 repair_utf8(printable(model.spelling(token))), "'");
  }
  return common;
}

struct DraftFile {
  /// `options` are the large model's. An MTP block gets its placement later.
  DraftFile(const ModelFile& large, bool formats_of_build, const std::filesystem::path& path, const Tokenizer& model,
            const Options& options, const Hardware& hardware)
      : file{ModelFile::open(backend, path, large.formats, formats_of_build, true)} {
    const std::optional<Tokenizer> own = model_tokenizer(file.header.metadata, file.description.shape.vocabulary);
    tokens = check_same_vocabulary(model, required_tokenizer(own, path.string()), path.string());
    file.drop_vocabulary();
    if (file.description.is_mtp) return;
    if (const std::string obstacle = gpu_obstacle(file.description);
        hardware.device.kernels == KernelFamily::cuda && !obstacle.empty())
      throw DeviceError{concat(path.string(), ": cannot draft on the GPU: ", obstacle)};
    const std::uint32_t rows = draft_rows(options.speculation, hardware.device.own_memory, options.logit_rows > 1);
    const Options for_draft{.context = context_of(options, large.description.shape) + draft_cells(rows),
                            .cpu_share = 0,
                            .logit_rows = rows,
                            .sequences = options.sequences,
                            .checkpoints = 4};
    placement = place_resident(file.description, for_draft, hardware.device.own_memory ? rows : 1,
                               file.header.header_bytes, hardware);
  }
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;

  BackendAdapter<io::Pread> backend{io::Pread{io::PageCache::use}};
  ModelFile file;
  std::size_t tokens = 0;
  Placement placement;
};

}  // namespace ntx::detail
