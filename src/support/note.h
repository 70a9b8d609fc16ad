#pragma once

#include <memory>
#include <string>

namespace ibnem {

// A text that is nearly always empty, and then takes only a pointer's room.
class Note {
 public:
  Note& operator=(std::string text) {
    text_ = text.empty() ? nullptr : std::make_unique<std::string>(std::move(text));
    return *this;
  }
  void clear() { text_.reset(); }

  [[nodiscard]] bool empty() const { return text_ == nullptr; }
  [[nodiscard]] const char* c_str() const { return empty() ? "" : text_->c_str(); }

 private:
  std::unique_ptr<std::string> text_;
};

}  // namespace ibnem
