// A workloads file gives the clean file's result however it was saved, or an error that says where and why.
#include "survey.hpp"
#include "workload.hpp"

#include <set>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace {

std::string lines_of(const std::string& text) {
  std::string lines;
  for (const bench::workload& job : bench::parse_workloads(bench::parse_csv(text, "w.csv"))) lines += job.line + '\n';
  return lines;
}

} // namespace

TEST_CASE("a spreadsheet's file reads as the clean one") {
  const std::string text = GENERATE(
      "op,layout,dtype,n,c,spatial,groups,activation,residual\ngroup_norm,channels_last,f16,2,64,8x4,32,silu,1",
      "\xEF\xBB\xBFOp,Layout,DType,N,C,Spatial,Groups,Activation,Residual\r\nGroup_Norm,CHANNELS_LAST,F16,2,64,8X4,32,"
      "SiLU,TRUE\r\n",
      "\n,,\n\"op\", \"layout\" ,dtype,n,c,spatial,groups,activation,residual\n,,,,,,,,\n \n\"group_norm\", "
      "channels_last ,f16,\"2\",64.0,8 x 4,32,silu,1\n\n",
      "op;layout;dtype;n;c;spatial;groups;activation;residual;\rgroup_norm;channels_last;f16;2;64,00;8x4;32;silu;1;\r");
  CHECK(lines_of(text) == "group_norm,channels_last,f16,2,64,8x4,32,silu,1\n");
}

TEST_CASE("other columns pass through as they are") {
  CHECK(
      lines_of(
          "Model,op,layout,dtype,n,c,spatial,activation\n\"My \"\"net\"\", v2\",shift,channels_first,f32,1,9,4,relu") ==
      "\"My \"\"net\"\", v2\",shift,channels_first,f32,1,9,4,relu\n");
}

TEST_CASE("a mistake is named with its line and column") {
  const auto [row, cause] = GENERATE(table<std::string, std::string>({
      {",channels_last,f16,2,64,8,4,silu", "line 3, column op: it is empty"},
      {"group_norm,nhwc,f16,2,64,8,4,silu", "line 3, column layout: 'nhwc' is none of channels_first, channels_last"},
      {"group_norm,channels_last,f16,two,64,8,4,silu", "line 3, column n: 'two' is not a whole number"},
      {"group_norm,channels_last,f16,2,\"1,024\",8,4,silu", "column c: '1,024' is not a whole number"},
      {"group_norm,channels_last,f16,2,1.000,8,4,silu", "column c: '1.000' is not a whole number"},
      {"group_norm,channels_last,f16,2,64,8*8,4,silu", "column spatial: '8*8' is not a whole number"},
      {"group_norm,channels_last,f16,2,64,2x2x2x2,4,silu", "column spatial: a tensor has at most three"},
      {"group_norm,channels_last,f16,0,64,8,4,silu", "column n: it must be at least 1"},
      {"group_norm,channels_last,f16,2,64,8,5,silu", "column groups: it must divide c"},
      {"group_norm,channels_last,f16", "line 3: it has 3 cells, but the header on line 1 has 8"},
      {"\"group_norm,channels_last", "line 3: a quote is never closed"},
  }));
  CHECK_THROWS_WITH(lines_of("op,layout,dtype,n,c,spatial,groups,activation\n\n" + row),
                    Catch::Matchers::ContainsSubstring(cause));
  CHECK_THROWS_WITH(lines_of("kind,n\nshift,1"), Catch::Matchers::ContainsSubstring("column op: the header"));
  CHECK_THROWS_WITH(lines_of(std::string("o\0p\0", 4)), Catch::Matchers::ContainsSubstring("UTF-16"));
}

TEST_CASE("a crop and a padded output are the interior of a larger tensor") {
  const auto jobs =
      bench::parse_workloads(bench::parse_csv("op,layout,dtype,n,c,spatial,activation\nbatch_norm,crop_first,f16,2,3,"
                                              "4x5,relu\nbatch_norm,padded_last,f16,2,3,4x5,relu",
                                              "w.csv"));
  const bench::workload& crop = jobs.at(0);
  CHECK((crop.x.offset == 7 + 1 && crop.x.desc.strides[1] == 6 * 7 && crop.x.room == 2 * 3 * 6 * 7));
  CHECK((crop.dx.desc.strides[1] == 4 * 5 && crop.y.offset == 0 && crop.elements() == 2 * 3 * 4 * 5));
  const bench::workload& padded = jobs.at(1);
  CHECK((padded.y.offset == (7 + 1) * 3 && padded.y.desc.strides[2] == 7 * 3 && padded.x.desc.strides[2] == 5 * 3));
}

TEST_CASE("stages are words in any case, and a wrong one is named") {
  const std::string start = "op,layout,dtype,n,c,spatial,activation,stages\ngroup_norm,chunk_first,f16,2,4,5,relu,";
  const bench::workload job = bench::parse_workloads(bench::parse_csv(start + "Skip  ZERO_border", "w.csv")).at(0);
  CHECK((job.has_skip() && job.has_border() && !job.has_bias() && job.x.desc.strides[0] == 2 * 4 * 5));
  CHECK(job.line == "group_norm,chunk_first,f16,2,4,5,relu,skip zero_border");
  CHECK_THROWS_WITH(lines_of(start + "skip gate"),
                    Catch::Matchers::ContainsSubstring("column stages: 'gate' is none of"));
}

TEST_CASE("a survey has valid problems of 4 MB and more, of every kind") {
  const bench::csv_table table = bench::survey_table(300);
  const auto jobs = bench::parse_workloads(table);
  REQUIRE(jobs.size() == 300);
  std::set<std::string> layouts;
  std::set<int> ranks;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    CHECK(jobs[i].bytes() >= 4000000);
    layouts.insert(table.rows[i].text("layout"));
    ranks.insert(jobs[i].x.desc.rank);
  }
  CHECK(layouts.size() == 10);
  CHECK(ranks.size() == 3);
}
