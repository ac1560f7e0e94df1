#include "formats/cutter.h"

#include <algorithm>

#include "storage/crc32c.h"

namespace plait {

Cutter::Cutter(const Plan& plan, std::vector<i64> counts)
    : scattered(counts.size()), parser_(plan), counts_(std::move(counts)), pieces_(counts_.size()) {
  if (counts_.size() != plan.columns.size() || plan.bare) throw std::invalid_argument("the counts do not fit the plan");
  for (size_t i = 0; i < counts_.size(); i++) {
    Form form = plan.columns[i].form;
    bool fits = counts_[i] == kWhole ? form != Form::Steps : counts_[i] == kPassed || (counts_[i] > 0 && (form < Form::Labels || form == Form::Steps));
    if (!fits) throw std::invalid_argument("a column cannot be cut so");
  }
}

void Cutter::add(Bytes record, u64 offset, u32 number) {
  auto inside = [&](Bytes piece) { return uintptr_t(piece.data) - uintptr_t(record.data) <= record.size; };
  size_t base = steps.size();
  steps.resize(base + counts_.size()), first_pieces.resize(steps.size());
  parser_.open(record);
  std::vector<size_t> order;
  for (size_t column = 0; column < counts_.size(); column++) {
    std::vector<Bytes>& pieces = pieces_[column];
    pieces.clear();
    if (counts_[column] == kWhole) pieces.push_back(parser_.message(column));
    else if (counts_[column] != kPassed) steps[base + column] = parser_.cut(column, size_t(counts_[column]), pieces);
    if (!std::all_of(pieces.begin(), pieces.end(), inside)) scattered[column] = true;
    else if (!pieces.empty()) order.push_back(column);
  }
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return pieces_[a][0].data < pieces_[b][0].data; });
  for (size_t column : order) {
    first_pieces[base + column] = i64(starts.size());
    for (Bytes piece : pieces_[column]) {
      starts.push_back(offset + u64(piece.data - record.data));
      ends.push_back(starts.back() + piece.size);
      seals.push_back(u64(number) << 32 | crc32c(piece));
    }
  }
}

}  // namespace plait
