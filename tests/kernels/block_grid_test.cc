#include "narrowcast/kernels/block_grid.h"

#include "gmock/gmock.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/scaled_samples.h"

namespace narrowcast::test {
namespace {

TEST(BlockGridTest, CommonSchemesMergeToOneDimension) {
  EXPECT_EQ(MakeBlockGrid({4, 8, 64}, {})->rank, 1);
  EXPECT_EQ(MakeBlockGrid({4, 8, 64}, {1, 1, -1})->rank, 1);
  EXPECT_EQ(MakeBlockGrid({4, 8, 64}, {1, 1, 32})->rank, 1);
  EXPECT_EQ(MakeBlockGrid({4, 256, 200}, {1, 128, 128})->rank, 2);
}

TEST(BlockGridTest, RefusesBadShapes) {
  EXPECT_THAT(ElementCount({2, -3}), FailsWith(kInvalid, "[2, -3] has the negative dimension -3"));
  EXPECT_THAT(ElementCount({0, 1LL << 40, 1LL << 40}), FailsWith(kInvalid, "overflows"));
  EXPECT_THAT(MakeBlockGrid({2, 3}, {1}), FailsWith(kInvalid, "each dimension of shape [2, 3]"));
  EXPECT_THAT(MakeBlockGrid({2, 3}, {1, 0}), FailsWith(kInvalid, "[1, 0] has 0"));
  EXPECT_THAT(MakeBlockGrid(Shape(7, 3), Shape(7, 2)), FailsWith(kInvalid, "more than 6"));
}

TEST(BlockGridTest, PiecesCoverTheTensorAndKeepEachElementInItsBlock) {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const oracle::ScaledCase problem = RandomScaledCase(seed, 2000);
    const oracle::BlockMap map = oracle::MapBlocks(problem.shape, problem.block_shape);
    const BlockGrid grid = ToScaledCast(problem).grid;
    const auto limit = static_cast<int64_t>(1 + seed * seed % 700);
    SCOPED_TRACE(Describe(problem) + ", limit " + std::to_string(limit));
    ASSERT_EQ(grid.blocks, map.blocks);

    std::vector<int64_t> block_of;
    int64_t blocks = 0;
    while (std::ssize(block_of) < grid.elements) {
      const internal::Piece piece = internal::NextPiece(grid, std::ssize(block_of), limit);
      ASSERT_THAT(piece.grid.elements, testing::AllOf(testing::Gt(0), testing::Le(limit)));
      internal::ForEachBlockRun(
          piece.grid, 0, piece.grid.elements, [&](int64_t, int64_t length, int64_t block) {
            block_of.insert(block_of.end(), length, piece.first_block + block);
          });
      blocks += piece.grid.blocks;
    }
    EXPECT_TRUE(block_of == map.block_of);
    if (grid.elements > 0 && internal::PiecesHoldWholeBlocks(grid, limit)) {
      EXPECT_EQ(blocks, grid.blocks);
    }
  }
}

}  // namespace
}  // namespace narrowcast::test
