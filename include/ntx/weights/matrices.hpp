// Multiplies by matrices wherever their rows lie. Those that are not resident stream in a cycle.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ntx/device/row_operation.hpp"
#include "ntx/weights/cpu_partner.hpp"
#include "ntx/weights/feeder.hpp"
#include "ntx/weights/matrix_store.hpp"
#include "ntx/weights/row_lookup.hpp"

namespace ntx::detail {

/// A matrix, and where its product goes.
struct Projection {
  MatrixId matrix = 0;
  const float* bias = nullptr;
  Activations out;
  Store store = Store::replace;
  float scale = 1;
};

/// As a RouterWork. Both matrices are resident.
struct RouterStep {
  Operand input;
  Projection scores;
  std::optional<Projection> gate;
  Routing routing;
};

/// A pass calls start(), and then visits every matrix once, in order, or is followed by reset(). A resident matrix may
/// be visited at any time.
class Matrices {
 public:
  /// Passes multiply by the first `used` of `matrices`; the others are only looked up in. `partner` may be null.
  Matrices(std::span<const Weight> matrices, MatrixId used, const MatrixStore& store, const Rings& rings, Reader& io,
           Device& device, CpuPartner* partner)
      : matrices_{matrices},
        io_{io},
        device_{device},
        partner_{partner},
        store_{store},
        used_{store_.segments().begin(), std::ranges::lower_bound(store_.segments(), used, {}, &Segment::matrix)},
        rings_{rings},
        split_{used_, 0, rings_} {
    if (partner_ != nullptr) partner_->reserve(used_.size());
  }
  Matrices(const Matrices&) = delete;
  Matrices& operator=(const Matrices&) = delete;
  ~Matrices() { reset(); }

  /// A share other than the last pass's gives up what was fetched ahead.
  void start(double cpu_share) {
    if (cpu_share != split_.cpu_share) {
      feeder_.reset();
      split_ = WorkSplit{used_, cpu_share, rings_};
    }
    if (!feeder_ && !split_.chunks.empty()) feeder_ = std::make_unique<Feeder>(split_.chunks, rings_, io_, device_);
  }

  /// Whether a pass is only the device's own work on its own memory.
  bool all_resident() const { return split_.chunks.empty() && split_.cpu_parts.empty(); }
  bool cpu_has_part_of(MatrixId matrix) const { return !of_matrices(split_.cpu_parts, matrix, 1).empty(); }

  /// Abandons a pass that failed. The next one starts afresh.
  void reset() noexcept {
    feeder_.reset();
    quiesce(device_);
  }

  /// Projects one operand through consecutive matrices.
  template <std::size_t Count>
  void multiply(const Operand& input, const std::array<Projection, Count>& projections) {
    const MatrixId first = projections.front().matrix;
    const auto product = [&](const Segment& part) { return product_of(projections[part.matrix - first], part); };
    const auto cpu_parts = of_matrices(split_.cpu_parts, first, Count);
    Operand operand;

    // Resident rows go first and together: they need not wait, and can share a launch.
    const auto resident = [&] {
      std::array<Product, Count> products;
      std::size_t count = 0;
      for (const Segment& segment : of_matrices(used_, first, Count)) {
        if (segment.path != Path::resident) continue;
        if (count == Count) device_.multiply(operand, {products.data(), std::exchange(count, 0)});
        products[count++] = product(segment);
      }
      if (count > 0) device_.multiply(operand, {products.data(), count});
    };
    const auto stream = [&] {
      for_each_chunk(first, Count, [&](const Segment& chunk) {
        const Product streamed = product(chunk);
        device_.multiply(operand, {&streamed, 1});
      });
    };
    if (!cpu_parts.empty()) {
      partner_->start(input);
      for (const Segment& part : cpu_parts) partner_->add_for_device(product(part));
      const auto launch = [&] {
        operand = offer(input);
        resident();
      };
      return partner_->finish(std::cref(launch), std::cref(stream));
    }
    std::array<const FormatKernels*, Count> formats{};
    std::ranges::transform(matrices_.subspan(first, Count), formats.begin(), &Weight::format);
    const OperandForm form = common_form(formats);
    operand = prepare(input, form);
    // In a long batch, each chunk's last wave of tiles would leave much of a GPU idle. Products in other forms may
    // rewrite the operand.
    if (input.rows >= least_rows_side_by_side && form == OperandForm::integers &&
        !of_matrices(split_.chunks, first, Count).empty())
      return device_.beside(std::cref(resident), std::cref(stream), Aside::fills_gaps);
    resident();
    stream();
  }

  /// There are at most RouterWork::most_at_once.
  void multiply_routed(std::span<const RouterStep> steps) {
    const auto whole = [&](const Projection& one) { return product_of(one, store_.segments(one.matrix).front()); };
    std::array<RouterWork, RouterWork::most_at_once> works;
    std::ranges::transform(steps, works.begin(), [&](const RouterStep& step) -> RouterWork {
      return {step.input.recipe.normalization, whole(step.scores), step.gate ? whole(*step.gate) : Product{},
              step.routing};
    });
    const bool are_few = steps.front().input.rows <= Routing::few_rows;
    if (are_few && steps.size() > 1 && device_.multiply_routed({works.data(), steps.size()})) return;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      // The two ways round differently, so a router's must not depend on the other's format.
      if (are_few && device_.multiply_routed({&works[i], 1})) continue;
      const std::array products{works[i].scores, works[i].gate};
      device_.multiply(device_.prepare(steps[i].input), std::span{products}.first(steps[i].gate ? 2 : 1));
      device_.route(steps[i].routing);
    }
  }

  /// Projects through two consecutive matrices. Returns the GLU of the results, as an operand in the input's
  /// storage.
  Operand multiply_gated(const Operand& input, const Projection& gate, const Projection& up, const Glu& glu) {
    const Operand out{input.storage, input.rows, gate.out.width};
    const auto parts = of_matrices(used_, gate.matrix, 2);
    if (parts.size() == 2 && std::ranges::count(parts, Path::resident, &Segment::path) == 2 &&
        device_.multiply_gated(input, product_of(gate, parts[0]), product_of(up, parts[1]), glu, out)) {
      return out;
    }
    multiply(input, std::array{gate, up});
    return {out.storage, out.rows, out.width, Recipe::of(Gating{gate.out, up.out, glu})};
  }

  /// Multiplies into host memory. The device's part goes through `scratch` in slices, so it needs no room of its own.
  /// `host_bias` is a copy of the projection's, for the CPU's part. The results are soft-capped, unless `cap` is 0.
  void multiply_to_host(const Operand& input, const Projection& projection, const float* host_bias, float cap,
                        std::span<float> scratch) {
    const MatrixId matrix = projection.matrix;
    const Activations& out = projection.out;
    const auto cpu_parts = of_matrices(split_.cpu_parts, matrix, 1);
    Operand operand = cpu_parts.empty() ? prepare(input, OperandForm::floats) : input;
    const auto multiply_slices = [&](const Segment& part) {
      const auto most_rows =
          static_cast<std::uint32_t>(std::min<std::size_t>(scratch.size() / operand.rows, part.rows));
      for (std::uint32_t skip = 0; skip < part.rows; skip += most_rows) {
        const Segment slice = part.part(skip, std::min(most_rows, part.rows - skip));
        Product product = product_of(projection, slice);
        product.out = {scratch.data(), operand.rows, slice.rows, slice.rows};
        const std::size_t bytes = slice.rows * sizeof(float);
        device_.multiply(operand, {&product, 1});
        if (cap > 0) device_.apply({Capping{product.out, cap}});
        device_.download(reinterpret_cast<std::byte*>(out.data + slice.first_row), out.stride * sizeof(float),
                         reinterpret_cast<const std::byte*>(scratch.data()), bytes, bytes, operand.rows);
      }
    };
    const auto on_device = [&] {
      for (const Segment& segment : store_.segments(matrix)) {
        if (segment.path == Path::resident) multiply_slices(segment);
      }
      for_each_chunk(matrix, 1, multiply_slices);
    };
    if (cpu_parts.empty()) return on_device();
    partner_->start(input);
    for (const Segment& part : cpu_parts)
      partner_->add_for_host(product_of({matrix, host_bias, out, Store::replace, projection.scale}, part));
    const auto launch = [&] { operand = offer(input); };
    partner_->finish(std::cref(launch), std::cref(on_device));
    for (const Segment& part : cpu_parts) {
      if (cap > 0) partner_->cpu().apply({Capping{out.columns(part.first_row, part.rows), cap}});
    }
  }

  /// Lets a matrix's turn go by.
  void skip(MatrixId matrix) {
    for_each_chunk(matrix, 1, [](const Segment&) {});
  }

  /// Where the device's kernels find a whole matrix, in their own memory or in pinned RAM. Null if they cannot.
  const std::byte* on_device(MatrixId matrix) const {
    const std::span<const Segment> parts = store_.segments(matrix);
    const Segment& whole = parts.front();
    const bool is_pinned = whole.path == Path::pinned && device_.info().reaches_pinned;
    if (parts.size() > 1 || (whole.path != Path::resident && !is_pinned)) return nullptr;
    return is_pinned ? device_.reach(const_cast<std::byte*>(whole.data)) : whole.data;
  }

  /// `bounce` is as for a RowReader.
  void look_up(MatrixId matrix, std::span<const Token> rows, std::byte* to, std::span<std::byte> bounce) {
    const RowLookup lookup{store_.segments(matrix), rows, to};
    if (lookup.from_memory(device_)) RowReader{lookup, io_, bounce}.finish();
    device_.finish(Queue::compute);
  }

 private:
  static constexpr std::uint32_t least_rows_side_by_side = 256;

  static std::span<const Segment> of_matrices(std::span<const Segment> segments, MatrixId first, MatrixId count) {
    return {std::ranges::lower_bound(segments, first, {}, &Segment::matrix),
            std::ranges::lower_bound(segments, first + count, {}, &Segment::matrix)};
  }

  /// Makes an operand ready for the device's products, which all take that form.
  Operand prepare(Operand input, OperandForm form) {
    if (input.recipe.kind != Recipe::Kind::none) input.only_form = form;
    return device_.prepare(input);
  }

  /// Likewise, and sends it to the CPU.
  Operand offer(const Operand& input) {
    const Operand filled = device_.fill(input);
    partner_->request(filled);
    return filled;
  }

  template <class Use>
  void for_each_chunk(MatrixId first, MatrixId count, const Use& use) {
    for (const Segment& chunk : of_matrices(split_.chunks, first, count)) feeder_->deliver(chunk, use);
  }

  Product product_of(const Projection& projection, const Segment& part) const {
    return {matrices_[part.matrix].format,
            part.data,
            projection.bias != nullptr ? projection.bias + part.first_row : nullptr,
            projection.out.columns(part.first_row, part.rows),
            projection.store,
            0,
            projection.scale};
  }

  std::span<const Weight> matrices_;
  Reader& io_;
  Device& device_;
  CpuPartner* partner_;
  const MatrixStore& store_;
  std::span<const Segment> used_;
  Rings rings_;
  WorkSplit split_;
  std::unique_ptr<Feeder> feeder_;
};

}  // namespace ntx::detail
