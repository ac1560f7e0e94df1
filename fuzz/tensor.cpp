// Any bytes as a TensorProto.
#include "formats/tensor.h"

#include "harness.h"

using namespace plait;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  try {
    Tensor tensor({data, size});
    if (size_t item = tensor.type().size) {
      // A short message may repeat its last value, but only up to the limit.
      REQUIRE(tensor.count() * item <= (16 << 20) + 16 * size);
      std::unique_ptr<u8[]> numbers(new u8[tensor.count() * item]);
      tensor.copy_numbers(numbers.get());
    } else {
      std::vector<Bytes> strings;
      tensor.append_strings(strings);
      REQUIRE(strings.size() == tensor.count());
      for (Bytes text : strings) REQUIRE(!text.size || (text.data >= data && text.end() <= data + size));
    }
  } catch (const DataError& error) {
    REQUIRE(error.kind == DataError::Parse);
  }
  return 0;
}
