// Matrices and tokens as people, spreadsheets and scripts save them.
#include <cmath>

#include "support.h"

namespace softlane::cli {
namespace {

Array table(std::string_view file, char decimal = 0) {
  Notes notes;
  return parse_table(file, {.decimal = decimal}, notes);
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Table, EverySpellingGivesTheSameMatrix) {
  const std::vector<std::string> files{
      "1.5,-2,3\n0.25,5,1234.5\n",
      "1.5, -2, 3,\r\n.25, +5., 1.2345E3,",
      "1.5,\t-2,\t3\r0.25,\t5,\t1234.5\r",
      "  1.5   -2\t3 # first\n\n# second\n 0.25  5\t1234.5  \n\n",
      "1.5\t-2\t3\n0.25\t5\t1,234.5\n",
      "1,5;-2;3\n0,25;5;1234,5\n",
      "1,5\t-2\t3\n0,25\t5\t1.234,5\n",
      "1,5 -2 3\n0,25 5 1234,5\n",
      "\"1,5\",-2,3\n\"0,25\",5,\"1\u202F234,5\"\n",
      "\"1.5\",\"-2\",\"3\"\n\"0.25\",\"5\",\"1,234.5\"\n",
      "\uFEFFsep=;\r\n1.5;\u22122;\uFF13\r\n;;\r\n0.25;5;1'234.5\r\n;;\r\n",
      "Scores, layer 3; head 2\n\nx1,x2,x3\n1.5,-2,3\n0.25,5,1234.5\n",
      "2024 results\nExported,2024-01-05,\na,b,c\n1.5,-2,3\n0.25,5,1234.5\n",
      "a,b,c\n-,kg,-\n1.5,-2,3\n0.25,5,1234.5\n",
      "Layer 3 scores\n1.5 -2 3\n0.25 5 1234.5\n",
      "Gr\366\337e;;\n1,5;-2;3\n0,25;5;1234,5\n",
      ",0,1,2\n0,1.5,-2,3\n1,0.25,5,1234.5\n",
      "\"\",\"V1\",\"V2\",\"V3\"\n\"the\",1.5,-2,3\n\"cat\",0.25,5,1234.5\n",
      ",,,\n,1.5,-2,3\n,0.25,5,1234.5\n",
      "| a | b | c |\n|---|--:|---|\n| 1.5 | -2 | 3 |\n| 0.25 | 5 | 1234.5 |\n",
      utf16(u"\uFEFF1.5\t-2\t3\r\n0.25\t5\t1234.5\r\n", false),
      utf16(u"\uFEFF1.5,-2,3\n0.25,5,1234.5", true)};
  for (const std::string& file : files) {
    Array array;
    EXPECT_EQ(failure_of([&] { array = table(file); }), "accepted") << file;
    EXPECT_EQ(array.shape(), (Shape{2, 3})) << file;
    EXPECT_EQ(values(array), (std::vector<double>{1.5, -2, 3, 0.25, 5, 1234.5})) << file;
  }
}

TEST(Table, NamesTheCauseAndThePlace) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"\n\n", "holds no numbers"},
      {"a,b\n", "holds no row of numbers"},
      {"1,2,3\n\n4,5\n", "line 3: has 2 cells, but line 1 has 3"},
      {"1,2,3\n4,,6\n", "line 2, column 2: is empty"},
      {"1\t2\t3\n4\t\t6\n", "line 2, column 2: is empty"},
      {"1,2,3\n4,5,6x\n", "line 2, column 3: '6x' is not a number"},
      {"1,2,3\nTotal,7,9\n", "line 2, column 1: 'Total'"},
      {"1 2\n3 1e999\n", "line 2, column 2: '1e999'"},
      {"1 2\n3 0x10\n", "line 2, column 2: '0x10'"},
      {"true,false\ntrue,2\n", "line 2, column 2: '2' is not true or false"},
      // A damaged first row is not a header.
      {"1,oops,3\n4,5,6\n", "line 1, column 2: 'oops'"},
      {"oops,2,3\n4,5,6\n", "line 1, column 1: 'oops'"},
      {"N/A,N/A,3\n4,5,6\n", "line 1, column 1: 'N/A'"},
      {"#N/A,2,3\n4,5,6\n", "line 1, column 1: '#N/A'"},
      {",2,3\n4,5,6\n", "line 1, column 1: is empty"},
      {"1kg,2kg\n4,5\n", "line 1, column 1: '1kg'"},
      {"1 2 3 oops\n4 5 6\n", "line 2: has 3 cells"},
      // These could be read in two ways.
      {"1,234\t2\n3\t4\n", "line 1, column 1: '1,234' may have decimals or thousands"},
      {"0,5;1.234\n", "line 1, column 2: '1.234' may have decimals or thousands"},
      {"1,5, 2,25\n", "line 1: commas seem to mark both"},
      {"0,5;0.5\n", "line 1, column 2: '0.5' does not fit"},
      {"1,5\n0,05\n", "line 2, column 2: '05' has a leading zero"},
      {"0,1,2\n0.5,1.5,2.5\n", "line 1: may be the column numbers"}};
  for (const auto& [file, message] : cases) {
    EXPECT_TRUE(mentions(failure_of([file = file] { table(file); }), message)) << file;
  }
}

TEST(Table, TheDecimalOptionSettlesDoubt) {
  EXPECT_EQ(values(table("1,234\t2", '.')), (std::vector<double>{1234, 2}));
  EXPECT_EQ(values(table("1,234\t2", ',')), (std::vector<double>{1.234, 2}));
  EXPECT_EQ(values(table("1,5\n0,05\n", ',')), (std::vector<double>{1.5, 0.05}));
  Notes notes;
  EXPECT_EQ(parse_table("1,0\n0,1\n", {}, notes).shape(), (Shape{2, 2}));
  EXPECT_TRUE(notes.empty());
  EXPECT_EQ(parse_table("1,5\n2,25\n", {}, notes).shape(), (Shape{2, 2}));
  EXPECT_EQ(notes.size(), 1);
}

TEST(Table, WhatIsWrittenIsNeverTakenForAHeader) {
  const Array weights({2, 2}, {0, 1, 0.5, 0.5});
  EXPECT_EQ(values(table(format_table(weights, ','))), values(weights));
}

TEST(Table, HasTheTypeThatItsCellsShow) {
  EXPECT_EQ(table("TRUE False").dtype(), SOFTLANE_BOOL);
  EXPECT_EQ(values(table("TRUE False")), (std::vector<double>{1, 0}));
  EXPECT_EQ(table("1.000e+00 0").dtype(), SOFTLANE_I64);
  EXPECT_EQ(values(table("-Inf,0,\u221E")), (std::vector<double>{-HUGE_VAL, 0, HUGE_VAL}));
  EXPECT_TRUE(std::isnan(table("NaN 1")[0]));
}

TEST(Tokens, EverySpellingGivesTheSameTokens) {
  const std::vector<std::string> files{"[CLS]\n\u732B\n\U0001F600\n",
                                       "\uFEFF[CLS]\r\n\u732B\r\n\U0001F600",
                                       "\n[CLS]\n\n\u732B\n \n\U0001F600\n\n\n",
                                       "Token\n[CLS]\n\u732B\n\U0001F600\n",
                                       "[CLS] \u732B \U0001F600\n",
                                       "[CLS], \u732B, \U0001F600\n",
                                       "[CLS]\t\u732B\t\U0001F600\n",
                                       R"([ "[CLS]", "\u732b", "\ud83d\ude00" ])",
                                       "['[CLS]', '\u732B',\n '\\U0001f600']\n",
                                       utf16(u"\uFEFF[CLS]\r\n\u732B\r\n\U0001F600\r\n", false)};
  for (const std::string& file : files) {
    EXPECT_EQ(parse_tokens(file, 3, false), (Tokens{"[CLS]", "\u732B", "\U0001F600"})) << file;
  }
}

TEST(Tokens, PunctuationAndBlanksAreTokensToo) {
  EXPECT_EQ(parse_tokens("[\n\",\"\n \n#\n]\n", 5, false), (Tokens{"[", "\",\"", " ", "#", "]"}));
  EXPECT_EQ(parse_tokens("a , b\n", 3, false), (Tokens{"a", ",", "b"}));
  EXPECT_EQ(parse_tokens("a\n\",\"\n\"\"\"\"\n", 3, true), (Tokens{"a", ",", "\""}));
}

TEST(Tokens, NamesTheCause) {
  EXPECT_TRUE(mentions(failure_of([] { parse_tokens("a\nb\n", 3, false); }), "2 tokens, but 3"));
  EXPECT_TRUE(
      mentions(failure_of([] { parse_tokens("a\ncaf\xE9\n", 2, false); }), "line 2: is not UTF-8"));
}

}  // namespace
}  // namespace softlane::cli
