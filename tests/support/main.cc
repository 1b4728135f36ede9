// A test program counts as skipped only by its exit status, and only if it skipped every test.
#include "gmock/gmock.h"

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  constexpr int kSkipped = 77;  // SKIP_RETURN_CODE in CMakeLists.txt.
  return status == 0 && tests.successful_test_count() == 0 && tests.skipped_test_count() > 0
             ? kSkipped
             : status;
}
