// Hands out a header's tensors by name, checked and bound to their kernels, and notices those that nobody wants.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ntx/stream/segment.hpp"

namespace ntx::detail {

class TensorPool {
 public:
  TensorPool(const gguf::Header& header, std::span<const FormatKernels> formats) : header_{header}, formats_{formats} {
    for (const gguf::TensorInfo& tensor : header.tensors) unclaimed_.emplace(tensor.name, &tensor);
  }

  bool has(const std::string& name) const { return unclaimed_.contains(name); }

  const gguf::TensorInfo& peek(const std::string& name) const {
    const auto found = unclaimed_.find(name);
    if (found != unclaimed_.end()) return *found->second;
    throw FormatError{concat(header_.metadata.source(), ": tensor '", name, "': is missing",
                             header_.tensors.empty() ? "; the file holds no weights at all" : "")};
  }

  Weight take(const std::string& name, std::uint64_t columns, std::uint64_t rows = 1) {
    const gguf::TensorInfo& tensor = peek(name);
    if (tensor.columns() != columns || tensor.rows() != rows) {
      header_.fail(tensor, concat("has ", tensor.rows(), " rows of ", tensor.columns(),
                                  ", but the model's settings call for ", rows, " rows of ", columns));
    }
    const auto format = std::ranges::find(formats_, tensor.layout.id, [](const auto& f) { return f.layout.id; });
    if (format == formats_.end()) {
      std::string known;
      for (const FormatKernels& other : formats_) known += concat(known.empty() ? "" : ", ", other.layout.name);
      header_.fail(tensor, concat("its format, ", tensor.layout.name, ", is not supported; this engine has ", known));
    }
    unclaimed_.erase(name);
    return {tensor, &*format};
  }

  /// A tensor that holds `count` matrices, one after another.
  std::vector<Slice> take_stack(const std::string& name, std::uint64_t columns, std::uint64_t rows,
                                std::uint64_t count) {
    const gguf::TensorInfo& tensor = peek(name);
    const std::uint64_t stored_rows = tensor.shape.size() > 1 ? tensor.shape[1] : 1;
    if (tensor.columns() != columns || stored_rows != rows || tensor.rows() != rows * count) {
      fail(name, concat("has ", tensor.rows() / std::max<std::uint64_t>(stored_rows, 1), " matrices with ", stored_rows,
                        " rows of ", tensor.columns(), ", but the model's settings call for ", count, " with ", rows,
                        " rows of ", columns));
    }
    const FormatKernels* format = take(name, columns, rows * count).format;
    const std::uint64_t bytes = rows * tensor.row_bytes();
    std::vector<Slice> slices(count);
    for (std::uint64_t index = 0; index < count; ++index)
      slices[index] = {{tensor.file, tensor.offset + index * bytes, bytes}, format};
    return slices;
  }

  [[noreturn]] void fail(const std::string& name, std::string_view cause) const { header_.fail(peek(name), cause); }

  void refuse_the_rest(std::string_view architecture) const {
    for (const gguf::TensorInfo& tensor : header_.tensors) {
      if (has(tensor.name))
        header_.fail(tensor, concat("is no part of the ", architecture, " architecture that ntx runs"));
    }
  }

 private:
  const gguf::Header& header_;
  std::span<const FormatKernels> formats_;
  std::unordered_map<std::string, const gguf::TensorInfo*> unclaimed_;
};

}  // namespace ntx::detail
