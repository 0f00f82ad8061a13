#include "cli/files/input.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "cli/files/descriptor.h"
#include "cli/files/failure.h"
#include "cli/files/npy.h"
#include "cli/files/npz.h"
#include "cli/files/safetensors.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

// Text takes some tens of times its size to parse, and is meant for small matrices.
constexpr size_t kLongestText = size_t{64} << 20;

// A file's bytes. They are mapped if possible, so one tensor of a large model costs only itself.
class Contents {
 public:
  explicit Contents(const std::string& path) {
    const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY));
    struct stat status {};
    // A script may have read the start of the standard input already.
    const bool at_start = lseek(file.get(), 0, SEEK_CUR) == 0;
    if (at_start && fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size > 0) {
      mapping_ = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    }
    if (mapping_ != MAP_FAILED) {
      bytes_ = {static_cast<const char*>(mapping_), static_cast<size_t>(status.st_size)};
      return;
    }
    std::array<char, 1 << 16> block{};
    while (const ssize_t size = read(file.get(), block.data(), block.size())) {
      if (size < 0) fail_with_errno();
      copy_.append(block.data(), size);
    }
    bytes_ = copy_;
  }
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents() {
    if (mapping_ != MAP_FAILED) munmap(mapping_, bytes_.size());
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  void* mapping_ = MAP_FAILED;
  std::string copy_;
  std::string_view bytes_;
};

std::string_view as_text(std::string_view file) {
  if (file.size() > kLongestText) {
    fail("is not .npy, .npz or safetensors, and text is read only up to ", kLongestText >> 20,
         " MiB");
  }
  return file;
}

void refuse_other_formats(std::string_view file, std::string_view extension) {
  if (file.empty()) fail("is empty");
  if (file.size() > 1 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5) {
    fail("is a Python pickle, which is never loaded; use numpy.save or safetensors");
  }
  if (file.starts_with("\x1F\x8B")) fail("is compressed with gzip; unpack it first");
  if (file.starts_with("version https://git-lfs")) fail("is a Git LFS pointer; run git lfs pull");
  if (is_one_of(extension, {".npy", ".npz"})) fail("does not begin as a ", extension, " file does");
}

bool exists(const std::string& path) { return path == "-" || access(path.c_str(), F_OK) == 0; }

}  // namespace

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

Array parse_array(std::string_view file, std::string_view extension, const Choice& choice,
                  const TableOptions& table, Notes& notes) {
  if (is_zip(file)) return parse_npz(file, choice);
  if (looks_like_safetensors(file)) return parse_safetensors(file, choice);
  const bool npy = file.starts_with(kNpyMagic);
  if (!npy) {
    refuse_other_formats(file, extension);
    if (extension == ".safetensors") return parse_safetensors(file, choice);
  }
  if (choice.required) {
    fail("is not an .npz or safetensors file, so it has no array named ", quote(choice.name));
  }
  return npy ? parse_npy(file) : parse_table(as_text(file), table, notes);
}

Array read_array(const std::string& source, const Choice& choice, const TableOptions& table,
                 Notes& notes) {
  // Both a path and a name may hold colons.
  size_t end = source.size();
  while (end > 0 && end != std::string::npos && !exists(source.substr(0, end))) {
    end = source.rfind(':', end - 1);
  }
  const bool named = end > 0 && end < source.size();
  const std::string path = named ? source.substr(0, end) : source;
  const Choice chosen = named ? Choice{source.substr(end + 1), true} : choice;

  Notes own_notes;
  Array array = at_place(path, [&] {
    return parse_array(Contents(path).bytes(), extension_of(path), chosen, table, own_notes);
  });
  for (const std::string& note : own_notes) notes.push_back(join(path, ": ", note));
  return array;
}

Tokens read_tokens(const std::string& path, size_t count) {
  return at_place(path, [&] {
    return parse_tokens(as_text(Contents(path).bytes()), count, extension_of(path) == ".csv");
  });
}

}  // namespace softlane::cli
