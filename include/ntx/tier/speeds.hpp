#pragma once

#include <algorithm>
#include <array>

namespace ntx::tier {

/// What the channels deliver, in bytes of weights a second. 0 means unknown.
struct Speeds {
  double gpu = 0;   ///< The GPU multiplying one row by weights in VRAM.
  double link = 0;  ///< Copies from pinned RAM to VRAM.
  double host = 0;  ///< The CPU multiplying one row by weights in RAM.
  double disk = 0;  ///< Reads of the model's files.

  double link_shared = 0;  ///< The link and the CPU while both read RAM at once.
  double host_shared = 0;
  double host_row = 0;  ///< What each further row of a batch costs the CPU.

  /// The bytes of the RAM tier that can be pinned, if there is a limit. The CPU must copy the others for the link.
  double pinnable = 0;
};

/// `given`, with its gaps filled from `known`. What `known` says of the link and the CPU together does not carry over
/// to a given one, and is estimated instead.
inline Speeds complete(Speeds given, const Speeds& known) {
  const bool same_host = given.host == 0;
  const bool same_pair = same_host && given.link == 0;
  const auto fill = [](double& speed, double fallback) { speed = speed > 0 ? speed : fallback; };
  fill(given.gpu, known.gpu);
  fill(given.link, known.link);
  fill(given.host, known.host);
  fill(given.disk, known.disk);
  fill(given.pinnable, known.pinnable);
  fill(given.link_shared, same_pair ? known.link_shared : 0);
  fill(given.host_shared, same_pair ? known.host_shared : 0);
  fill(given.host_row, same_host ? known.host_row : 0);
  // On the machines measured, the link kept its speed and the CPU lost up to half of that.
  fill(given.link_shared, given.link);
  fill(given.host_shared, given.host - std::min(given.link, given.host) / 2);
  fill(given.host_row, 4 * given.host);
  return given;
}

/// A desktop with an RTX 3090, for whatever is neither given nor measured.
inline constexpr Speeds typical_speeds{.gpu = 800e9, .link = 24e9, .host = 40e9, .disk = 3.3e9};

}  // namespace ntx::tier

namespace ntx::detail {

/// In the order in which they are stored.
inline constexpr std::array speed_fields{&tier::Speeds::gpu,     &tier::Speeds::link,        &tier::Speeds::host,
                                         &tier::Speeds::disk,    &tier::Speeds::link_shared, &tier::Speeds::host_shared,
                                         &tier::Speeds::host_row};

}  // namespace ntx::detail
