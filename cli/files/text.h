// Text files as editors and spreadsheets save them: encodings, line ends and quoted cells.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace softlane::cli {

// What to do about bytes that are not UTF-8.
enum class OtherEncoding { kRefuse, kAssumeLatin1 };

// UTF-8, from UTF-8 with or without a byte-order mark, or from UTF-16 with one.
std::string decode_text(std::string_view file, OtherEncoding other);

inline constexpr char32_t kNotUtf8 = 0xFFFFFFFF;

// Removes the first character of `text` and returns it; or removes one byte, and returns kNotUtf8.
char32_t take_character(std::string_view& text);
void append_character(std::string& text, char32_t character);

// Lines end in LF, CRLF or CR, and the last need not.
std::vector<std::string_view> split_lines(std::string_view text);

// Trimmed cells without their CSV quotes. A separator of ' ' means any run of spaces and tabs.
std::vector<std::string> split_cells(std::string_view line, char separator);

// Without white space, no-break spaces included, at either end.
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices);

// Without what a terminal would act on, or could not decode.
std::string printable(std::string_view text);

// A short, printable excerpt in quotes, for a message.
std::string quote(std::string_view text);

}  // namespace softlane::cli
