// Writes a run's files, all or none. Each goes to a temporary file beside its place, and only
// when all are complete are they renamed, so a full disk or an interrupt leaves old files whole.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/files/array.h"

namespace softlane::cli {

bool is_standard_output(const std::string& path);

// Fails unless each of the paths that are not empty can be written, and no two are one file.
// It lets a run fail before its work.
void check_output_paths(const std::vector<std::string>& paths);

// Fails unless the path's format can hold an array of that shape.
void check_array_format(const std::string& path, const Shape& shape);

// One may exist at a time. A path of "-" is the standard output.
class OutputFiles {
 public:
  OutputFiles();
  OutputFiles(const OutputFiles&) = delete;
  OutputFiles& operator=(const OutputFiles&) = delete;
  ~OutputFiles();

  void add(const std::string& path, std::string_view head, std::string_view rest = {});
  // An F32 array: text for "-", .csv, .tsv and .txt, and otherwise .npy.
  void add_array(const std::string& path, const Array& array);
  void commit();

 private:
  struct Staged {
    std::string path;
    std::string temporary;
  };
  struct Stream {
    std::string path;
    std::string contents;
  };
  std::vector<Staged> staged_;
  std::vector<Stream> streams_;  // pipes and devices, which cannot be replaced
};

}  // namespace softlane::cli
