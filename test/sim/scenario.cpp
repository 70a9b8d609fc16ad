#include "sim/scenario.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

namespace verbs_test {

bool rerun_under(const std::string& options, const Counts& expected) {
  if (std::getenv("IBNEM_SIM_FABRIC") != nullptr) return false;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  // The report follows the test's own output down one pipe.
  const std::string command =
      "set -f; timeout 120 \"${IBNEM_SIM:-ibnem-sim}\" --report /dev/stdout " + options +
      " -- /proc/" + std::to_string(getpid()) + "/exe --gtest_filter=" + test.test_suite_name() +
      "." + test.name() + " 2>&1";
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  std::string output;
  // Indented, so that the inner run's verdicts are not counted again.
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) {
    output += next == '\n' ? std::string("\n  ") : std::string(1, static_cast<char>(next));
  }
  EXPECT_EQ(pclose(pipe), 0) << output;
  EXPECT_NE(output.find("[  PASSED  ] 1 test."), std::string::npos) << output;
  for (const auto& [key, count] : expected) {
    const std::string label = "\"" + key + "\": ";
    const std::size_t position = output.find(label);
    EXPECT_TRUE(position != std::string::npos &&
                std::stoull(output.substr(position + label.size())) == count)
        << "expected " << label << count << " in " << output;
  }
  return true;
}

int load_alternate(const Node& node, const Node& peer, int port, std::uint8_t path_bits) {
  ibv_qp_attr attr{.path_mig_state = IBV_MIG_REARM,
                   .alt_ah_attr = node.path_to(peer.address(port), port),
                   .alt_port_num = static_cast<std::uint8_t>(port),
                   .alt_timeout = kImpatient.timeout};
  attr.alt_ah_attr.dlid += path_bits;
  attr.alt_ah_attr.src_path_bits = path_bits;
  return ibv_modify_qp(node.qp.get(), &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

int set_migration_state(const Node& node, ibv_mig_state state) {
  ibv_qp_attr attr{.path_mig_state = state};
  return ibv_modify_qp(node.qp.get(), &attr, IBV_QP_PATH_MIG_STATE);
}

ibv_mig_state migration_state(const Node& node) {
  return node.query(IBV_QP_PATH_MIG_STATE).path_mig_state;
}

ibv_wc_status exchange(const Node& from, const Node& to) {
  to.receive(8);
  const ibv_wc_status status = from.run(from.send(8));
  if (status == IBV_WC_SUCCESS) {
    EXPECT_EQ(to.wait().status, IBV_WC_SUCCESS);
  }
  return status;
}

}  // namespace verbs_test
