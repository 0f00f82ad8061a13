#include "cli/files/output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <set>

#include "cli/files/descriptor.h"
#include "cli/files/input.h"
#include "cli/files/npy.h"
#include "cli/files/table.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 8;

// The temporary files, where a signal handler can read them.
std::array<std::atomic<const char*>, kMostFiles> temporaries;

void remove_temporaries() {
  for (std::atomic<const char*>& temporary : temporaries) {
    if (const char* path = temporary.exchange(nullptr)) unlink(path);
  }
}

void clean_up_and_stop(int signal) {
  remove_temporaries();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool is_stream(const std::string& path) {
  std::error_code missing;
  return is_standard_output(path) || fs::is_other(path, missing);
}

// The file that a write to `path` would change: links are followed, and not replaced.
fs::path destination(const std::string& path) {
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks && fs::is_symlink(target, error); ++i) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  target = fs::weakly_canonical(target, error);
  if (error) fail(error.message());
  return target;
}

void write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.get(), bytes.data(), bytes.size());
    if (written < 0) fail_with_errno();
    bytes.remove_prefix(written);
  }
}

mode_t permissions_for(const std::string& path) {
  struct stat old {};
  if (stat(path.c_str(), &old) == 0) return old.st_mode & 0777;
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

// 0 if the path is not for text.
char separator_for(const std::string& path) {
  const std::string extension = extension_of(path);
  if (extension == ".csv") return ',';
  if (extension == ".tsv") return '\t';
  return extension == ".txt" || path == "-" ? ' ' : '\0';
}

}  // namespace

// What /dev/stdout leads to may be a regular file, but the shell has opened it for us.
bool is_standard_output(const std::string& path) { return is_one_of(path, {"-", "/dev/stdout"}); }

void check_output_paths(const std::vector<std::string>& paths) {
  std::set<fs::path> seen;
  for (const std::string& path : paths) {
    if (path.empty() || is_stream(path)) continue;
    at_place(path, [&] {
      const fs::path target = destination(path);
      if (fs::is_directory(target) || !target.has_filename()) fail("is a folder");
      if (!seen.insert(target).second) fail("is named for two outputs");
      if (access(target.parent_path().c_str(), W_OK) != 0) fail_with_errno();
      if (fs::exists(target) && access(target.c_str(), W_OK) != 0) fail_with_errno();
    });
  }
}

void check_array_format(const std::string& path, const Shape& shape) {
  if (is_one_of(extension_of(path), {".npz", ".safetensors", ".pt", ".xlsx", ".json", ".svg"})) {
    fail(path, ": arrays are written as .npy, .csv, .tsv or .txt");
  }
  if (path != "-" && separator_for(path) != 0 && shape.size() > 2) {
    fail(path, ": text holds one matrix, but the shape is ", to_text(shape), "; write a .npy file");
  }
}

OutputFiles::OutputFiles() {
  staged_.reserve(kMostFiles);  // so that the names never move
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
    if (std::signal(signal, clean_up_and_stop) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // the write then fails, as on a full disk
}

OutputFiles::~OutputFiles() { remove_temporaries(); }

void OutputFiles::add(const std::string& path, std::string_view head, std::string_view rest) {
  if (is_stream(path)) return streams_.push_back({path, std::string(head).append(rest)});
  at_place(path, [&] {
    const fs::path target = destination(path);
    std::atomic<const char*>& registered = temporaries.at(staged_.size());
    staged_.push_back({target.string(), (target.parent_path() / ".softlane-XXXXXX").string()});
    // Registered first, so that there is no moment when an interrupt would leave it behind.
    registered = staged_.back().temporary.c_str();
    const Descriptor file(mkstemp(staged_.back().temporary.data()));
    fchmod(file.get(), permissions_for(path));  // some file systems keep none
    write_all(file, head);
    write_all(file, rest);
    if (fsync(file.get()) != 0) fail_with_errno();
  });
}

void OutputFiles::add_array(const std::string& path, const Array& array) {
  if (const char separator = separator_for(path)) return add(path, format_table(array, separator));
  add(path, npy_header(array.shape()), array.bytes());
}

void OutputFiles::commit() {
  for (const Stream& stream : streams_) {
    const bool standard = is_standard_output(stream.path);
    at_place(standard ? "the standard output" : stream.path, [&] {
      const Descriptor file(standard ? dup(STDOUT_FILENO) : open(stream.path.c_str(), O_WRONLY));
      write_all(file, stream.contents);
    });
  }
  for (size_t i = 0; i < staged_.size(); ++i) {
    at_place(staged_[i].path, [&] {
      if (std::rename(staged_[i].temporary.c_str(), staged_[i].path.c_str()) != 0)
        fail_with_errno();
    });
    temporaries[i] = nullptr;
  }
}

}  // namespace softlane::cli
