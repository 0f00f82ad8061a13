#include "cli/files/safetensors.h"

#include <array>
#include <nlohmann/json.hpp>

#include "cli/files/failure.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthBytes = 8;

RawLayout layout_for(const std::string& dtype) {
  using enum ElementKind;
  struct Type {
    std::string_view name;
    ElementKind kind;
    int bytes;
  };
  static constexpr std::array<Type, 13> kTypes{{{"F16", kFloat, 2},
                                                {"F32", kFloat, 4},
                                                {"F64", kFloat, 8},
                                                {"BF16", kBfloat, 2},
                                                {"I8", kSigned, 1},
                                                {"I16", kSigned, 2},
                                                {"I32", kSigned, 4},
                                                {"I64", kSigned, 8},
                                                {"U8", kUnsigned, 1},
                                                {"U16", kUnsigned, 2},
                                                {"U32", kUnsigned, 4},
                                                {"U64", kUnsigned, 8},
                                                {"BOOL", kBool, 1}}};
  for (const Type& type : kTypes) {
    if (type.name == dtype) return {.kind = type.kind, .element_bytes = type.bytes};
  }
  fail("has the element type ", quote(dtype), "; save it as F32, F16, BF16, F64, integer or BOOL");
}

Shape sizes_in(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) fail("the header gives no list for '", key, "'");
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) {
      fail("the header's '", key, "' holds something that is not a size");
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

Array read_tensor(const Json& entry, std::string_view data) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) fail("the header gives no 'dtype'");
  RawLayout layout = layout_for(dtype->get<std::string>());
  layout.shape = sizes_in(entry, "shape");
  const Shape range = sizes_in(entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) fail("the header's 'data_offsets' is not a range");
  return decode_elements(bytes_at(data, range[0], range[1] - range[0], "the data"), layout);
}

}  // namespace

bool looks_like_safetensors(std::string_view file) {
  return file.size() > kLengthBytes && file.substr(5, 4) == std::string_view("\0\0\0{", 4);
}

Array parse_safetensors(std::string_view file, const Choice& choice) {
  constexpr size_t kLongestHeader = 100'000'000;  // the format's own limit
  const uint64_t length = little_endian(bytes_at(file, 0, kLengthBytes, "the header"));
  const std::string_view text = bytes_at(file, kLengthBytes, length, "the header");
  if (length > kLongestHeader) fail("its header is longer than ", kLongestHeader, " bytes");
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("is damaged: its header is not a JSON object");

  std::vector<std::string> names;
  for (const auto& item : header.items()) {
    if (item.key() != "__metadata__") names.push_back(item.key());
  }
  const std::string& name = names[choose(names, choice)];
  return at_place("array " + quote(name),
                  [&] { return read_tensor(header[name], file.substr(kLengthBytes + length)); });
}

}  // namespace softlane::cli
