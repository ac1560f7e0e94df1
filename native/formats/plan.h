// What to take from each record, and in what form.
#pragma once

#include <unordered_map>

#include "formats/example.h"
#include "formats/keys.h"

namespace plait {

enum class Form {
  Fixed,   // exactly `count` values
  List,    // any multiple of `count` values
  Raw,     // one string of exactly `count` bytes
  RawList, // one string of any multiple of `count` bytes
  Labels,  // a multi-hot row of `count` floats
  Steps,   // a feature list whose steps each hold `count` values, or any number if that is 0
  Integer, // one string that spells an int64
  Real,    // one string that spells a float
};

struct Column {
  std::string key;
  Form form = Form::Fixed;
  Kind kind = Kind::None;
  size_t count = 1;
  std::string shape;                                 // as errors print it
  bool required = true;                              // otherwise a missing feature is the default, or empty
  std::vector<std::string> fallback;                 // the default: strings, or one block of numbers
  // Labels only. A class is found by its number and by its text.
  std::unordered_map<i64, u32> int_classes;
  KeyTable text_classes;
  std::vector<u32> text_class_numbers;
  std::string separator;

  // Whether every record gives `row_bytes` bytes, which go straight into the batch.
  bool dense() const { return form == Form::Raw || form == Form::Labels || form >= Form::Integer || (form == Form::Fixed && kind != Kind::Bytes); }
  size_t item_bytes() const { return form == Form::Raw || form == Form::RawList ? 1 : kind == Kind::Int || form == Form::Integer ? 8 : 4; }
  size_t row_bytes() const { return count * item_bytes(); }
  bool strings() const { return kind == Kind::Bytes && (form == Form::Fixed || form == Form::List || form == Form::Steps); }
};

class Plan {
 public:
  // A `closed` plan refuses a record that has values under a key it does not know. For a `bare` one a record is no
  // Example, but itself the one string or the packed numbers of the only key; or if `wrapped`, its Feature message.
  Plan(std::vector<Column> columns, bool closed, bool bare = false, bool wrapped = false)
      : columns(std::move(columns)), closed(closed), bare(bare || wrapped), wrapped(wrapped) {
    for (const Column& column : this->columns) {
      u32 slot = (column.form == Form::Steps ? list_keys : keys).add(column.key);
      targets.push_back({column.row_bytes(), slot, column.form == Form::Fixed && column.count == 1 ? column.kind : Kind::None});
    }
    keys.settle(), list_keys.settle();
  }

  // What is asked of a column for every record, kept close together.
  struct Target {
    size_t row_bytes;
    u32 slot;     // the number of its key
    Kind scalar;  // if it is one value
  };

  std::vector<Column> columns;
  std::vector<Target> targets;
  KeyTable keys, list_keys;
  bool closed, bare, wrapped;
};

}  // namespace plait
