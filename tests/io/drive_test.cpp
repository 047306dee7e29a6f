#include "ntx/io/drive.hpp"

#include "support/support.hpp"

using namespace ntx;

TEST_CASE("partitions and volumes belong to the drive below them") {
  const test::TempFolder sysfs;
  const auto link = [&](const char* name, const char* target) {
    std::filesystem::create_directories(sysfs / target);
    std::filesystem::create_directories((sysfs / name).parent_path());
    std::filesystem::create_directory_symlink(sysfs / target, sysfs / name);
  };
  sysfs.write("nvme0n1/nvme0n1p2/partition", "2");
  link("dev/block/259:2", "nvme0n1/nvme0n1p2");
  link("dev/block/8:0", "sda");
  link("dev/block/253:0", "dm-0");
  link("dm-0/slaves/nvme0n1p2", "nvme0n1/nvme0n1p2");
  link("dev/block/9:0", "md0");
  link("md0/slaves/sda", "sda");
  link("md0/slaves/sdb", "sdb");

  CHECK(detail::drive_of(makedev(259, 2), sysfs.path()) == "nvme0n1");
  CHECK(detail::drive_of(makedev(253, 0), sysfs.path()) == "nvme0n1");
  CHECK(detail::drive_of(makedev(8, 0), sysfs.path()) == "sda");
  CHECK(detail::drive_of(makedev(9, 0), sysfs.path()).empty());
  CHECK(detail::drive_of(makedev(0, 25), sysfs.path()).empty());
}
