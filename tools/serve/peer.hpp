// Whether a client is still there. Before version 0.18, cpp-httplib tells a handler neither that nor its socket.
#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <string>

namespace ntx::tool {

class Peer {
 public:
  /// Finds the process's connection to that address.
  Peer(const std::string& address, int port) {
    std::error_code unlisted;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", unlisted}) {
      const int fd = std::stoi(entry.path().filename().string());
      if (leads_to(fd, address, std::to_string(port))) socket_ = fd;
    }
    // Only a connection that is broken already has no address.
    gone_ = socket_ < 0 && !unlisted;
  }

  bool has_left() const {
    pollfd watched{socket_, POLLRDHUP, 0};
    return gone_ || ::poll(&watched, 1, 0) > 0;
  }

 private:
  static bool leads_to(int fd, const std::string& address, const std::string& port) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    auto* const peer = reinterpret_cast<sockaddr*>(&storage);
    std::array<char, NI_MAXHOST> its_address{};
    std::array<char, NI_MAXSERV> its_port{};
    return ::getpeername(fd, peer, &size) == 0 &&
           ::getnameinfo(peer, size, its_address.data(), its_address.size(), its_port.data(), its_port.size(),
                         NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
           address == its_address.data() && port == its_port.data();
  }

  int socket_ = -1;
  bool gone_ = false;
};

}  // namespace ntx::tool
