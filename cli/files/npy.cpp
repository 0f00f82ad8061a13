#include "cli/files/npy.h"

#include <charconv>
#include <optional>

#include "cli/files/binary.h"
#include "cli/files/failure.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

// Reads the Python literal that a header is: {'descr': '<f4', 'fortran_order': False, 'shape': ()}
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view header) : rest_(header) {}

  bool accept(std::string_view token) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(quote(token));
  }

  // Calls read_item for each item up to `close`. A comma may follow the last.
  template <class ReadItem>
  void items(std::string_view close, const ReadItem& read_item) {
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char mark = accept("\"") ? '"' : '\'';
    if (mark == '\'') expect("'");
    const size_t end = rest_.find(mark);
    if (end == std::string_view::npos) fail_expecting("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape shape() {
    Shape sizes;
    expect("(");
    items(")", [&] {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc{}) fail_expecting("a size");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long integers
    });
    return sizes;
  }

 private:
  [[noreturn]] void fail_expecting(const std::string& what) const {
    fail("the .npy header is damaged: expected ", what, " at ", quote(rest_));
  }

  std::string_view rest_;
};

RawLayout layout_for(std::string_view descr) {
  std::string_view type = descr;
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  const auto with = [&](ElementKind kind) {
    return RawLayout{.kind = kind, .element_bytes = type[1] - '0', .big_endian = descr[0] == '>'};
  };
  if (is_one_of(type, {"f2", "f4", "f8"})) return with(ElementKind::kFloat);
  if (is_one_of(type, {"i1", "i2", "i4", "i8"})) return with(ElementKind::kSigned);
  if (is_one_of(type, {"u1", "u2", "u4", "u8"})) return with(ElementKind::kUnsigned);
  if (type == "b1") return with(ElementKind::kBool);
  if (type.starts_with('O')) {
    fail("holds pickled Python objects, which are never loaded; save a numeric array");
  }
  if (type == "V2") {
    fail("holds untyped 2-byte elements; NumPy saves bfloat16 so. Use safetensors or float32");
  }
  fail("has the element type ", quote(descr), "; save it as float16, 32 or 64, integer or bool");
}

RawLayout parse_header(std::string_view header) {
  HeaderReader reader(header);
  std::optional<RawLayout> layout;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  reader.expect("{");
  reader.items("}", [&] {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr") {
      if (reader.accept("[")) fail("holds records with named fields; save a plain numeric array");
      layout = layout_for(reader.string());
    } else if (key == "fortran_order") {
      fortran_order = reader.boolean();
    } else if (key == "shape") {
      shape = reader.shape();
    } else {
      fail("the .npy header has the unknown key ", quote(key));
    }
  });
  if (!layout || !fortran_order || !shape) {
    fail("the .npy header lacks one of 'descr', 'fortran_order' and 'shape'");
  }
  layout->shape = *shape;
  layout->column_major = *fortran_order;
  return *layout;
}

}  // namespace

Array parse_npy(std::string_view file) {
  if (!file.starts_with(kNpyMagic)) fail("does not begin as a .npy file does");
  const std::string_view version = bytes_at(file, kNpyMagic.size(), 2, "the version");
  const int major = static_cast<uint8_t>(version[0]);
  const int minor = static_cast<uint8_t>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    fail("is .npy version ", major, '.', minor, "; versions 1.0 to 3.0 can be read");
  }
  const size_t length_at = kNpyMagic.size() + version.size();
  const std::string_view length = bytes_at(file, length_at, major == 1 ? 2 : 4, "the header");
  const size_t header_at = length_at + length.size();
  const std::string_view header = bytes_at(file, header_at, little_endian(length), "the header");
  return decode_elements(file.substr(header_at + header.size()), parse_header(header));
}

std::string npy_header(const Shape& shape) {
  std::string text = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (const int64_t size : shape) text += join(size, ", ");
  text += "), }";

  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefixBytes = 10;
  text.append(kAlignment - 1 - (kPrefixBytes + text.size()) % kAlignment, ' ').push_back('\n');
  return join(kNpyMagic, '\1', '\0', static_cast<char>(text.size() % 256),
              static_cast<char>(text.size() / 256), text);
}

}  // namespace softlane::cli
