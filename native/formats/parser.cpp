#include "formats/parser.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <sstream>

#include "runtime/copy.h"

namespace plait {
namespace {

using std::to_string;

// Messages go on from the feature's name.
[[noreturn]] void refuse(const std::string& key, const std::string& reason) {
  DataError error(DataError::Parse, reason);
  error.feature = key;
  throw error;
}

std::string counted(size_t count, Kind kind) {
  const char* noun = kind == Kind::Float ? " float" : kind == Kind::Int ? " integer" : " string";
  return to_string(count) + noun + (count == 1 ? "" : "s");
}

[[noreturn]] void refuse_missing(const Column& column) {
  const char* advice = column.form == Form::Fixed   ? " Give it a default_value, or use VarLenFeature."
                       : column.form == Form::Steps ? " Pass allow_missing=True to read it as no steps."
                                                    : "";
  refuse(column.key, std::string("is missing.") + advice);
}

[[noreturn]] void refuse_kind(const Column& column, Kind found) {
  refuse(column.key, std::string("holds ") + kind_name(found) + " values, but its spec asks for " +
                         (column.form == Form::Labels ? "integer or text labels" : kind_name(column.kind)) + ".");
}

[[noreturn]] void refuse_count(const Column& column, size_t count, const std::string& where = "") {
  refuse(column.key, "has " + counted(count, column.kind) + where + ", but shape " + column.shape + " needs " +
                         (column.form == Form::List ? "a multiple of " : "") + to_string(column.count) +
                         ". Use VarLenFeature if lengths differ.");
}

PLAIT_INLINE Bytes raw_string(const Column& column, const Values& values) {
  if (values.string_count != 1) refuse(column.key, "has " + counted(values.string_count, Kind::Bytes) + ", but RawFeature needs one.");
  Bytes raw = values.strings[0];
  if (column.form == Form::Raw ? raw.size != column.count : raw.size % column.count) {
    refuse(column.key, "has " + to_string(raw.size) + " bytes, but " + column.shape + " needs " +
                           (column.form == Form::Raw ? "" : "a multiple of ") + to_string(column.count) + ".");
  }
  return raw;
}

// Broken encodings are met below the level that knows the feature's name.
[[noreturn]] void rethrow_for(const Column& column, const DataError& error) {
  if (!error.feature.empty()) throw error;
  refuse(column.key, column.key.empty() ? error.what() : std::string("is ") + error.what());
}

std::string_view trimmed(std::string_view text) {
  size_t first = text.find_first_not_of(" \t\r\n");
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

const u8* read_number(const Column& column, Bytes string, u8* out) {
  std::string_view text = trimmed(string.text());
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  auto read = [&](auto number) {
    auto [stop, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
    return failure == std::errc() && stop == text.data() + text.size() ? std::optional(number) : std::nullopt;
  };
  if (column.form == Form::Integer) {
    if (auto number = read(i64())) return store(out, *number), out;
    refuse(column.key, "is not the text of an integer that int64 can hold.");
  }
#ifdef __cpp_lib_to_chars
  if (auto number = read(0.0)) return store(out, float(*number)), out;
#else
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  if (double number; stream >> number && stream.eof()) return store(out, float(number)), out;
#endif
  refuse(column.key, "is not the text of a number.");
}

}  // namespace

RecordParser::RecordParser(const Plan& plan)
    : plan_(plan), keys_(plan.keys), list_keys_(plan.list_keys), found_(plan.keys.size()), found_lists_(plan.list_keys.size()) {}

void RecordParser::open(Bytes record, size_t row) {
  record_ = record, row_ = row;
  if (plan_.bare) return;
  const u64 stamp = ++stamp_;
  each_entry(record, kContextField, [&](const Entry& entry) PLAIT_INLINE_LAMBDA {
    u32 slot = keys_.find(entry.key, record.end());
    if (PLAIT_LIKELY(slot != KeyTable::kMissing)) found_[slot].keep(entry, stamp);
    else if (plan_.closed) refuse_unknown({entry.key, entry.value, entry.pieces}, false);
  });
  if (found_lists_.empty() && !plan_.closed) return;
  each_entry(record, kListsField, [&](const Entry& entry) {
    u32 slot = list_keys_.find(entry.key, record.end());
    if (slot != KeyTable::kMissing) found_lists_[slot] = {entry, stamp};
    else if (plan_.closed) refuse_unknown(entry, true);
  });
}

void RecordParser::refuse_unknown(const Entry& entry, bool list) {
  bool typed = false;
  if (list) {
    entry.each_piece([&](Bytes steps) { wire::each(steps, 1, [&](Bytes step) { typed |= reader_.read({{}, step}).kind != Kind::None; }); });
  } else {
    typed = reader_.read(entry).kind != Kind::None;
  }
  if (typed) refuse(std::string(entry.key.text()), "is a key that the inferred spec does not have.");
}

PLAIT_INLINE Values RecordParser::values(size_t index) {
  const Found& found = found_[plan_.targets[index].slot];
  return PLAIT_LIKELY(found.stamp == stamp_) ? reader_.read(found.entry) : plan_.bare ? bare_values(index) : Values{};
}

Values RecordParser::bare_values(size_t index) {
  Kind kind = plan_.columns[index].kind;
  if (plan_.wrapped) return reader_.read({{}, record_});
  if (kind == Kind::Float && record_.size % 4) wire::malformed("a list of floats is cut short");
  return kind == Kind::Float || kind == Kind::Int ? Values{kind, record_} : Values{Kind::Bytes, {}, &record_, 1};
}

PLAIT_INLINE size_t RecordParser::ints(const Values& values, i64* out, size_t room) const {
  bool in_record = uintptr_t(values.packed.data) - uintptr_t(record_.data) < record_.size;
  const u8* readable = in_record ? record_.end() : values.packed.end();
  // Most lists hold one number.
  if (size_t size = values.packed.size; size - 1 < 8 && room && readable - values.packed.data >= 8) {
    u64 word = load<u64>(values.packed.data);
    if ((~word & kHighBits) << (64 - 8 * size) == u64(1) << 63) return *out = varint_in_word(word, size), 1;
  }
  return decode_ints(values.packed, readable, out, room);
}

PLAIT_INLINE const u8* RecordParser::dense_values(size_t index, u8* spare) {
  const Column& column = plan_.columns[index];
  if (column.form == Form::Labels) return multi_hot(index, values(index), reinterpret_cast<float*>(spare)), spare;
  const Values found = values(index);
  if (!PLAIT_LIKELY(found.kind == column.kind)) {
    if (found.kind != Kind::None) refuse_kind(column, found.kind);
    if (column.required) refuse_missing(column);
    return bytes_of(column.fallback[0]).data;
  }
  if (found.kind == Kind::Int) {
    size_t count = ints(found, reinterpret_cast<i64*>(spare), column.count);
    if (count != column.count) refuse_count(column, count);
    return spare;
  }
  if (found.kind == Kind::Bytes) return column.form == Form::Raw ? raw_string(column, found).data : read_number(column, found.strings[0], spare);
  if (found.packed.size != 4 * column.count) refuse_count(column, found.packed.size / 4);
  return found.packed.data;
}

const u8* RecordParser::dense(size_t index, u8* spare) {
  try {
    return dense_values(index, spare);
  } catch (const DataError& error) {
    rethrow_for(plan_.columns[index], error);
  }
}

void RecordParser::write_dense(u8* const* bases) {
  size_t index = 0;
  try {
    // Copies, which a store of bytes cannot change.
    const Plan::Target* const targets = plan_.targets.data();
    const Found* const all_found = found_.data();
    const u64 stamp = stamp_, row = row_;
    for (const size_t count = plan_.columns.size(); index < count; index++) {
      if (!bases[index]) continue;
      const auto [size, slot, scalar] = targets[index];
      u8* to = bases[index] + row * size;
      if (const Found& found = all_found[slot]; scalar != Kind::None && found.entry.short_kind == scalar && found.stamp == stamp) {
        // At least ten bytes of the record lie before the number, so the word that ends with it can be loaded.
        u64 word = load<u64>(found.entry.value.end() - 8), length = found.entry.value.size - 4;
        if (scalar == Kind::Float && length == 4) {
          store(to, u32(word >> 32));
          continue;
        }
        if (scalar == Kind::Int && length - 1 < 8 && ((word & kHighBits) ^ kHighBits >> 8) >> (64 - 8 * length) == 0) {
          store(to, varint_in_word(word >> (64 - 8 * length), length));
          continue;
        }
      }
      const u8* from = dense_values(index, to);
      if (from == to) continue;
      if (size == 4) store(to, load<u32>(from));
      else copy_row(to, from, size);
    }
  } catch (const DataError& error) {
    rethrow_for(plan_.columns[index], error);
  }
}

void RecordParser::multi_hot(size_t index, const Values& found, float* row) {
  const Column& column = plan_.columns[index];
  if (found.kind == Kind::Float) refuse_kind(column, found.kind);
  std::fill_n(row, column.count, 0.0f);
  bool any = false;
  auto set_number = [&](i64 label) {
    auto known = column.int_classes.find(label);
    if (known != column.int_classes.end()) row[known->second] = 1, any = true;
  };
  auto set_text = [&](std::string_view label) {
    for (std::string_view spelling : {label, trimmed(label)}) {
      u32 known = column.text_classes.find(bytes_of(spelling));
      if (known != KeyTable::kMissing) return void((row[column.text_class_numbers[known]] = 1, any = true));
    }
    label = trimmed(label);
    i64 number;
    auto [stop, failure] = std::from_chars(label.data(), label.data() + label.size(), number);
    if (failure == std::errc() && stop == label.data() + label.size()) set_number(number);
  };
  if (found.kind == Kind::Int) {
    labels_.resize(found.packed.size);
    labels_.resize(ints(found, labels_.data(), labels_.size()));
    std::for_each(labels_.begin(), labels_.end(), set_number);
  }
  for (size_t i = 0; i < found.string_count; i++) {
    std::string_view rest = found.strings[i].text();
    for (size_t cut; !column.separator.empty() && (cut = rest.find(column.separator)) != rest.npos;) {
      set_text(rest.substr(0, cut));
      rest.remove_prefix(cut + column.separator.size());
    }
    set_text(rest);
  }
  if (any) return;
  if (column.required) refuse(column.key, "has no label that is among the classes.");
  unlabelled.emplace_back(index, row_);
}

PLAIT_INLINE size_t RecordParser::append(const Values& found, Collected& out) {
  if (found.kind == Kind::Int) {
    size_t count = ints(found, reinterpret_cast<i64*>(out.numbers.room(8 * found.packed.size)), found.packed.size);
    out.numbers.resize(out.numbers.size() + 8 * count);
    return count;
  }
  out.numbers.append(found.packed.data, found.packed.size);
  out.strings.append(found.strings, found.string_count);
  return found.packed.size / 4 + found.string_count;
}

void RecordParser::collect(size_t index, Collected& out) {
  try {
    plan_.columns[index].form == Form::Steps ? collect_steps(index, out) : collect_values(index, out);
  } catch (const DataError& error) {
    rethrow_for(plan_.columns[index], error);
  }
}

Bytes RecordParser::string(size_t index) {
  single_.strings.resize(0), single_.row_lengths.resize(0);
  collect(index, single_);
  return single_.strings.data()[0];
}

void RecordParser::collect_values(size_t index, Collected& out) {
  const Column& column = plan_.columns[index];
  Values found = values(index);
  size_t count;
  if (found.kind == Kind::None) {
    if (column.required) refuse_missing(column);
    for (const std::string& text : column.fallback) out.strings.push(bytes_of(text));
    count = column.fallback.size();
  } else if (found.kind != column.kind) {
    refuse_kind(column, found.kind);
  } else if (column.form == Form::RawList) {
    Bytes raw = raw_string(column, found);
    out.numbers.append(raw.data, count = raw.size);
  } else {
    count = append(found, out);
    if (column.form == Form::Fixed ? count != column.count : column.count > 1 && count % column.count) refuse_count(column, count);
  }
  out.row_lengths.push(i64(count));
}

void RecordParser::collect_steps(size_t index, Collected& out) {
  const Column& column = plan_.columns[index];
  const Found& list = found_lists_[plan_.targets[index].slot];
  i64 steps = 0;
  if (list.stamp == stamp_) {
    list.entry.each_piece([&](Bytes piece) {
      wire::each(piece, 1, [&](Bytes step) {
        Values found = reader_.read({{}, step});
        if (found.kind != Kind::None && found.kind != column.kind) refuse_kind(column, found.kind);
        size_t count = append(found, out);
        if (column.count && count != column.count) refuse_count(column, count, " in step " + to_string(steps));
        out.step_lengths.push(i64(count));
        steps++;
      });
    });
  } else if (column.required) {
    refuse_missing(column);
  }
  out.row_lengths.push(steps);
}

Bytes RecordParser::message(size_t index) const {
  const Found& found = found_[plan_.targets[index].slot];
  return found.stamp != stamp_ ? Bytes{record_.data, 0} : found.entry.pieces ? Bytes{} : found.entry.value;
}

i64 RecordParser::cut(size_t index, size_t count, std::vector<Bytes>& pieces) {
  const Column& column = plan_.columns[index];
  const bool raw = column.form == Form::Raw || column.form == Form::RawList;
  Collected checked;
  if (column.form == Form::Raw) dense(index, nullptr);
  else collect(index, checked);
  auto add = [&](const Values& found) {
    if (!raw) pieces.insert(pieces.end(), found.strings, found.strings + found.string_count);
    Bytes run = raw && found.string_count ? found.strings[0] : found.packed;
    if (found.kind != Kind::Int) {
      for (size_t at = 0, size = raw ? count : 4 * count; size <= run.size - at; at += size) pieces.push_back({run.data + at, size});
      return;
    }
    for (size_t at = 0, start = 0, seen = 0; at < run.size; at++) {
      if (run.data[at] < 128 && ++seen % count == 0) pieces.push_back({run.data + start, at + 1 - start}), start = at + 1;
    }
  };
  if (column.form != Form::Steps) {
    add(values(index));
    return i64(pieces.size() / (column.strings() ? count : 1));
  }
  if (const Found& list = found_lists_[plan_.targets[index].slot]; list.stamp == stamp_) {
    list.entry.each_piece([&](Bytes steps) {
      wire::each(steps, 1, [&](Bytes step) { column.count ? add(reader_.read({{}, step})) : pieces.push_back(step); });
    });
  }
  return checked.row_lengths.data()[0];
}

}  // namespace plait
