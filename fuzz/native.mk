# The C++ kernels alone, under the sanitizers. Needs clang, its runtime libraries, and libjpeg-turbo's headers.
CLANG ?= clang++
OUT := build/sanitized
FLAGS := -std=c++17 -O1 -g1 -ffp-contract=off -Wno-psabi -pthread -Inative -Ifuzz -DPLAIT_REQUIRE_JPEGLIB -MMD
ASAN := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
KERNELS := $(patsubst native/%.cpp,$(OUT)/%.o,$(filter-out native/bindings/%,$(wildcard native/*/*.cpp)))
FUZZERS := $(basename $(notdir $(wildcard fuzz/*.cpp)))

$(OUT)/%.o: native/%.cpp
	@mkdir -p $(@D)
	$(CLANG) $(FLAGS) $(ASAN) -fsanitize=fuzzer-no-link -c $< -o $@

$(OUT)/fuzz-%: fuzz/%.cpp $(KERNELS)
	$(CLANG) $(FLAGS) $(ASAN) -fsanitize=fuzzer $< $(KERNELS) -ldl -o $@

$(OUT)/test-%: tests/native/%.cpp $(KERNELS)
	$(CLANG) $(FLAGS) $(ASAN) $< $(KERNELS) -ldl -o $@

# ThreadSanitizer needs a build of its own, so each of these has only the sources that it uses.
$(OUT)/race-parse: native/kernels/parse.cpp native/formats/parser.cpp native/formats/example.cpp native/formats/keys.cpp
$(OUT)/race-%: tests/native/%.cpp $(wildcard native/runtime/*.*)
	@mkdir -p $(OUT)
	$(CLANG) $(filter-out -MMD,$(FLAGS)) -fsanitize=thread $(filter %.cpp,$^) -o $@

# Older sanitizer runtimes crash at start-up under the address randomisation of newer kernels.
FIXED := $(shell setarch -R true 2>/dev/null && echo setarch -R)

CHECKS := $(patsubst tests/native/%.cpp,test-%,$(wildcard tests/native/*.cpp)) race-pools race-program race-parse

check-test-pools: ARGUMENTS := fork
check-%: $(OUT)/%
	$(FIXED) $< $(ARGUMENTS)

sanitize: $(addprefix check-,$(CHECKS))

run-%: $(OUT)/fuzz-%
	$(FIXED) $< $(FUZZ_FLAGS) -max_len=2048 -print_funcs=0 -timeout=25 -artifact_prefix=$(OUT)/ build/corpus/$*

fuzz: $(addprefix run-,$(FUZZERS))

.PHONY: sanitize fuzz
.SECONDARY:
-include $(OUT)/*.d $(OUT)/*/*.d
