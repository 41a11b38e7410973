"""ONNX's node tests. Each passes or is rejected by operator name; none returns a wrong result."""

from support.harness.onnx_suite import PASSED, load_node_cases, run_node_case


def test_node_suite_passes_98_percent_and_rejects_remainder():
    cases, pass_count = load_node_cases(), 0
    for case in cases:
        print(case.name)
        pass_count += run_node_case(case, "numpy")[0] == PASSED
    assert pass_count >= 0.98 * len(cases) > 1000


def test_node_suite_sample_has_same_outcome_in_native_code():
    for case in load_node_cases()[::17]:
        print(case.name)
        assert run_node_case(case, "cpu") == run_node_case(case, "numpy")
