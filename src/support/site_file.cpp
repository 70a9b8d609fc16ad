#include "support/site_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "support/system.h"
#include "support/text.h"

namespace ibnem {
namespace {

constexpr std::size_t kLargestFile = 1 << 20;

// What PowerShell's ">" writes. If it cannot be converted it stays, and each line gets a warning.
void convert_utf16(std::string& bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return;
  std::string converted(2 * bytes.size(), '\0');
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) return;
  char* from = bytes.data();
  char* to = converted.data();
  std::size_t unread = bytes.size();
  std::size_t room = converted.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread == 0) bytes.assign(converted.data(), to);
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

// Undoes what editors and pasting from a web page do to plain text.
void normalize(std::string& text) {
  convert_utf16(text);
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kReplacements{{
      {"\r\n", "\n"},
      {"\r", "\n"},
      {"\t", " "},
      {"\ufeff", ""},
      {"\u00a0", " "},
      {"\u201c", "\""},
      {"\u201d", "\""},
      {"\u2018", "'"},
      {"\u2019", "'"},
  }};
  for (const auto& [from, to] : kReplacements) replace_all(text, from, to);
}

bool is_blank_or_comment(std::string_view text) {
  text = trim(text);
  return text.empty() || text.front() == '#' || text.front() == ';';
}

// `text` is all that follows the equals sign.
Result<std::string> parse_value(std::string_view text) {
  std::string_view value = trim(text);
  const char quote = value.empty() ? '\0' : value.front();
  if (quote == '"' || quote == '\'') {
    const auto end = value.find(quote, 1);
    if (end == std::string_view::npos) return Error{"its quote is not closed"};
    if (!is_blank_or_comment(value.substr(end + 1))) return Error{"text follows its closing quote"};
    value = value.substr(1, end - 1);
  } else {
    value = text.substr(0, std::min(text.find(" #"), text.find(" ;")));
  }
  if (quote != '\'' && value.find('$') != std::string_view::npos) {
    return Error{"$ is not expanded here; write the value out, or put it in single quotes"};
  }
  return std::string(trim(value));
}

Result<Assignment> parse_line(std::string_view line) {
  if (lower_case(line).starts_with("export ")) line.remove_prefix(line.find(' '));
  const auto equals = line.find('=');
  const std::string_view name = trim(line.substr(0, equals));
  if (equals == std::string_view::npos || name.empty() || name.find(' ') != name.npos) {
    return Error{"a line must read NAME=VALUE, or begin with #"};
  }
  auto value = parse_value(line.substr(equals + 1));
  if (!value) return value.error();
  return Assignment{std::string(name), std::move(*value)};
}

}  // namespace

SiteFile parse_site_file(std::string_view path, std::string bytes) {
  normalize(bytes);
  SiteFile file;
  std::string_view rest = bytes;
  for (unsigned number = 1; !rest.empty(); ++number) {
    const auto end = std::min(rest.find('\n'), rest.size());
    const std::string_view line = trim(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
    if (is_blank_or_comment(line)) continue;
    const std::string place = concat(path, ":", number);
    if (auto assignment = parse_line(line)) {
      assignment->place = place;
      file.assignments.push_back(std::move(*assignment));
    } else {
      file.warnings.push_back(concat("ignores ", place, ": ", assignment.error().message, "."));
    }
  }
  return file;
}

Result<SiteFile> read_site_file(const std::string& path) {
  const auto unreadable = [&path](std::string_view cause) {
    return Error{concat("cannot read the site file ", path, ": ", cause, ".")};
  };
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return unreadable(describe_errno(errno));
  std::string bytes;
  std::array<char, 4096> block{};
  while (bytes.size() <= kLargestFile) {
    const ssize_t count = read(fd.get(), block.data(), block.size());
    if (count == 0) return parse_site_file(path, std::move(bytes));
    if (count < 0 && errno != EINTR) return unreadable(describe_errno(errno));
    if (count > 0) bytes.append(block.data(), count);
  }
  return unreadable(concat("it is longer than ", format_bytes(kLargestFile)));
}

}  // namespace ibnem
