#include "cli/files/npz.h"

#include <algorithm>
#include <memory>

#ifdef SOFTLANE_HAS_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

#include "cli/files/failure.h"
#include "cli/files/npy.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kDirectoryEnd = "PK\5\6";
constexpr std::string_view kZip64DirectoryEnd = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr uint64_t kInZip64Field = 0xFFFFFFFF;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;

// The fixed-size part of one of the archive's records.
class Record {
 public:
  Record(std::string_view file, uint64_t offset, std::string_view signature, size_t size)
      : bytes_(bytes_at(file, offset, size, "a ZIP record")), end_(offset + size) {
    if (!bytes_.starts_with(signature)) fail("is damaged: no ZIP record at byte ", offset);
  }

  [[nodiscard]] uint64_t field(size_t offset, size_t size) const {
    return little_endian(bytes_.substr(offset, size));
  }
  [[nodiscard]] uint64_t end() const { return end_; }

 private:
  std::string_view bytes_;
  uint64_t end_;
};

struct Member {
  std::string_view name;
  bool encrypted;
  uint64_t method;
  uint64_t checksum;
  uint64_t packed_size;
  uint64_t size;
  uint64_t offset;
};

void read_zip64_fields(std::string_view extra, Member& member) {
  while (extra.size() >= 4) {
    const std::string_view block = bytes_at(extra, 4, little_endian(extra.substr(2, 2)), "a field");
    if (little_endian(extra.substr(0, 2)) == 1) {
      size_t next = 0;
      for (uint64_t* value : {&member.size, &member.packed_size, &member.offset}) {
        if (*value == kInZip64Field)
          *value = little_endian(bytes_at(block, 8 * next++, 8, "a size"));
      }
    }
    extra.remove_prefix(4 + block.size());
  }
}

std::vector<Member> read_directory(std::string_view file) {
  const size_t end_at = file.rfind(kDirectoryEnd);
  if (end_at == std::string_view::npos) fail("is cut short: the ZIP directory is missing");
  const Record end(file, end_at, kDirectoryEnd, 22);
  uint64_t count = end.field(10, 2);
  uint64_t offset = end.field(16, 4);
  constexpr size_t kLocatorBytes = 20;
  if (end_at >= kLocatorBytes && file.substr(end_at - kLocatorBytes).starts_with(kZip64Locator)) {
    const Record locator(file, end_at - kLocatorBytes, kZip64Locator, kLocatorBytes);
    const Record end64(file, locator.field(8, 8), kZip64DirectoryEnd, 56);
    count = end64.field(32, 8);
    offset = end64.field(48, 8);
  }

  std::vector<Member> members;
  while (members.size() < count) {
    const Record entry(file, offset, kDirectoryEntry, 46);
    Member member{.name = bytes_at(file, entry.end(), entry.field(28, 2), "a name"),
                  .encrypted = (entry.field(8, 2) & 1) != 0,
                  .method = entry.field(10, 2),
                  .checksum = entry.field(16, 4),
                  .packed_size = entry.field(20, 4),
                  .size = entry.field(24, 4),
                  .offset = entry.field(42, 4)};
    const uint64_t extra_at = entry.end() + member.name.size();
    read_zip64_fields(bytes_at(file, extra_at, entry.field(30, 2), "a field"), member);
    members.push_back(member);
    offset = extra_at + entry.field(30, 2) + entry.field(32, 2);
  }
  return members;
}

#ifdef SOFTLANE_HAS_ZLIB

// Memory grows with what really comes out, never with what the directory claims.
std::string inflated(std::string_view packed, uint64_t claimed_size) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);

  constexpr size_t kStep = size_t{1} << 16;
  std::string data;
  int status = Z_OK;
  while (status == Z_OK && data.size() <= claimed_size) {
    const size_t offered = std::min(packed.size(), kStep);
    data.resize(data.size() + kStep);
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(&data[data.size() - kStep]);
    stream.avail_out = kStep;
    status = inflate(&stream, Z_NO_FLUSH);
    packed.remove_prefix(offered - stream.avail_in);
    data.resize(data.size() - stream.avail_out);
  }
  if (status != Z_STREAM_END) fail("is damaged: its compressed data cannot be unpacked");
  return data;
}

bool has_checksum(std::string_view data, uint64_t checksum) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(data.data()), data.size()) == checksum;
}

#else

std::string inflated(std::string_view /*packed*/, uint64_t /*claimed_size*/) {
  fail("is compressed, and this softlane was built without zlib; save it with numpy.savez");
}

bool has_checksum(std::string_view /*data*/, uint64_t /*checksum*/) { return true; }

#endif

Array read_member(std::string_view file, const Member& member) {
  if (member.encrypted) fail("is encrypted");
  const Record header(file, member.offset, kLocalHeader, 30);
  const uint64_t data_at = header.end() + header.field(26, 2) + header.field(28, 2);
  std::string_view data = bytes_at(file, data_at, member.packed_size, "the array");
  std::string unpacked;
  if (member.method == kDeflated) {
    unpacked = inflated(data, member.size);
    data = unpacked;
  } else if (member.method != kStored) {
    fail("uses ZIP compression method ", member.method, "; save it with numpy.savez_compressed");
  }
  if (data.size() != member.size) {
    fail("is damaged: the directory claims ", member.size, " bytes, but there are ", data.size());
  }
  if (!has_checksum(data, member.checksum)) fail("is damaged: its checksum is wrong");
  return parse_npy(data);
}

}  // namespace

bool is_zip(std::string_view file) {
  return file.starts_with(kLocalHeader) || file.starts_with(kDirectoryEnd);
}

Array parse_npz(std::string_view file, const Choice& choice) {
  constexpr std::string_view kSuffix = ".npy";
  std::vector<Member> arrays;
  std::vector<std::string> names;
  for (const Member& member : read_directory(file)) {
    if (member.name.ends_with("/data.pkl")) {
      fail("is a pickle from torch.save, which is never loaded; use safetensors or numpy.save");
    }
    if (is_one_of(member.name, {"xl/workbook.xml", "content.xml"})) {
      fail("is a spreadsheet; save the sheet as CSV");
    }
    if (!member.name.ends_with(kSuffix)) continue;
    arrays.push_back(member);
    names.emplace_back(member.name.substr(0, member.name.size() - kSuffix.size()));
  }
  const size_t chosen = choose(names, choice);
  return at_place("array " + quote(names[chosen]),
                  [&] { return read_member(file, arrays[chosen]); });
}

}  // namespace softlane::cli
