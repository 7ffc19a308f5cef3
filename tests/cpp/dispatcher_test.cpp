// How many variants a function keeps, how it finds one, and what it says when they keep coming.
#include "jit/dispatcher.h"

#include <gtest/gtest.h>

#include "arrays.h"

namespace tegula {
namespace {

/// Its variants differ in a guard on the one argument, an integer.
class Numbered {
 public:
  explicit Numbered(size_t capacity) : dispatcher_({}, capacity) {}

  void trace(int64_t number) {
    const auto tracer = [](const std::vector<Tensor>& /*tensors*/,
                           const std::vector<Scalar>& scalars) {
      return Dispatcher::Returned{.attachment = std::make_shared<int64_t>(scalars[0].as_int())};
    };
    dispatcher_.trace({{}, {&number, 1}}, std::array{ir::ScalarKind::Integer}, tracer, symbols_);
  }
  /// The number that the variant was traced for, or -1.
  int64_t find(int64_t number) {
    const Dispatcher::EntryRef entry = dispatcher_.find({{}, {&number, 1}}, symbols_);
    return entry == nullptr ? -1 : *static_cast<int64_t*>(entry->attachment.get());
  }
  size_t size() const { return dispatcher_.entries()->size(); }

 private:
  Dispatcher dispatcher_;
  Symbols symbols_;
};

TEST(Dispatcher, KeepsTheVariantsThatWereUsedLast) {
  Numbered variants(20);
  for (int number = 0; number < 100; ++number) {
    variants.trace(number);
    EXPECT_EQ(variants.find(0), 0);
  }
  EXPECT_EQ(variants.size(), 20U);
  for (int round = 0; round < 2; ++round) {
    for (int number = 1; number < 100; ++number)
      EXPECT_EQ(variants.find(number), number > 80 ? number : -1);
  }
}

TEST(Dispatcher, ARepeatedCallTriesFewVariants) {
  static int tried = 0;
  Dispatcher dispatcher({});
  Symbols symbols;
  for (int number = 0; number < 200; ++number) {
    const auto tracer = [&](const auto& /*tensors*/, const auto& /*scalars*/) {
      return Dispatcher::Returned{.attachment = std::make_shared<int>(number)};
    };
    dispatcher.trace({}, {}, tracer, symbols);
  }
  const auto accepts = [](void* number) {
    ++tried;
    return *static_cast<int*>(number) == 150;
  };
  const Dispatcher::EntryRef found = dispatcher.find({}, symbols, accepts);
  tried = 0;
  EXPECT_EQ(dispatcher.find({}, symbols, accepts), found);
  EXPECT_NE(found, nullptr);
  EXPECT_LT(tried, 10);
}

TEST(Dispatcher, AFunctionThatKeepsBeingTracedWarnsOnce) {
  const Function scale = jit([](const Tensor& x, const Scalar& k) { return x * k.as_int(); });
  testing::internal::CaptureStderr();
  for (int k = 0; k < 40; ++k) scale.reference(sandbox::counting({2}), k);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find("argument 1"), std::string::npos) << said;
  EXPECT_NE(said.find("dispatcher_test.cpp:"), std::string::npos) << said;
  EXPECT_EQ(said.find("traced again"), said.rfind("traced again"));
}

}  // namespace
}  // namespace tegula
