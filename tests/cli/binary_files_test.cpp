// .npy, .npz and safetensors, on files that data/make.py had their own libraries write.
#include <cmath>
#include <numeric>

#include "cli/files/npy.h"
#include "support.h"

namespace softlane::cli {
namespace {

using namespace std::string_literals;

void expect_count_from(double first, const std::string& name) {
  std::vector<double> expected(24);
  std::iota(expected.begin(), expected.end(), first);
  const Array array = load(kData + name);
  EXPECT_EQ(array.shape(), (Shape{2, 3, 4})) << name;
  EXPECT_EQ(values(array), expected) << name;
}

std::string refusal(std::string_view file, const char* extension = "") {
  Notes notes;
  return failure_of([&] { parse_array(file, extension, {"q"}, {}, notes); });
}

std::string npy(const std::string& shape, size_t data_bytes) {
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + "}";
  return join(kNpyMagic, "\1\0"s, static_cast<char>(header.size()), '\0', header,
              std::string(data_bytes, '\0'));
}

std::string safetensors(const std::string& entry) {
  const std::string header = "{\"q\":" + entry + "}";
  return join(static_cast<char>(header.size()), std::string(7, '\0'), header, "12345678");
}

TEST(BinaryFiles, ReadsEveryKindOfNpy) {
  for (const char* name : {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "big_endian_f2",
                           "big_endian_f8", "big_endian_i2", "fortran", "version2", "version3"}) {
    expect_count_from(-12, name + ".npy"s);
  }
  expect_count_from(0, "u1.npy");
  expect_count_from(0, "u8.npy");
  const Array truths = load(kData + "bool.npy"s);
  ASSERT_EQ(truths.dtype(), SOFTLANE_BOOL);
  for (int64_t i = 0; i < 24; ++i) EXPECT_EQ(truths[i], i % 3 == 0 ? 1 : 0);
}

TEST(BinaryFiles, ReadsScalarsEmptyArraysAndPython2Shapes) {
  EXPECT_EQ(parse_npy(npy("()", 4)).size(), 1);
  EXPECT_EQ(parse_npy(npy("(0, 5)", 0)).shape(), (Shape{0, 5}));
  EXPECT_EQ(parse_npy(npy("(2L, 1L)", 8)).shape(), (Shape{2, 1}));
}

TEST(BinaryFiles, TakesTheNamedArrayOrTheOnlyOne) {
  for (const std::string name : {"stored.npz", "zip64.npz", "tensors.safetensors"}) {
    expect_count_from(-12, name);
    expect_count_from(0, name + ":k");
    EXPECT_TRUE(mentions(failure_of([&] { load(kData + name, "x"); }), "no array named 'x'"));
  }
  expect_count_from(-12, "unnamed.npz");
  expect_count_from(-12, "tensors.safetensors:layer.0:v");
  EXPECT_EQ(load(kData + "tensors.safetensors"s).dtype(), SOFTLANE_BF16);
  EXPECT_TRUE(mentions(failure_of([] { load(kData + "unnamed.npz:q"s); }), "it holds 'arr_0'"));
}

TEST(BinaryFiles, UnpacksAndChecksArchives) {
  std::string file = contents(kData + "compressed.npz"s);
#ifdef SOFTLANE_HAS_ZLIB
  expect_count_from(-12, "compressed.npz");
  expect_count_from(0, "compressed.npz:k");
  file.replace(file.find("PK\1\2") + 24, 4, "\xFE\xFF\xFF\xFF");  // the unpacked size
  EXPECT_TRUE(mentions(refusal(file), "claims 4294967294 bytes"));
  file = contents(kData + "stored.npz"s);
  file[file.find(kNpyMagic) + 130] ^= 1;
  EXPECT_TRUE(mentions(refusal(file), "array 'q': is damaged: its checksum is wrong"));
#else
  EXPECT_TRUE(mentions(refusal(file), "built without zlib"));
#endif
}

TEST(BinaryFiles, RefusesWhatIsNotNumbers) {
  EXPECT_TRUE(mentions(refusal(contents(kData + "objects.npy"s)), "pickled"));
  EXPECT_TRUE(mentions(refusal(contents(kData + "array.pickle"s), ".npy"), "pickle"));
  EXPECT_TRUE(mentions(refusal(contents(kData + "complex.npy"s)), "'<c8'"));
  EXPECT_TRUE(mentions(refusal(contents(kData + "records.npy"s)), "named fields"));
  EXPECT_TRUE(mentions(refusal(contents(kData + "bfloat16.npy"s)), "bfloat16"));
  EXPECT_TRUE(mentions(refusal("<html>404</html>", ".npy"), "does not begin as a .npy"));
  EXPECT_TRUE(mentions(refusal("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"));
}

// These sizes cannot be allocated, so trying would throw something other than a Failure.
TEST(BinaryFiles, RefusesHeadersThatClaimTooMuch) {
  EXPECT_TRUE(mentions(refusal(npy("(100000000, 100000000)", 8)), "but there are 8"));
  EXPECT_TRUE(mentions(refusal(npy("(4294967296, 4294967296)", 0)), "no array has the shape"));
  EXPECT_TRUE(mentions(refusal(npy("(-1,)", 4)), "no array has the shape"));
  EXPECT_TRUE(mentions(refusal(npy("(1,1,1,1,1,1,1,1,1)", 4)), "9 axes"));
  EXPECT_TRUE(mentions(refusal(npy("(1,)", 8)), "needs 4 bytes"));
  const auto tensor = [](const char* shape, const char* offsets) {
    return refusal(safetensors(
        join(R"({"dtype":"F32","shape":)", shape, R"(,"data_offsets":)", offsets, "}")));
  };
  EXPECT_EQ(tensor("[2]", "[0,8]"), "accepted");
  EXPECT_TRUE(mentions(tensor("[10000000000000000]", "[0,8]"), "but there are 8"));
  EXPECT_TRUE(mentions(tensor("[10000000000000000]", "[0,40000000000000000]"), "cut short"));
  EXPECT_TRUE(mentions(tensor("[2]", "[8,0]"), "not a range"));
  EXPECT_TRUE(mentions(tensor("[2.5]", "[0,8]"), "not a size"));
}

TEST(BinaryFiles, RefusesAFileCutAtAnyByte) {
  for (const std::string name : {"f4.npy", "version3.npy", "zip64.npz", "compressed.npz"}) {
    const std::string file = contents(kData + name);
    for (size_t size = 0; size < file.size(); ++size) {
      ASSERT_NE(refusal(file.substr(0, size), ".npy"), "accepted") << name << ' ' << size;
    }
  }
}

TEST(BinaryFiles, WritesAnAlignedHeader) {
  for (const Shape& shape : {Shape{}, Shape{3}, Shape{1, 2, 1, 2, 1, 2, 1, 1000}}) {
    const std::string header = npy_header(shape);
    EXPECT_EQ(header.size() % 64, 0);
    EXPECT_EQ(parse_npy(header + std::string(Array(shape).bytes())).shape(), shape);
  }
}

TEST(Array, RoundsToSmallFloats) {
  const std::vector<double> exact{65504, -0x1p-24, 0x1p-14, 1 + 0x1p-10, HUGE_VAL};
  EXPECT_EQ(values(Array({5}, exact, SOFTLANE_F16)), exact);
  EXPECT_EQ(values(Array({3}, {1 + 0x1p-11, 1 + 0x3p-11, 65520}, SOFTLANE_F16)),
            (std::vector<double>{1, 1 + 0x1p-9, HUGE_VAL}));
  EXPECT_EQ(values(Array({2}, {1 + 0x1p-8, -1 - 0x3p-8}, SOFTLANE_BF16)),
            (std::vector<double>{1, -1 - 0x1p-6}));
}

}  // namespace
}  // namespace softlane::cli
