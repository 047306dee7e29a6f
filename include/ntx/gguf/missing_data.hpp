// Finds the zeros that an unfinished download or a damaged disk leaves in a model, from a few pages of it.
#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/file.hpp"
#include "ntx/core/split_mix.hpp"
#include "ntx/gguf/header.hpp"
#include "ntx/io/read_samples.hpp"

namespace ntx::detail {

/// Models have zeros of their own: the rows of unused tokens, padding, a matrix that a merge switched off. Those fill
/// whole rows. Damage knows nothing of rows, so it starts or ends in the middle of one, or takes a norm with it.
class MissingDataSearch {
 public:
  MissingDataSearch(const gguf::Header& header, io::FileId file, const ReadSamples& read)
      : header_{header}, file_{file}, read_{read} {
    for (const gguf::TensorInfo& tensor : header.tensors) {
      if (tensor.file == file && tensor.bytes() > 0) tensors_.push_back(&tensor);
    }
    std::ranges::sort(tensors_, {}, &gguf::TensorInfo::offset);
    if (tensors_.empty()) return;
    start_ = tensors_.front()->offset;
    end_ = tensors_.back()->offset + tensors_.back()->bytes();
  }

  /// Throws a FormatError for the first damaged stretch that one of `samples` pages, or a hole, lies in.
  void run(std::uint64_t samples, std::vector<std::uint64_t> holes) const {
    if (end_ - start_ < 2 * page_bytes) return;
    std::vector<std::uint64_t> places = std::move(holes);
    const std::uint64_t stride = std::max<std::uint64_t>((end_ - start_) / samples, page_bytes);
    // At random within each stride, or regular damage could fall between them all.
    for (std::uint64_t at = start_; at + stride <= end_; at += stride) places.push_back(at + split_mix(0, at) % stride);
    places.push_back(end_);
    std::ranges::sort(places);
    std::vector<Extent> pages;
    pages.reserve(places.size());
    for (const std::uint64_t place : places)
      pages.push_back({file_, std::clamp(round_down(place, page_bytes), start_, end_ - page_bytes), page_bytes});
    std::vector<std::uint64_t> blank;
    read_(pages, [&](std::size_t index, std::span<const std::byte> page) {
      if (std::ranges::none_of(page, is_set)) blank.push_back(pages[index].offset);
    });
    std::uint64_t judged = 0;
    for (const std::uint64_t place : blank) {
      if (place < judged) continue;
      const Stretch zeros{first_zero(place), past_zeros(place)};
      judge(zeros);
      judged = zeros.end;
    }
  }

 private:
  struct Stretch {
    std::uint64_t start, end;
  };

  static constexpr std::uint64_t sector_bytes = 512;
  static constexpr auto is_set = [](std::byte byte) { return byte != std::byte{}; };

  std::vector<std::byte> bytes(std::uint64_t offset, std::uint64_t count) const {
    std::vector<std::byte> data;
    const Extent extent{file_, offset, count};
    if (count > 0)
      read_({&extent, 1}, [&](std::size_t, std::span<const std::byte> got) { data.assign(got.begin(), got.end()); });
    return data;
  }
  bool is_blank(std::uint64_t offset) const { return std::ranges::none_of(bytes(offset, page_bytes), is_set); }

  /// The farthest of up to `most` pages that is blank and whose next one is not, if page 0 is blank.
  template <class Blank>
  static std::uint64_t last_blank(std::uint64_t most, const Blank& blank) {
    std::uint64_t known = 0;
    std::uint64_t step = 1;
    for (; known + step <= most && blank(known + step); step *= 2) known += step;
    for (step /= 2; step > 0; step /= 2) known += known + step <= most && blank(known + step) ? step : 0;
    return known;
  }

  std::uint64_t first_zero(std::uint64_t from) const {
    const auto blank = [&](std::uint64_t page) { return is_blank(from - page * page_bytes); };
    const std::uint64_t edge = from - last_blank((from - start_) / page_bytes, blank) * page_bytes;
    const std::uint64_t count = std::min<std::uint64_t>(page_bytes, edge - start_);
    const std::vector<std::byte> before = bytes(edge - count, count);
    return edge - (std::find_if(before.rbegin(), before.rend(), is_set) - before.rbegin());
  }

  std::uint64_t past_zeros(std::uint64_t from) const {
    const auto blank = [&](std::uint64_t page) { return is_blank(from + page * page_bytes); };
    const std::uint64_t edge = from + (last_blank((end_ - from) / page_bytes - 1, blank) + 1) * page_bytes;
    const std::vector<std::byte> after = bytes(edge, std::min<std::uint64_t>(page_bytes, end_ - edge));
    return edge + (std::ranges::find_if(after, is_set) - after.begin());
  }

  const gguf::TensorInfo& tensor_at(std::uint64_t offset) const {
    return **(std::ranges::upper_bound(tensors_, offset, {}, &gguf::TensorInfo::offset) - 1);
  }

  /// Whether zeros that reach `edge`, from after it if they `start` there, cut a row of dense weights short.
  bool tears_a_row(std::uint64_t edge, bool start) const {
    // Real weights have a few zero bytes in a row, and a quarter of F32's are set even if they were BF16 once.
    constexpr std::uint64_t least_gap = 8;
    const auto is_dense = [&](std::uint64_t offset, std::uint64_t count) {
      return 4 * static_cast<std::uint64_t>(std::ranges::count_if(bytes(offset, count), is_set)) >= count;
    };
    if (edge == start_ || edge == end_) return false;
    const gguf::TensorInfo& tensor = tensor_at(start ? edge - 1 : edge);
    const std::uint64_t row = tensor.row_bytes();
    const std::uint64_t into = edge - tensor.offset;
    if (into + least_gap > tensor.bytes() || into < least_gap) return false;
    const std::uint64_t gap = std::min<std::uint64_t>(start ? (row - into % row) % row : into % row, page_bytes);
    if (gap < least_gap) return false;
    // The neighbouring row tells a tear from padded columns, and from a sparse matrix.
    if (start ? into >= row : into - gap + row + gap <= tensor.bytes())
      return is_dense(start ? edge - row : edge - gap + row, gap);
    const std::uint64_t kept = std::min<std::uint64_t>(start ? into : tensor.bytes() - into, page_bytes);
    return is_dense(start ? edge - kept : edge, kept);
  }

  bool takes_a_norm(const Stretch& zeros) const {
    auto tensor = std::ranges::lower_bound(tensors_, zeros.start, {}, &gguf::TensorInfo::offset);
    for (; tensor != tensors_.end() && (*tensor)->offset + (*tensor)->bytes() <= zeros.end; ++tensor) {
      // The search for the ends may have stepped over it.
      if ((*tensor)->name.ends_with("norm.weight") &&
          std::ranges::none_of(bytes((*tensor)->offset, std::min<std::uint64_t>((*tensor)->bytes(), page_bytes)),
                               is_set))
        return true;
    }
    return false;
  }

  void judge(const Stretch& zeros) const {
    // Rows that are too faint for their format round to zero in part, but not many in a row, nor by sectors.
    constexpr std::uint64_t most_faint_rows = 16;
    const gguf::TensorInfo& tensor = tensor_at(zeros.start);
    const bool suspect = zeros.end - zeros.start > most_faint_rows * tensor.row_bytes() ||
                         (zeros.start % sector_bytes == 0 && (zeros.end % sector_bytes == 0 || zeros.end == end_));
    // Downloads come in pieces of whole MiB, which may happen to start and end with rows.
    const bool whole_pieces = zeros.start % mib(1) == 0 && (zeros.end % mib(1) == 0 || zeros.end == end_);
    if (!takes_a_norm(zeros) && !whole_pieces &&
        !(suspect && (tears_a_row(zeros.start, true) || tears_a_row(zeros.end, false))))
      return;
    header_.fail(tensor, concat("the file has only zeros for ", format_size(zeros.end - zeros.start), " from byte ",
                                zeros.start, " on; its download may be unfinished or damaged, so get it again"));
  }

  const gguf::Header& header_;
  io::FileId file_;
  const ReadSamples& read_;
  std::vector<const gguf::TensorInfo*> tensors_;  // By offset.
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
};

/// tmpfs looks for holes page by page, which takes a tenth of the time of loading. Its count of blocks is quicker.
inline bool is_whole_in_tmpfs(const Descriptor& file) {
  struct statfs system{};
  struct stat status{};
  return ::fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC && ::fstat(file.get(), &status) == 0 &&
         status.st_blocks * 512 >= status.st_size;
}

/// Where the first stretches start that were never written. File systems know that without reading.
inline std::vector<std::uint64_t> holes_of(const std::filesystem::path& path, std::uint64_t size) {
  constexpr std::size_t most = 256;
  std::vector<std::uint64_t> holes;
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  if (!file || is_whole_in_tmpfs(file)) return holes;
  for (off_t at = 0; at >= 0 && holes.size() < most; at = ::lseek(file.get(), at, SEEK_DATA)) {
    at = ::lseek(file.get(), at, SEEK_HOLE);
    if (at < 0 || static_cast<std::uint64_t>(at) >= size) break;
    holes.push_back(round_up(at, page_bytes));
  }
  return holes;
}

/// Reads a page in every 128 KiB of a small model, and 512 pages of a large one. Holes are asked for only if the
/// header's paths lead to the data.
inline void refuse_missing_data(const gguf::Header& header, const ReadSamples& read, bool paths_hold_data) {
  const std::uint64_t stride = std::max(kib(128), header.file_bytes() / 512);
  for (io::FileId file = 0; file < header.files.size(); ++file) {
    const std::uint64_t size = header.file_sizes[file];
    MissingDataSearch{header, file, read}.run(
        std::max<std::uint64_t>(size / stride, 24),
        paths_hold_data ? holes_of(header.files[file], size) : std::vector<std::uint64_t>{});
  }
}

}  // namespace ntx::detail
